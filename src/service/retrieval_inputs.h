#pragma once

#include "model/text_encoder.h"
#include "service/request.h"
#include "text/tokenizer.h"

namespace sluice {

// Turns the texts of a request into the tokens that an embedding model or a reranker was trained on.
class RetrievalInputs {
 public:
  // Both must outlive it. `context` is the most tokens of one input.
  RetrievalInputs(const ModelConfig& config, const Tokenizer& tokenizer, int context);

  // Throw Refusal.
  std::vector<EncoderInput> encode(const EmbeddingRequest& request) const;
  std::vector<EncoderInput> encode(const RerankRequest& request) const;

 private:
  using Tokens = std::vector<int32_t>;

  std::string find_prompt(const std::optional<std::string>& name) const;
  EncoderInput join_pair(std::span<const int32_t> query, std::span<const int32_t> document, bool truncates) const;
  EncoderInput ask_for_verdict(const RerankRequest& request, const std::string& document) const;
  // `text` between the two, and cut to fit if `truncates`.
  EncoderInput framed(const Tokens& before, std::span<const int32_t> text, const Tokens& after, bool truncates) const;
  void check(const EncoderInput& input, const char* what, size_t index) const;

  const ModelConfig& config_;
  const RetrievalSpec& spec_;
  const Tokenizer& tokenizer_;
  size_t context_;
  Tokens prefix_, suffix_;
};

// The last steps of an embedding: `dimensions` and normalising. Fails unless all values are numbers.
void finish_output(std::vector<float>& output, std::optional<int> dimensions, bool normalizes);

}  // namespace sluice
