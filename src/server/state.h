#pragma once

#include <atomic>

#include "base/stopwatch.h"
#include "server/image_shelf.h"
#include "server/options.h"
#include "server/request_memory.h"
#include "server/response_store.h"
#include "server/session_store.h"
#include "server/stamps.h"

namespace sluice::server {

// What requests share besides the service.
struct ServerState {
  const ServerOptions options;  // With the port that was bound.
  RequestMemory memory;
  SessionStore sessions;
  ResponseStore responses;
  ImageShelf images;
  std::atomic<int> requests_in_progress = 0;
  const std::string id = new_id("");
  const int64_t started_at = unix_seconds();
  const Stopwatch uptime;
};

}  // namespace sluice::server
