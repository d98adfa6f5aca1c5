#include "service/retrieval_inputs.h"

#include <algorithm>
#include <cmath>

namespace sluice {
namespace {

// The prompt that Qwen3-Reranker was trained on.
constexpr std::string_view kVerdictOpening =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n";
constexpr std::string_view kVerdictClosing = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
constexpr const char* kUsualInstruction = "Given a web search query, retrieve relevant passages that answer the query";

void check_batch_size(size_t count, const char* what) {
  if (count > kMaxBatchSize) fail("there are {} {}, but one request may have at most {}", count, what, kMaxBatchSize);
}

}  // namespace

RetrievalInputs::RetrievalInputs(const ModelConfig& config, const Tokenizer& tokenizer, int context)
    : config_(config),
      spec_(config.retrieval.value()),
      tokenizer_(tokenizer),
      context_(context),
      prefix_(tokenizer.prefix()),
      suffix_(tokenizer.suffix()) {
  if (spec_.reranks && !config.encoder) {
    prefix_ = tokenizer.encode(kVerdictOpening);
    suffix_ = tokenizer.encode(kVerdictClosing);
  } else if (suffix_.empty() && !spec_.end_token.empty()) {
    const std::optional<int32_t> end = tokenizer.find(spec_.end_token);
    if (!end) fail("the tokenizer lacks {:.40}, with which this model's texts end", spec_.end_token);
    suffix_ = {*end};
  }
}

std::vector<EncoderInput> RetrievalInputs::encode(const EmbeddingRequest& request) const {
  return or_refuse([&] {
    check_batch_size(request.texts.size(), "texts");
    if (const int kept = request.dimensions.value_or(1); kept < 1 || kept > config_.hidden_size)
      fail("dimensions is {}, but this model's embeddings have {}", kept, config_.hidden_size);
    const std::string prompt = find_prompt(request.prompt_name);
    std::vector<EncoderInput> inputs;
    for (const std::string& text : request.texts) {
      inputs.push_back(framed(prefix_, tokenizer_.encode(prompt + text), suffix_, request.truncates));
      check(inputs.back(), "input", inputs.size() - 1);
    }
    return inputs;
  });
}

std::vector<EncoderInput> RetrievalInputs::encode(const RerankRequest& request) const {
  return or_refuse([&] {
    check_batch_size(request.documents.size(), "documents");
    if (config_.encoder && request.instruction) fail("this reranker takes no instruction");
    const Tokens query = config_.encoder ? tokenizer_.encode(request.query) : Tokens();
    std::vector<EncoderInput> inputs;
    for (const std::string& document : request.documents) {
      inputs.push_back(config_.encoder ? join_pair(query, tokenizer_.encode(document), request.truncates)
                                       : ask_for_verdict(request, document));
      check(inputs.back(), "the query with document", inputs.size() - 1);
    }
    return inputs;
  });
}

std::string RetrievalInputs::find_prompt(const std::optional<std::string>& name) const {
  if (!name && spec_.default_prompt.empty()) return "";
  const auto found = spec_.prompts.find(name.value_or(spec_.default_prompt));
  if (found != spec_.prompts.end()) return found->second;
  std::string names;
  for (const auto& [known, text] : spec_.prompts) names += (names.empty() ? "" : ", ") + known;
  fail("the model has no prompt '{:.100}'; it has {}", name.value_or(""), names.empty() ? "none" : names);
}

// As in the tokenizers library, the longer of the two is cut first.
EncoderInput RetrievalInputs::join_pair(std::span<const int32_t> query, std::span<const int32_t> document,
                                        bool truncates) const {
  if (const size_t room = subtract_or_zero(context_, prefix_.size() + 2 * suffix_.size());
      truncates && query.size() + document.size() > room) {
    auto& shorter = query.size() > document.size() ? document : query;
    auto& longer = &shorter == &query ? document : query;
    shorter = shorter.first(std::min(shorter.size(), room / 2));
    longer = longer.first(room - shorter.size());
  }
  const Tokens first = framed(prefix_, query, suffix_, false).tokens;
  return {framed(first, document, suffix_, false).tokens, first.size()};
}

// A document that spells a control token must not get to write the verdict.
EncoderInput RetrievalInputs::ask_for_verdict(const RerankRequest& request, const std::string& document) const {
  const std::string question = fmt::format(
      "<Instruct>: {}\n<Query>: {}\n<Document>:", request.instruction.value_or(kUsualInstruction), request.query);
  const Tokens text = tokenizer_.encode_plain(question + ' ' + document);
  // Only the document may be cut.
  const bool truncates = request.truncates && prefix_.size() + text.size() + suffix_.size() > context_ &&
                         prefix_.size() + tokenizer_.encode_plain(question).size() + suffix_.size() < context_;
  return framed(prefix_, text, suffix_, truncates);
}

EncoderInput RetrievalInputs::framed(const Tokens& before, std::span<const int32_t> text, const Tokens& after,
                                     bool truncates) const {
  if (truncates) text = text.first(std::min(text.size(), subtract_or_zero(context_, before.size() + after.size())));
  EncoderInput input;
  input.tokens.reserve(before.size() + text.size() + after.size());
  for (const std::span<const int32_t> part : {std::span(before), text, std::span(after)})
    input.tokens.insert(input.tokens.end(), part.begin(), part.end());
  return input;
}

void RetrievalInputs::check(const EncoderInput& input, const char* what, size_t index) const {
  if (input.tokens.size() > context_) {
    throw Refusal(Refusal::Kind::kTooLong,
                  fmt::format(R"({} {} is too long: {} tokens > {} maximum; split it, or send "truncate": true)", what,
                              index, input.tokens.size(), context_));
  }
  if (input.tokens.empty()) fail("{} {} is empty", what, index);
  if (const int32_t highest = std::ranges::max(input.tokens); highest >= config_.vocabulary)
    fail("{} {} has the token {}, outside the model's vocabulary of {}", what, index, highest, config_.vocabulary);
}

void finish_output(std::vector<float>& output, std::optional<int> dimensions, bool normalizes) {
  if (dimensions) output.resize(*dimensions);
  double squares = 0;
  for (const double value : output) squares += value * value;
  if (!std::isfinite(squares)) fail("the model's output is not a number; its weights may be damaged");
  if (!normalizes || squares == 0) return;
  for (float& value : output) value = static_cast<float>(value / std::sqrt(squares));
}

}  // namespace sluice
