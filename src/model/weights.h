#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "model/sequence.h"

namespace sluice {

struct Layer {
  int index = 0;
  Precision precision = Precision::kFine;
  Norm input_norm;
  Projection in_proj;
  std::optional<DeltaNet> delta_net;  // A layer has this or attention.
  Attention attention;
  Projection out_proj;
  Norm post_attention_norm;
  bool routed = false;
  Projection router;  // The experts' logits, then the shared expert's gate.
  Mlp mlp;            // The dense MLP, or the shared expert.
};

// The dense core, in the back end's memory.
struct Weights {
  Weights(const ModelSource& source, Backend& backend, const StateLayout& layout);

  // What loading takes of the back end's memory. The embedding table is apart, unless it is also the head.
  static size_t bytes(const ModelSource& source);

  const float* vector(const std::string& name) const { return reinterpret_cast<const float*>(tensors.at(name).data); }
  Norm norm_called(const std::string& name) const { return {vector(name), norm_epsilon}; }
  Projection projection(const std::string& prefix, std::initializer_list<const char*> names) const;

  std::unique_ptr<Region> region;
  std::map<std::string, Matrix> tensors;
  float norm_epsilon;
  std::vector<Layer> layers;
  Norm norm;
  Projection lm_head;  // A drafter has none.
};

}  // namespace sluice
