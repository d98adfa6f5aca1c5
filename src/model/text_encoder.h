#pragma once

#include <memory>
#include <span>
#include <vector>

#include "formats/layout/model_source.h"

namespace sluice {

// One text, or a query and a document, with their control tokens.
struct EncoderInput {
  std::vector<int32_t> tokens;
  size_t second_text = SIZE_MAX;  // Where the document starts.
};

// A BERT model on the CPU. Its memory is fixed, and a text's result does not depend on the others in its batch, nor on
// the number of threads. One thread uses it at a time.
class TextEncoder {
 public:
  struct Limits {
    int context;  // The most tokens of one input.
    int threads;
  };

  // All that it allocates.
  static size_t bytes(const ModelSource& source, Limits limits);

  // `source` must outlive it.
  TextEncoder(const ModelSource& source, Limits limits);
  ~TextEncoder();

  // The most tokens of a batch, and at least the context.
  int batch_rows() const;
  // For each input, its pooled hidden state, or from a reranker one logit.
  std::vector<std::vector<float>> run(std::span<const EncoderInput* const> inputs);

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace sluice
