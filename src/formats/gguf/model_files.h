#pragma once

#include <memory>

#include "formats/gguf/container.h"
#include "formats/gguf/tower_file.h"

namespace sluice::gguf {

// Null unless the architecture can see, and an mmproj file goes with the model `name`.
std::shared_ptr<TowerFile> open_tower_file(const FileSet& files, const std::string& name, const Container& model);

// config.json and its companions, as a Hugging Face checkpoint would have them. Each is made when it is read.
std::shared_ptr<const FileSet> make_model_files(const std::shared_ptr<const Container>& container,
                                                const std::shared_ptr<const TowerFile>& tower);

}  // namespace sluice::gguf
