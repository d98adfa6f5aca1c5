#pragma once

#include <memory>

#include "formats/gguf/container.h"

namespace sluice::gguf {

// config.json and its companions, as a Hugging Face checkpoint would have them. Each is made when it is read.
std::shared_ptr<const FileSet> make_model_files(const std::shared_ptr<const Container>& container);

}  // namespace sluice::gguf
