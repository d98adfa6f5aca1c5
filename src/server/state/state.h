#pragma once

#include <atomic>

#include "api/stamps.h"
#include "base/stopwatch.h"
#include "server/http/request_memory.h"
#include "server/options.h"
#include "server/state/image_shelf.h"
#include "server/state/response_store.h"
#include "server/state/session_store.h"
#include "store/catalog.h"

namespace sluice::server {

// What requests share.
struct ServerState {
  const ServerOptions options;  // With the port that was bound.
  const bool is_on_loopback;
  RequestMemory memory;
  std::unique_ptr<Catalog> catalog;  // These two are there once the server is ready.
  std::unique_ptr<ModelPool> models;
  SessionStore sessions;
  ResponseStore responses;
  ImageShelf images;
  std::atomic<int> requests_in_progress = 0;
  const std::string id = api::new_id("");
  const int64_t started_at = api::unix_seconds();
  const Stopwatch uptime;
};

}  // namespace sluice::server
