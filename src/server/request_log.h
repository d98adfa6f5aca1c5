#pragma once

#include "base/stopwatch.h"
#include "server/http/exchange.h"
#include "server/options.h"
#include "service/reply.h"

namespace sluice::server {

// Writes a request's line when it ends. Nothing that the client wrote is in it, except the start of an unknown path.
class RequestLog {
 public:
  RequestLog(const ServerOptions& options, const Exchange& http) : options_(options), http_(http) {}
  RequestLog(const RequestLog&) = delete;
  RequestLog& operator=(const RequestLog&) = delete;
  ~RequestLog();

  std::string_view route;
  std::string model;
  Usage usage;
  std::string outcome;  // Empty if all went well.

 private:
  const ServerOptions& options_;
  const Exchange& http_;
  Stopwatch stopwatch_;
};

}  // namespace sluice::server
