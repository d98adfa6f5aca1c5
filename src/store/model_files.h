#pragma once

// Which files on this machine make up a model.

#include <filesystem>
#include <string>
#include <vector>

#include "formats/open_model.h"

namespace sluice {

// Relative, sorted, and without hidden ones. No model has its files deeper than the default.
std::vector<std::string> files_under(const std::filesystem::path& folder, int max_depth = 2);
// Directly inside, sorted, and without hidden ones.
std::vector<std::filesystem::path> folders_in(const std::filesystem::path& folder);

// Whether a repository with the files `names` has a config and safetensors.
bool has_checkpoint(const FileSet& files, const std::vector<std::string>& names);
// The GGUF files that the name of such a repository may choose.
std::vector<std::string> list_gguf_choices(const std::vector<std::string>& names);

// The same for every name of a model on this machine.
std::filesystem::path canonical_path(const ModelLocation& location);
// A whole folder, or a GGUF file with its other parts and its side files.
std::vector<std::string> files_of(const ModelLocation& location);
uint64_t bytes_of(const ModelLocation& location);

}  // namespace sluice
