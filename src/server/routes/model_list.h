#pragma once

#include "server/routes/call.h"
#include "service/model_pool.h"

namespace sluice::server {

// These load nothing.

// The offered models with their states, the default one first.
std::vector<ModelPool::Listed> list_offered(const Call& call);
// Throws a 404 unless the name means a model that is offered.
ModelPool::Listed find_offered(const Call& call, const std::string& name);
ModelPool::Listed with_state(const Call& call, const ModelOffer& offer);

}  // namespace sluice::server
