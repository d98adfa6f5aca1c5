#include "families/retrieval_fields.h"

#include <algorithm>

#include "base/encoding/ascii.h"

namespace sluice {
namespace {

Pooling read_pooling(const JsonFields& fields) {
  const std::string name = fields.text("pooling", "mean");
  if (name == "mean") return Pooling::kMean;
  if (name == "cls") return Pooling::kFirstToken;
  if (name == "lasttoken") return Pooling::kLastToken;
  if (name == "max") return Pooling::kMax;
  fail("{}: the pooling '{:.80}' is not supported; Sluice has mean, cls, lasttoken and max", fields.file(), name);
}

}  // namespace

RetrievalSpec read_retrieval_spec(const JsonFields& top, const ModelConfig& config) {
  const JsonFields fields = top.object(kRetrievalField);
  RetrievalSpec spec;
  spec.reranks = fields.flag("reranks", false);
  spec.pooling = read_pooling(fields);
  if (fields.has("max_tokens"))
    spec.max_tokens = std::min<int64_t>(fields.integer("max_tokens", 1, INT64_MAX), config.max_positions);
  const JsonFields prompts = fields.object("prompts");
  for (const auto& prompt : prompts.json().items()) spec.prompts[prompt.key()] = prompts.text(prompt.key(), "");
  spec.default_prompt = fields.text("default_prompt", "");
  if (!spec.default_prompt.empty() && !spec.prompts.contains(spec.default_prompt))
    fields.reject("default_prompt", "the name of one of the model's prompts");
  spec.end_token = fields.text("end_token", "");
  if (fields.has("yes_token")) spec.yes_token = fields.integer("yes_token", 0, config.vocabulary - 1);
  if (fields.has("no_token")) spec.no_token = fields.integer("no_token", 0, config.vocabulary - 1);
  return spec;
}

void read_decoder_retrieval(const JsonFields& top, ModelConfig& config) {
  RetrievalSpec spec = read_retrieval_spec(top, config);
  if (!top.flag("is_causal", true)) top.reject("is_causal", "true: a decoder's tokens see only earlier ones");
  if (spec.reranks && config.model_type != "qwen3")
    fail("{}: of the decoders that rerank, only Qwen3-Reranker is supported", top.file());
  if (!spec.reranks && spec.pooling != Pooling::kLastToken)
    fail("{}: a decoder can embed only with the pooling 'lasttoken'", top.file());
  if (spec.reranks) {
    spec.head = top.object(kRetrievalField).flag("has_verdict_rows", false) ? kVerdictRowsName
                : config.tied_embeddings                                    ? kEmbeddingName
                                                                            : "lm_head";
  }
  config.tied_embeddings = false;  // Without a head, the table can stay on disk.
  config.retrieval = std::move(spec);
}

SortedJson retrieval_implied_by_name(std::string_view model_type, std::string name) {
  if (model_type != "qwen3") return nullptr;
  name = lowercase(std::move(name));
  std::ranges::replace(name, ' ', '-');
  if (name.find("qwen3-reranker") != name.npos) return {{"reranks", true}};
  if (name.find("qwen3-embedding") != name.npos) return {{"pooling", "lasttoken"}, {"end_token", "<|endoftext|>"}};
  return nullptr;
}

}  // namespace sluice
