#include "service/encoder_service.h"

#include "service/encoder_queue.h"
#include "service/model_facts.h"
#include "service/retrieval_inputs.h"

namespace sluice {
namespace encoder_service {
namespace {

constexpr size_t kStackBytes = 512 * kKiB;  // Attention keeps its sums there.
// Code that has not been paged in yet, and the heap's slack.
constexpr size_t kProgramBytes = 12 * kMiB;
// The program's own size varies a little from run to run, and a suggested budget has to work the next time.
constexpr size_t kSuggestionSlack = 4 * kMiB;

// Returns the budget.
size_t check_budget(const EncoderPlan& plan, const EngineOptions& options) {
  const size_t needed = plan.minimum_bytes - kSuggestionSlack;
  const std::optional<size_t> budget =
      options.pool ? std::min(options.pool->host().bytes, options.memory_bytes.value_or(SIZE_MAX))
                   : options.memory_bytes;
  if (budget && *budget < needed) {
    fail("--memory {} is too small for this model; the smallest that works is --memory {}", size_argument(*budget),
         size_argument(plan.minimum_bytes));
  }
  if (const size_t available = available_memory_bytes(); !budget && available < plan.bytes)
    fail("only {} of memory is free, but this model takes {}", describe_size(available), describe_size(plan.bytes));
  return budget.value_or(plan.minimum_bytes);
}

// Its size is fixed, so it needs no turns to run.
std::unique_ptr<MemoryPool::Share> join_pool(const EncoderPlan& plan, MemoryPool* pool) {
  if (!pool) return nullptr;
  return std::make_unique<MemoryPool::Share>(*pool, plan.minimum_bytes - kSuggestionSlack - pool->host().overhead_bytes,
                                             true);
}

class EncoderService final : public Service {
 public:
  EncoderService(std::unique_ptr<ModelSource> source, const ServiceSettings& settings)
      : source_(std::move(source)),
        tokenizer_(Tokenizer::load(source_->files())),
        pool_(settings.engine.pool),
        plan_(plan_encoder(*source_, settings.engine)),
        budget_bytes_(check_budget(plan_, settings.engine)),
        share_(join_pool(plan_, settings.engine.pool.get())),
        description_(describe_model(settings.name, *source_)),
        inputs_(source_->config(), tokenizer_, plan_.context),
        encoder_(*source_, {plan_.context, settings.engine.thread_count()}),
        queue_(encoder_) {
    const int threads = settings.engine.thread_count();
    description_.device = fmt::format("CPU, {} thread{}", threads, threads == 1 ? "" : "s");
    description_.context = plan_.context;
    description_.parallel = 1;
    if (settings.on_encoder_loaded) settings.on_encoder_loaded(description_, plan_.bytes);
  }

  std::unique_ptr<Reply> start(const EmbeddingRequest& request) override {
    require_task(description_, ModelTask::kEmbed);
    return queue_.submit(
        {inputs_.encode(request), request.dimensions.value_or(description_.hidden_size), request.normalizes});
  }

  std::unique_ptr<Reply> start(const RerankRequest& request) override {
    require_task(description_, ModelTask::kRerank);
    return queue_.submit({inputs_.encode(request), 1, false});
  }

  std::unique_ptr<Reply> start(const ChatRequest&) override { refuse_to_write(); }
  std::unique_ptr<Reply> start(const TextRequest&) override { refuse_to_write(); }
  std::unique_ptr<Reply> start(const ChoiceRequest&) override { refuse_to_write(); }
  void check(const TextRequest&) const override { refuse_to_write(); }
  Prompt build_prompt(const Conversation&) const override { refuse_to_write(); }
  std::string render_prompt(const Conversation&) const override { refuse_to_write(); }

  const Tokenizer& tokenizer() const override { return tokenizer_; }
  const ModelDescription& model() const override { return description_; }
  ImageStatus image_status() const override { return {}; }
  void close() override { queue_.close(); }

  ServiceStatus status() const override {
    ServiceStatus status = queue_.status();
    status.memory = {
        .budget = budget_bytes_, .resident = resident_bytes(), .peak = peak_resident_bytes(), .dense = plan_.bytes};
    return status;
  }

 private:
  [[noreturn]] void refuse_to_write() const { refuse_task(description_, ModelTask::kGenerate); }

  std::unique_ptr<ModelSource> source_;
  Tokenizer tokenizer_;
  std::shared_ptr<MemoryPool> pool_;
  EncoderPlan plan_;
  size_t budget_bytes_;
  std::unique_ptr<MemoryPool::Share> share_;
  ModelDescription description_;
  RetrievalInputs inputs_;
  TextEncoder encoder_;
  EncoderQueue queue_;  // Last, as its thread uses the rest.
};

}  // namespace
}  // namespace encoder_service

EncoderPlan plan_encoder(const ModelSource& source, const EngineOptions& options) {
  using namespace encoder_service;
  const ModelConfig& config = source.config();
  const int context = retrieval_context(config, options);
  const int threads = options.thread_count();
  const size_t bytes = TextEncoder::bytes(source, {context, threads}) + (threads + 1) * kStackBytes +
                       ModelSource::kBufferBytes + EncoderQueue::kBytes;
  const HostMemory host = options.pool ? options.pool->as_if_alone(HostMemory::measure()) : HostMemory::measure();
  const size_t needed = std::max(host.resident_bytes + kProgramBytes + options.reserved_bytes + bytes,
                                 options.is_embedded ? 0 : host.peak_resident_bytes);
  return {context, bytes, needed + kSuggestionSlack};
}

std::unique_ptr<Service> open_encoder_service(std::unique_ptr<ModelSource> source, const ServiceSettings& settings) {
  return std::make_unique<encoder_service::EncoderService>(std::move(source), settings);
}

}  // namespace sluice
