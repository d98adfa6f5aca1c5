#pragma once

#include "formats/model_source.h"

namespace sluice {

// A folder of Hugging Face or MLX safetensors, converted to the engine's layout as it is read.
std::unique_ptr<ModelSource> open_checkpoint(const std::shared_ptr<const FileSet>& files);

}  // namespace sluice
