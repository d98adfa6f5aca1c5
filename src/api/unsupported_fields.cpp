#include "api/unsupported_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace sluice::api {
namespace {

using IsNeutral = bool (*)(const Json& value);

bool is_off(const Json& value) {
  return value.is_number() ? value.get<double>() <= 0 : value == false || value == "" || value.empty();
}

bool is_one_or_off(const Json& value) { return value == 1 || is_off(value); }
bool is_only_text(const Json& value) { return is_off(value) || value == Json::array({"text"}); }
bool has_only_unset_members(const Json& value) { return std::ranges::all_of(value, is_off); }
bool keeps_reasoning_apart(const Json& value) { return value != "none"; }
bool is_never_neutral(const Json&) { return false; }

struct UnsupportedField {
  std::string_view name;
  IsNeutral is_neutral;
  std::string_view advice;
};

constexpr std::string_view kOtherSampler = "sample with temperature, top_k, top_p and min_p";
constexpr std::string_view kOtherPenalty = "use presence_penalty, frequency_penalty or repetition_penalty";
constexpr std::string_view kOtherConstraint =
    "give a JSON Schema as the answer's format, which may hold an enum or a pattern";
constexpr std::string_view kOneAnswer = "send one request for each answer";
constexpr std::string_view kNoAdvice = "leave it out";

// OpenAI's and Anthropic's, and those of llama.cpp's, Ollama's, vLLM's and SGLang's servers. A setting that only tunes
// another one, such as mirostat_tau, need not be listed.
constexpr auto kUnsupportedFields = std::to_array<UnsupportedField>({
    {"adaptive_target", is_off, kOtherSampler},
    {"dynatemp_range", is_off, kOtherSampler},
    {"epsilon_cutoff", is_off, kOtherSampler},
    {"eta_cutoff", is_off, kOtherSampler},
    {"min_keep", is_one_or_off, kOtherSampler},
    {"mirostat", is_off, kOtherSampler},
    {"mirostat_mode", is_off, kOtherSampler},
    {"samplers", is_off, kOtherSampler},
    {"smoothing_factor", is_off, kOtherSampler},
    {"tfs", is_one_or_off, kOtherSampler},
    {"tfs_z", is_one_or_off, kOtherSampler},
    {"top_a", is_off, kOtherSampler},
    {"top_n_sigma", is_off, kOtherSampler},
    {"typ_p", is_one_or_off, kOtherSampler},
    {"typical_p", is_one_or_off, kOtherSampler},
    {"xtc_probability", is_off, kOtherSampler},
    {"logits_processors", is_off, kOtherSampler},
    {"use_beam_search", is_off, kOtherSampler},
    {"num_beams", is_one_or_off, kOtherSampler},

    {"dry_multiplier", is_off, kOtherPenalty},
    {"no_repeat_ngram_size", is_off, kOtherPenalty},
    {"repetition_detection", has_only_unset_members, kOtherPenalty},
    {"allowed_token_ids", is_off, "use logit_bias"},
    {"bad_words", is_off, "use logit_bias"},

    {"ebnf", is_off, kOtherConstraint},
    {"grammar", is_off, kOtherConstraint},
    {"guided_choice", is_off, kOtherConstraint},
    {"guided_grammar", is_off, kOtherConstraint},
    {"guided_json", is_off, kOtherConstraint},
    {"guided_regex", is_off, kOtherConstraint},
    {"json_schema", is_off, kOtherConstraint},
    {"regex", is_off, kOtherConstraint},
    {"structural_tag", is_off, kOtherConstraint},
    {"structured_outputs", has_only_unset_members, kOtherConstraint},

    {"ignore_eos", is_off, kNoAdvice},
    {"min_new_tokens", is_off, kNoAdvice},
    {"min_tokens", is_off, kNoAdvice},
    {"n_indent", is_off, kNoAdvice},
    {"t_max_predict_ms", is_off, "limit the number of tokens"},
    {"stop_token_ids", is_off, "give stop strings"},
    {"stop_regex", is_off, "give stop strings"},
    {"include_stop_str_in_output", is_off, kNoAdvice},
    {"no_stop_trim", is_off, kNoAdvice},

    {"best_of", is_one_or_off, kOneAnswer},
    {"n", is_one_or_off, kOneAnswer},
    {"n_cmpl", is_one_or_off, kOneAnswer},
    {"n_probs", is_off, "use logprobs"},
    {"prompt_logprobs", is_off, "use echo and logprobs on /v1/completions"},
    {"reasoning_format", keeps_reasoning_apart, "the reasoning always comes apart from the answer"},

    {"chat_template", is_off, "fill it in, and send a raw prompt"},
    {"documents", is_off, "put them in a message"},
    {"prompt_embeds", is_off, "send text or token ids"},
    {"truncate_prompt_tokens", is_off, "a prompt is never cut"},
    {"mm_processor_kwargs", is_off, "scale the images, or serve with --image-tokens"},
    {"lora", is_off, "serve a model that has the adapter merged"},
    {"lora_path", is_off, "serve a model that has the adapter merged"},

    {"functions", is_off, "send them as tools"},
    {"mcp_servers", is_off, "call those servers in the client, and send their tools"},
    {"modalities", is_only_text, "the model writes only text"},
    {"web_search_options", is_never_neutral, "send a tool that searches"},
});

}  // namespace

void refuse_unsupported_fields(const Field& object, FieldNames taken) {
  for (const auto& [name, is_neutral, advice] : kUnsupportedFields) {
    if (std::ranges::count(taken, name) > 0) continue;
    const Field field = object[name];
    if (field && !is_neutral(field.json())) field.refuse(fmt::format("is not supported; {}", advice));
  }
}

}  // namespace sluice::api
