#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/function_ref.h"
#include "cli/server_client.h"
#include "cli/start.h"
#include "service/reply.h"
#include "service/request.h"

namespace sluice::cli {

// The other side of a chat: a model in this process, or a server.
class Answerer {
 public:
  virtual ~Answerer() = default;

  virtual std::string model_name() const = 0;
  // In tokens; 0 if a server does not say.
  virtual int context() const = 0;
  // Hands on the events before the last. Returns nothing if a stop was requested. Throws Refusal if the prompt is too
  // long, and Error on other failures.
  virtual std::optional<Finished> answer(const ChatRequest& request, FunctionRef<void(const ReplyEvent&)> on_event) = 0;
};

// Dropping it writes the prefix cache to disk.
std::unique_ptr<Answerer> load_model(RunArguments arguments);
// `find_server` is asked before each request. An empty `model` means the server's default one.
std::unique_ptr<Answerer> connect_to_server(std::function<ServerClient()> find_server, const std::string& model);

}  // namespace sluice::cli
