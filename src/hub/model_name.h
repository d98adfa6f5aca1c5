#pragma once

#include <filesystem>
#include <string>

namespace sluice {

// The folder that a MODEL argument means: a path, "demo", or owner/repo[@revision] in the Hugging Face cache.
std::filesystem::path find_model(const std::string& name);

}  // namespace sluice
