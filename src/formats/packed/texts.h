#pragma once

// The files of a packed model that are not weights.

#include <map>

#include "base/io/file_set.h"

namespace sluice {

// By their usual names. Fails on a Git LFS pointer, and on a .json file that does not hold an object.
std::map<std::string, std::string> read_companion_texts(const FileSet& model);

// Whether `model` lacks the config, the tokenizer or the chat template.
bool lacks_essential_texts(const FileSet& model);

// Whether `original` has one of those files, or an embedding model's list of modules, that `copy` has not.
bool has_more_texts(const FileSet& original, const FileSet& copy);

}  // namespace sluice
