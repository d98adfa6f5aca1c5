#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace sluice {

// Importers gather what a model's other files say of embedding or reranking into this field of config.json, so that a
// packed model keeps it. docs/format.md lists its members.
constexpr const char* kRetrievalField = "retrieval";

// llama.cpp's conversions of a reranker keep only the head's rows for "yes" and "no", under this name.
constexpr const char* kVerdictRowsName = "cls.output";

// How the hidden states of a text's tokens become one vector.
enum class Pooling : uint8_t { kMean, kFirstToken, kLastToken, kMax };

// Of a model that embeds or reranks, and does not generate.
struct RetrievalSpec {
  bool reranks = false;
  Pooling pooling = Pooling::kMean;
  std::optional<int> max_tokens;               // That its makers read of a text, if that is fewer than its positions.
  std::map<std::string, std::string> prompts;  // By name: what to put before a text, such as "query: ".
  std::string default_prompt;                  // The name of one, or empty.
  std::string end_token;                       // Follows each text, unless the tokenizer adds one itself.
  // A decoder's score is the logit of "yes" less that of "no". This tensor has their rows.
  std::string head;
  std::optional<int32_t> yes_token, no_token;  // If the files state them.
};

// BERT's layers: attention in both directions, biases, and a layer norm after each addition.
struct EncoderShape {
  int heads = 0;
  int mlp_width = 0;
  int token_types = 0;
  bool has_exact_gelu = true;
};

}  // namespace sluice
