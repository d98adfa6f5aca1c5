#pragma once

#include <string>

#include "formats/open_model.h"

namespace sluice {

// What a MODEL argument means: a path, "demo", or owner/repo[@revision] in the Hugging Face cache.
ModelLocation find_model(const std::string& name);

}  // namespace sluice
