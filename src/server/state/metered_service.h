#pragma once

#include "base/function_ref.h"
#include "server/http/request_memory.h"
#include "service/service.h"

namespace sluice::server {

// The service as one request sees it: building a prompt first takes the memory for that from the request's lease.
class MeteredService final : public Service {
 public:
  MeteredService(FunctionRef<Service&()> service, MemoryLease& memory) : service_(service), memory_(memory) {}

  std::unique_ptr<Reply> start(const ChatRequest& request) override;
  std::unique_ptr<Reply> start(const TextRequest& request) override;
  std::unique_ptr<Reply> start(const ChoiceRequest& request) override { return service_().start(request); }
  std::unique_ptr<Reply> start(const EmbeddingRequest& request) override;
  std::unique_ptr<Reply> start(const RerankRequest& request) override;
  void check(const TextRequest& request) const override;
  Prompt build_prompt(const Conversation& conversation) const override;
  std::string render_prompt(const Conversation& conversation) const override;

  const Tokenizer& tokenizer() const override { return service_().tokenizer(); }
  const ModelDescription& model() const override { return service_().model(); }
  ServiceStatus status() const override { return service_().status(); }
  ImageStatus image_status() const override { return service_().image_status(); }
  void close() override { service_().close(); }

 private:
  std::unique_ptr<Reply> hold(std::unique_ptr<Reply> reply, const GenerationOptions& options);

  FunctionRef<Service&()> service_;  // Its first call may load the model.
  MemoryLease& memory_;
};

}  // namespace sluice::server
