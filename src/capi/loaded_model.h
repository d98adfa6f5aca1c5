#pragma once

#include <deque>
#include <mutex>

#include "service/service.h"

namespace sluice::capi {

// A service that prints nothing, and keeps its warnings for whoever asks.
class LoadedModel {
 public:
  LoadedModel(const std::string& name, uint64_t memory_bytes, const Json& options);

  Service& service() const { return *service_; }
  Json statistics() const;

 private:
  void warn(const std::string& warning);

  mutable std::mutex mutex_;
  std::deque<std::string> warnings_;
  std::unique_ptr<Service> service_;  // Last, as its thread may warn.
};

}  // namespace sluice::capi
