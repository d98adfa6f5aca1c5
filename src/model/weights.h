#pragma once

#include <map>
#include <memory>

#include "backend/device.h"
#include "formats/layout/model_source.h"
#include "model/tensors.h"

namespace sluice {

// The dense core, in the device's memory.
class Weights {
 public:
  Weights(const ModelSource& source, Device& device);

  // What loading takes of the device's memory. The embedding table is apart, unless it is also the head.
  static size_t bytes(const ModelSource& source);

  const WeightMatrix& tensor(const std::string& name) const { return tensors_.at(name); }

  // Runs a family's declarations, which now yield the loaded tensors, and returns their result.
  auto bind(const auto& declare) const {
    const auto place = [&](const Tensor& declared) { return tensor(declared.name); };
    const auto ignore_experts = [](int, const ExpertSpellings&) {};
    return declare(Tensors(config_, place, ignore_experts));
  }

 private:
  const ModelConfig& config_;
  std::vector<std::unique_ptr<Buffer>> buffers_;  // One, unless the device limits their size.
  std::map<std::string, WeightMatrix> tensors_;   // Those that are not in the core have no place.
};

}  // namespace sluice
