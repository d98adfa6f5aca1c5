#pragma once

#include <chrono>
#include <string_view>

#include "api/field.h"
#include "base/function_ref.h"
#include "server/http/exchange.h"
#include "service/service.h"

namespace sluice::server {

class MemoryLease;
class RequestedModel;
struct ServerState;

// What a handler gets, once the request has passed the guards. Whatever it throws goes to its route's ErrorWriter.
struct Call {
  Service& service;  // Of `model`, which any use of it loads.
  Exchange& http;
  Field body;                  // A JSON object in a POST, and otherwise absent.
  std::string_view path_rest;  // What the * of the route's path stands for.
  ServerState& server;
  MemoryLease& memory;  // Covers the body and what `service` does with it. Grow it for anything else that is large.
  RequestedModel& model;
  Usage& usage;  // Of all its replies, for the log.
};

// Both wait for the end of a reply, and throw ClientGone within a fraction of a second if the client leaves.

// For a stream that has begun. `on_event` gets every event but the last, and `keep_alive` is called whenever nothing
// has been written for ten seconds.
Finished stream_reply(const Call& call, Reply& reply, FunctionRef<void(const ReplyEvent&)> on_event,
                      FunctionRef<void()> keep_alive);

// For a response that send_json() sends whole. After a minute it starts to pad that response.
Finished await_reply(const Call& call, Reply& reply);

}  // namespace sluice::server
