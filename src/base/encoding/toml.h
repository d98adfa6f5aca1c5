#pragma once

#include <filesystem>

#include "base/encoding/json.h"

namespace sluice {

// Tables become objects, and dates and times text. Fails past 1 MiB, or 32 levels of nesting.
Json read_toml_file(const std::filesystem::path& path);

}  // namespace sluice
