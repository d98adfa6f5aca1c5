#include "engine/generation.h"

#include <algorithm>

#include "text/text_stream.h"

namespace sluice {

Generation generate(Engine& engine, Sequence& sequence, const Tokenizer& tokenizer, const GenerationRequest& request) {
  Generation result;
  Sampler sampler(request.sampling, request.prompt);
  TextStream stream(request.stop_strings);
  const auto show = [&](const std::string& text) {
    result.text += text;
    if (request.on_text && !text.empty()) request.on_text(text);
  };

  int32_t sampled = 0;
  BatchEntry entry{.sequence = &sequence, .tokens = request.prompt, .pictures = request.pictures};
  Batch batch{
      .entries = {&entry, 1},
      .on_logits = [&](const BatchEntry&, int, std::span<const float> logits) { sampled = sampler.sample(logits); },
      .is_cancelled = request.is_cancelled};
  RunMeter meter(engine);
  bool finished_pass = engine.run(batch);
  meter.end_prefill(finished_pass ? request.prompt.size() : sequence.length());

  batch.path = Path::kDecode;
  int steps = 0;
  while (finished_pass && request.max_tokens != 0) {
    if (std::ranges::count(request.end_tokens, sampled) > 0) {
      result.finish_reason = FinishReason::kStop;
      break;
    }
    result.ids.push_back(sampled);
    show(stream.push(tokenizer.piece(sampled)));
    if (stream.stopped() || request.max_tokens == std::ssize(result.ids) ||
        sequence.length() == engine.placement().plan.context)
      break;
    entry.tokens = std::span(result.ids).last(1);
    finished_pass = engine.step(batch);
    steps += finished_pass;
  }
  show(stream.finish());
  if (stream.stopped()) result.finish_reason = FinishReason::kStop;
  if (!finished_pass) result.finish_reason = FinishReason::kCancelled;
  result.statistics = meter.finish(result.ids.size(), steps);
  return result;
}

SamplingSettings choose_sampling(const SamplingChoices& given, const GenerationDefaults& model) {
  return {.temperature = given.temperature.value_or(model.temperature),
          .top_k = given.top_k.value_or(model.top_k.value_or(0)),
          .top_p = given.top_p.value_or(model.top_p.value_or(1)),
          .min_p = given.min_p.value_or(model.min_p.value_or(0)),
          .presence_penalty = given.presence_penalty.value_or(model.presence_penalty.value_or(0)),
          .frequency_penalty = given.frequency_penalty.value_or(0),
          .repetition_penalty = given.repetition_penalty.value_or(model.repetition_penalty.value_or(1)),
          .seed = given.seed ? *given.seed : std::random_device()()};
}

std::vector<int32_t> encode_document(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<int32_t> ids = tokenizer.encode(text);
  const std::vector<int32_t> prefix = tokenizer.prefix();
  ids.insert(ids.begin(), prefix.begin(), prefix.end());
  return ids;
}

std::vector<int32_t> find_end_tokens(const GenerationDefaults& defaults, const Tokenizer& tokenizer) {
  std::vector<int32_t> tokens = defaults.end_tokens;
  for (const char* name : {"<|im_end|>", "<|endoftext|>"}) {
    if (const std::optional<int32_t> id = tokenizer.find(name)) tokens.push_back(*id);
  }
  return tokens;
}

}  // namespace sluice
