#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "base/sizes.h"

namespace sluice::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string api_key;                                      // Empty for none.
  std::vector<std::string> allowed_hosts, allowed_origins;  // "*" allows all.
  size_t max_request_bytes = 32 * kMiB;                     // A phone's photo of 24 MB, in base64.
  int max_connections = 128;
  double client_timeout_seconds = 30;
  double keep_alive_seconds = 10;
  bool is_private = false;                      // The routes that need no key then tell nothing.
  std::function<void(const std::string&)> log;  // Gets a line for each request, from any thread.
  bool logs_probes = false;                     // Also for the status requests that come every few seconds.
};

}  // namespace sluice::server
