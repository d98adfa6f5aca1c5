#pragma once

#include <memory>
#include <string>

#include "chat/prompt_builder.h"
#include "service/reply.h"
#include "service/request.h"
#include "service/status.h"

namespace sluice {

// The conversation layer: a loaded model that answers requests from any thread. The server's APIs and the
// terminal chat are adapters over it.
class Service {
 public:
  virtual ~Service() = default;

  // Each checks the request, counts its tokens and queues it, without waiting for the model. Throws Refusal.
  virtual std::unique_ptr<Reply> start(const ChatRequest& request) = 0;
  virtual std::unique_ptr<Reply> start(const TextRequest& request) = 0;
  virtual std::unique_ptr<Reply> start(const ChoiceRequest& request) = 0;
  virtual std::unique_ptr<Reply> start(const EmbeddingRequest& request) = 0;
  virtual std::unique_ptr<Reply> start(const RerankRequest& request) = 0;
  // Throws what start() would for a fault in the prompt, and queues nothing.
  virtual void check(const TextRequest& request) const = 0;

  // What start() would process, of whatever length. Throw Refusal.
  virtual Prompt build_prompt(const Conversation& conversation) const = 0;
  virtual std::string render_prompt(const Conversation& conversation) const = 0;

  virtual const Tokenizer& tokenizer() const = 0;
  virtual const ModelDescription& model() const = 0;
  virtual ServiceStatus status() const = 0;
  virtual ImageStatus image_status() const = 0;

  // Ends every reply, refuses new requests and writes the prefix cache to disk.
  virtual void close() = 0;
};

}  // namespace sluice
