#include "service/model_service.h"

#include <algorithm>

#include "engine/generation.h"
#include "engine/reuse/cache_folder.h"
#include "engine/schedule/scheduler.h"
#include "families/sampling_advice.h"
#include "service/chat_job.h"
#include "service/conversation_documents.h"
#include "service/conversation_images.h"
#include "service/decoder_retrieval.h"
#include "service/encoder_service.h"
#include "service/model_facts.h"

namespace sluice {
namespace {

// The prefix cache's index, and the tokens and events of waiting requests.
constexpr size_t kServiceBytes = 16 * kMiB;
// A running request's constraint and penalised logits.
constexpr size_t kBytesPerSequence = 4 * kMiB;
// Over all of an answer's tokens, since the whole answer is kept until it ends.
constexpr int kMaxLogprobs = 1 << 15;

class JobReply final : public Reply {
 public:
  explicit JobReply(std::shared_ptr<ReplyJob> job) : job_(std::move(job)) {}
  ~JobReply() override { job_->cancelled = true; }

  int prompt_tokens() const override { return static_cast<int>(job_->prompt.size()); }
  std::optional<ReplyEvent> next(std::chrono::milliseconds patience) override {
    return job_->channel().receive(patience);
  }

 private:
  std::shared_ptr<ReplyJob> job_;
};

SamplingChoices merged(SamplingChoices first, const SamplingChoices& second) {
  for (const auto field : {&SamplingChoices::temperature, &SamplingChoices::top_p, &SamplingChoices::min_p,
                           &SamplingChoices::presence_penalty, &SamplingChoices::frequency_penalty,
                           &SamplingChoices::repetition_penalty}) {
    if (!(first.*field)) first.*field = second.*field;
  }
  if (!first.top_k) first.top_k = second.top_k;
  if (!first.seed) first.seed = second.seed;
  return first;
}

void check_range(const char* name, double value, double low, double high) {
  if (!(value >= low && value <= high)) fail("{} must be from {} to {}, found {}", name, low, high, value);
}

void check_options(const GenerationOptions& options, const SamplingSettings& sampling) {
  check_range("temperature", sampling.temperature, 0, 100);
  check_range("top_k", sampling.top_k, 0, INT32_MAX);
  check_range("top_p", sampling.top_p, 0, 1);
  check_range("min_p", sampling.min_p, 0, 1);
  check_range("presence_penalty", sampling.presence_penalty, -100, 100);
  check_range("frequency_penalty", sampling.frequency_penalty, -100, 100);
  check_range("repetition_penalty", sampling.repetition_penalty, 0.01F, 100);
  check_range("max_tokens", options.max_tokens.value_or(0), 0, INT32_MAX);
  check_range("top_logprobs", options.top_logprobs.value_or(0), 0, kMaxTopLogprobs);
  if (options.stop_strings.size() > kMaxStopStrings) fail("there are more than {} stop strings", kMaxStopStrings);
  for (const std::string& stop : options.stop_strings) {
    if (stop.size() > kMaxStopStringBytes) fail("a stop string is longer than {} bytes", kMaxStopStringBytes);
  }
}

std::vector<Tool> callable_tools(const ChatRequest& request) {
  const ToolChoice& choice = request.tool_choice;
  const std::vector<Tool>& declared = request.conversation.tools;
  if (choice.mode == ToolChoice::Mode::kNone) return {};
  if (choice.mode == ToolChoice::Mode::kRequired && declared.empty())
    fail("tool_choice asks for a call, but the request has no tools");
  if (choice.names.empty()) return declared;
  std::vector<Tool> tools;
  for (const std::string& name : choice.names) {
    const auto tool = std::ranges::find(declared, name, &Tool::name);
    if (tool == declared.end()) fail("tool_choice names '{:.100}', which is not among the request's tools", name);
    if (std::ranges::count(tools, name, &Tool::name) == 0) tools.push_back(*tool);
  }
  return tools;
}

bool has_images(const Conversation& conversation) {
  return std::ranges::any_of(conversation.messages, [](const Message& message) { return !message.images.empty(); });
}

// The prompt's state is kept up to its last token, which each answer needs for its first logits.
void share_prompt_among_choices(Job& job, const GenerationOptions& options) {
  if (!options.choice) return;
  const int shared = static_cast<int>(job.prompt.size()) - 1;
  job.shared_length = std::min(job.shared_length, shared - 1);  // It is not worth the disk.
  job.branch_points.push_back(shared);
}

class ModelService final : public Service {
 public:
  ModelService(const ModelLocation& location, std::shared_ptr<const OpenedFiles> opened,
               std::unique_ptr<ModelSource> source, ServiceSettings settings)
      : settings_(std::move(settings)),
        opened_(std::move(opened)),
        source_(std::move(source)),
        tokenizer_(Tokenizer::load(source_->files())),
        defaults_(read_generation_defaults(source_->files())),
        dialect_(find_dialect(source_->config().dialect)),
        end_tokens_(dialect_.find_end_tokens(tokenizer_, defaults_.end_tokens)),
        infill_(InfillMarkers::find(tokenizer_, end_tokens_)),
        images_(*source_, settings_.image_tokens.value_or(kDefaultImageTokens)) {
    EngineOptions options = settings_.engine;
    adjust_model(*source_, options);
    if (settings_.plan_only_request) {
      settings_.plan_only_request({*source_, tokenizer_, images_}, options);
    } else if (source_->config().retrieval) {
      prepare_for_retrieval(options);
    } else {
      prepare_for_any_request(options);
    }
    engine_ = settings_.start_engine(*source_, options);
    open_cache(location);
    description_ = describe_model(settings_.name, *source_, *engine_);
    description_.can_think = builder_ && builder_->can_think();
    description_.can_see = image_obstacle().empty();
    description_.can_infill = infill_ && description_.task == ModelTask::kGenerate;
    if (description_.task != ModelTask::kGenerate) {
      description_.context = std::min(description_.context, retrieval_context(source_->config(), options));
      retrieval_ =
          std::make_unique<DecoderRetrieval>(*source_, tokenizer_, description_.context, description_.parallel,
                                             [this](std::shared_ptr<ReplyJob> job) { return submit(std::move(job)); });
    }
    if (settings_.cache_disk_bytes > 0) {
      warm_start_ =
          std::make_unique<WarmStart>(*engine_, expert_uses_file(settings_.cache_folder, model_key(location)));
    }
    scheduler_ = std::make_unique<Scheduler>(*engine_, *cache_, settings_.queue_length, warm_start_.get(),
                                             settings_.on_device_lost);
  }

  std::unique_ptr<Reply> start(const ChatRequest& request) override {
    require_task(description_, ModelTask::kGenerate);
    const std::shared_ptr<ChatJob> job = or_refuse([&] { return make_job(request); });
    share_prompt_among_choices(*job, request.options);
    return submit(job);
  }

  std::unique_ptr<Reply> start(const TextRequest& request) override {
    const std::shared_ptr<TextJob> job = or_refuse([&] {
      std::vector<int32_t> tokens = checked_prompt(request);
      GenerationPlan plan = plan_for(tokens, request.options, request.pictures, request.may_think);
      if (request.infill) plan.end_tokens = infill_.value().end_tokens();
      return std::make_shared<TextJob>(std::move(tokens), plan, request, constrain({.schema = request.options.schema}));
    });
    share_prompt_among_choices(*job, request.options);
    return submit(job);
  }

  void check(const TextRequest& request) const override {
    or_refuse([&] { checked_prompt(request); });
  }

  std::unique_ptr<Reply> start(const EmbeddingRequest& request) override {
    require_task(description_, ModelTask::kEmbed);
    return retrieval_->start(request);
  }

  std::unique_ptr<Reply> start(const RerankRequest& request) override {
    require_task(description_, ModelTask::kRerank);
    return retrieval_->start(request);
  }

  std::unique_ptr<Reply> start(const ChoiceRequest& request) override {
    require_task(description_, ModelTask::kGenerate);
    or_refuse([&] {
      check_prompt(request.prompt, request.pictures);
      check_tokens(request.candidates);
    });
    auto job = std::make_shared<ChoiceJob>(request.candidates);
    job->prompt = request.prompt;
    job->pictures = request.pictures;
    job->branch_points = request.branch_points;
    return submit(std::move(job));
  }

  Prompt build_prompt(const Conversation& conversation) const override {
    return or_refuse([&] { return build(conversation); });
  }

  std::string render_prompt(const Conversation& conversation) const override {
    return or_refuse([&] {
      return has_images(conversation) ? builder().render(with_cells(conversation)) : builder().render(conversation);
    });
  }

  const Tokenizer& tokenizer() const override { return tokenizer_; }
  const ModelDescription& model() const override { return description_; }
  ImageStatus image_status() const override { return {images_.encoded_count(), images_.encoding_seconds()}; }
  void close() override { scheduler_->close(); }
  ServiceStatus status() const override { return scheduler_->status(); }

 private:
  void prepare_for_any_request(EngineOptions& options) {
    load_template();
    constraints_.emplace(tokenizer_, end_tokens_, builder_ ? builder_->call_format() : *dialect_.call_formats.front());
    options.has_prefix_cache = true;
    options.reserved_bytes += kServiceBytes + options.sequences * kBytesPerSequence;
    if (image_obstacle().empty()) {
      options.reserved_bytes += ImageReader::kCheckingBytes + ImageReader::kKeptBytes + settings_.image_file_bytes;
      options.image_memory = [this](Device& device) { return images_.memory(device); };
    }
  }

  // Documents are seldom read twice, so their states stay off the disk.
  void prepare_for_retrieval(EngineOptions& options) {
    settings_.cache_disk_bytes = 0;
    options.draft = DraftChoice::kOff;
    if (options.max_context) options.max_context = retrieval_context(source_->config(), options);
    options.has_prefix_cache = true;
    options.reserved_bytes += kServiceBytes;
  }

  void open_cache(const ModelLocation& location) {
    const MemoryPlan& plan = engine_->placement().plan;
    const std::string identity = state_identity(*opened_, *source_, engine_->placement());
    if (!settings_.cache_folder.empty()) remove_outdated_cache(settings_.cache_folder);
    cache_ = std::make_unique<PrefixCache>(
        *engine_, identity,
        StateLimits{plan.prefix_cache_bytes, settings_.cache_disk_bytes, settings_.cache_folder,
                    [this](const std::string& cause) { settings_.warn("prefix cache: " + cause); }},
        model_key(location));
  }

  // A base model has no template, and can still continue text.
  void load_template() {
    try {
      template_ = std::make_unique<ChatTemplate>(ChatTemplate::load(source_->files(), settings_.chat_template));
      builder_ = std::make_unique<PromptBuilder>(*template_, tokenizer_, dialect_);
    } catch (const Error& error) {
      if (settings_.chat_template) throw;
      template_error_ = error.what();
      settings_.warn(template_error_ + "; only raw completions will work");
    }
  }

  PromptBuilder& builder() const {
    require_task(description_, ModelTask::kGenerate);
    if (!builder_) fail("{}", template_error_);
    return *builder_;
  }

  std::string image_obstacle() const {
    if (!images_.obstacle().empty()) return images_.obstacle();
    return builder_ && builder_->shows_images() ? "" : "the model's chat template has no place for images";
  }

  Conversation with_cells(const Conversation& conversation) const {
    return with_image_cells(with_documents(conversation, *this), images_, image_obstacle(), description_.context);
  }

  Prompt build(const Conversation& conversation) const {
    return has_images(conversation) ? builder().build(with_cells(conversation)) : builder().build(conversation);
  }

  void check_tokens(std::span<const int32_t> tokens, std::span<const Picture> pictures = {}) const {
    const int vocabulary = source_->config().vocabulary;
    for (int index = 0; const int32_t token : tokens) {
      if (!picture_at(index++, pictures) && (token < 0 || token >= vocabulary))
        fail("the token id {} is outside the model's vocabulary of {}", token, vocabulary);
    }
  }

  void check_prompt(std::span<const int32_t> tokens, std::span<const Picture> pictures) const {
    if (tokens.empty()) fail("the prompt is empty");
    check_prompt_fits(tokens.size(), description_.context);
    check_tokens(tokens, pictures);
  }

  std::vector<int32_t> checked_prompt(const TextRequest& request) const {
    require_task(description_, ModelTask::kGenerate);
    const auto* text = std::get_if<std::string>(&request.prompt);
    if (request.infill && !infill_) fail("this model's tokenizer has no markers for filling in the middle");
    if (request.infill && !text) fail("a suffix needs a prompt of text, not of token ids");
    std::vector<int32_t> tokens = !text            ? std::get<std::vector<int32_t>>(request.prompt)
                                  : request.infill ? infill_.value().prompt(*text, *request.infill)
                                                   : encode_document(tokenizer_, *text);
    check_prompt(tokens, request.pictures);
    if (const int alternatives = request.options.top_logprobs.value_or(0);
        request.scores_prompt && tokens.size() * (1 + alternatives) > kMaxLogprobs) {
      fail("the prompt has {} tokens, but with {} alternatives only {} can be scored; `sluice score` takes more",
           tokens.size(), alternatives, kMaxLogprobs / (1 + alternatives));
    }
    return tokens;
  }

  GenerationPlan plan_for(std::span<const int32_t> prompt, const GenerationOptions& options,
                          std::span<const Picture> pictures, bool is_thinking = false) const {
    SamplingDefaults advised =
        defaults_.sampling.value_or(sampling_advice(source_->config().sampling_advice, is_thinking));
    advised.repetition_penalty = defaults_.repetition_penalty;
    SamplingSettings sampling = choose_sampling(merged(options.sampling, settings_.sampling), advised);
    sampling.seed += options.choice.value_or(0);
    check_options(options, sampling);
    for (const auto& [token, bias] : sampling.logit_bias) {
      if (token >= source_->config().vocabulary)
        fail("logit_bias names the token {}, outside the model's vocabulary of {}", token,
             source_->config().vocabulary);
    }
    check_prompt(prompt, pictures);
    const int room = std::max(1, description_.context - static_cast<int>(prompt.size()));
    int max_tokens = std::min(options.max_tokens.value_or(room), room);
    if (options.top_logprobs) max_tokens = std::min(max_tokens, kMaxLogprobs / (1 + *options.top_logprobs));
    return {tokenizer_, end_tokens_, sampling, max_tokens, options.top_logprobs};
  }

  std::unique_ptr<Constraint> constrain(const AnswerShape& shape) const {
    return shape.schema || !shape.calls.empty() ? constraints_->compile(shape) : nullptr;
  }

  // A message that is continued may hold the start of the JSON. After any other text, all of it is still to come.
  std::unique_ptr<Constraint> constrain_answer(const AnswerShape& shape, const Conversation& conversation) const {
    std::unique_ptr<Constraint> constraint = constrain(shape);
    if (!shape.schema || !conversation.continues_last_message || conversation.messages.empty()) return constraint;
    const Message& start = conversation.messages.back();
    if (start.role != Role::kAssistant || !start.calls.empty()) return constraint;
    try {
      for (const int32_t token : tokenizer_.encode_plain(start.content)) constraint->accept(token);
      return constraint;
    } catch (const Error&) {
      return constrain(shape);
    }
  }

  std::shared_ptr<ChatJob> make_job(const ChatRequest& request) const {
    const ToolChoice& choice = request.tool_choice;
    Conversation shown = has_images(request.conversation) ? with_cells(request.conversation) : request.conversation;
    if (choice.mode == ToolChoice::Mode::kNone && builder().call_format().opens_with_text) shown.tools.clear();
    Prompt prompt = builder().build(shown);
    const GenerationPlan plan =
        plan_for(prompt.tokens, request.options, prompt.pictures, builder().can_think() && !prompt.skips_reasoning);
    check_range("thinking_budget", request.thinking_budget.value_or(0), 0, INT32_MAX);
    std::vector<Tool> tools = callable_tools(request);

    AnswerShape shape{.single_call = !choice.parallel};
    if (choice.mode != ToolChoice::Mode::kRequired) shape.schema = request.options.schema;
    if (choice.mode == ToolChoice::Mode::kRequired || shape.schema) shape.calls = tools;
    std::unique_ptr<Constraint> constraint = constrain_answer(shape, request.conversation);
    ChatJob::Rules rules{
        .parsing = {.starts_in_reasoning = prompt.opens_reasoning,
                    .continues_text = request.conversation.continues_last_message,
                    .tools = std::move(tools),
                    .stop_strings = request.options.stop_strings,
                    .single_call = shape.single_call},
        .constraint = std::move(constraint),
        .thinking_budget = request.thinking_budget ? request.thinking_budget : settings_.thinking_budget,
        .forbids_calls = choice.mode == ToolChoice::Mode::kNone && !request.conversation.tools.empty(),
        .forecaster = make_forecaster(builder(), std::move(shown), prompt.tokens.size())};
    return std::make_shared<ChatJob>(std::move(prompt), plan, std::move(rules), dialect_, builder().call_format());
  }

  std::unique_ptr<Reply> submit(std::shared_ptr<ReplyJob> job) {
    switch (scheduler_->submit(job)) {
      case Scheduler::Admission::kFull:
        throw Refusal(Refusal::Kind::kBusy, fmt::format("the server is overloaded: its queue of {} requests is full",
                                                        settings_.queue_length));
      case Scheduler::Admission::kClosed: throw Refusal(Refusal::Kind::kClosing, "the server is shutting down");
      default: return std::make_unique<JobReply>(std::move(job));
    }
  }

  ServiceSettings settings_;
  std::shared_ptr<const OpenedFiles> opened_;
  std::unique_ptr<ModelSource> source_;
  Tokenizer tokenizer_;
  GenerationDefaults defaults_;
  const Dialect& dialect_;
  std::vector<int32_t> end_tokens_;
  std::optional<InfillMarkers> infill_;
  std::optional<ConstraintCompiler> constraints_;
  mutable ImageReader images_;
  std::unique_ptr<ChatTemplate> template_;
  std::unique_ptr<PromptBuilder> builder_;
  std::string template_error_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<PrefixCache> cache_;
  ModelDescription description_;
  std::unique_ptr<DecoderRetrieval> retrieval_;  // Null for a model that generates.
  std::unique_ptr<WarmStart> warm_start_;
  std::unique_ptr<Scheduler> scheduler_;  // Last, as its thread uses the rest.
};

}  // namespace

ServiceSettings service_settings(const ModelOptions& options) {
  ServiceSettings settings{.engine = options.engine,
                           .queue_length = options.queue_length,
                           .sampling = options.sampling,
                           .thinking_budget = options.thinking_budget,
                           .chat_template = options.chat_template,
                           .image_tokens = options.image_tokens,
                           .cache_disk_bytes = options.cache_disk_bytes.value_or(0)};
  settings.engine.sequences = options.parallel;
  return settings;
}

std::unique_ptr<Service> open_service(const ModelLocation& location, ServiceSettings settings) {
  auto opened = std::make_shared<OpenedFiles>(location.files);
  std::unique_ptr<ModelSource> source = open_model({opened, location.entry, location.side_files});
  if (settings.plan_only_request)
    require_task({.name = source->files().describe(), .task = task_of(*source)}, ModelTask::kGenerate);
  if (source->config().encoder) return open_encoder_service(std::move(source), settings);
  return std::make_unique<ModelService>(location, std::move(opened), std::move(source), std::move(settings));
}

}  // namespace sluice
