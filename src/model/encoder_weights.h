#pragma once

#include "backend/cpu/encoder/products.h"
#include "formats/layout/model_source.h"

namespace sluice {

// The tensors that families/bert.cpp declares, less the table of tokens, in the form of the CPU's encoder kernels.
struct EncoderWeights {
  struct Linear {
    encoder::RoundedPanels weights{};
    int panels = 0;
    const float* bias = nullptr;  // It fills whole panels.
  };
  struct Norm {
    const float *gain, *bias;
  };
  struct Layer {
    Linear query, key, value, attention_out;
    Norm attention_norm;
    Linear up, down;
    Norm output_norm;
  };

  // `arena` must hold zeros. Without a `machine`, this reads nothing and only measures.
  EncoderWeights(const ModelSource& source, raw::Arena& arena, const encoder::Machine* machine);

  raw::Rows positions, token_types;
  Norm input_norm{};
  std::vector<Layer> layers;
  Linear pooler, classifier;  // Of a reranker.
};

}  // namespace sluice
