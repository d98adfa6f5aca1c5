#pragma once

#include "api/field.h"
#include "server/http/exchange.h"
#include "service/model_pool.h"

namespace sluice::server {

struct ServerState;

// The model that a request names. It is loaded when it is first needed, so a request that is refused before then loads
// nothing, and it stays loaded for as long as this lives.
class RequestedModel {
 public:
  RequestedModel(ServerState& server, Exchange& http, Field body, ModelTask task)
      : server_(server), http_(http), body_(std::move(body)), task_(task) {}

  // Throws HttpError.
  Service& service();
  // Ollama's keep_alive, in seconds.
  std::optional<double> keep_seconds() const;
  // Empty unless it was needed.
  const std::string& name() const { return name_; }
  double load_seconds() const { return load_seconds_; }

 private:
  ServerState& server_;
  Exchange& http_;
  Field body_;
  ModelTask task_;
  std::string name_;
  double load_seconds_ = 0;
  std::unique_ptr<ModelPool::Lease> lease_;
};

// For the waits of a ModelPool.
inline auto unless_client_leaves(Exchange& http) {
  return [&http] {
    if (http.client_is_gone()) throw ClientGone();
  };
}

}  // namespace sluice::server
