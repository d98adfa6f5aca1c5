#pragma once

#include "base/stopwatch.h"
#include "service/request.h"
#include "text/tokenizer.h"

namespace sluice {

// The control tokens with which a model was trained to fill in the middle of a text.
class InfillMarkers {
 public:
  // Nothing if the tokenizer, which must outlive the result, has none. `end_tokens` are the model's usual ones.
  static std::optional<InfillMarkers> find(const Tokenizer& tokenizer, std::vector<int32_t> end_tokens);

  std::vector<int32_t> prompt(std::string_view before_cursor, const Infill& infill) const;
  // Any marker ends the middle too.
  std::span<const int32_t> end_tokens() const { return end_tokens_; }

 private:
  explicit InfillMarkers(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  const Tokenizer* tokenizer_;
  int32_t prefix_ = 0, suffix_ = 0, middle_ = 0;
  std::optional<int32_t> repository_, file_;
  std::vector<int32_t> end_tokens_;
};

// Whether a model's tokenizer seems to have those markers. Searching its files costs far less than loading it.
bool names_infill_markers(const FileSet& model);

// Follows an answer's lines, and ends it where an Infill's limits say.
class LineLimits {
 public:
  explicit LineLimits(const Infill& infill) : least_indent_(infill.least_indent), max_seconds_(infill.max_seconds) {}

  // How many bytes of the answer's next piece count. Fewer than all end the answer.
  size_t take(std::string_view piece);

 private:
  int least_indent_;
  std::optional<double> max_seconds_;
  std::optional<Stopwatch> since_first_piece_;
  std::optional<int> indent_;  // While a line after the first has had only white space.
};

}  // namespace sluice
