#pragma once

#include <filesystem>

namespace sluice {

// The file of certificate authorities that this system trusts. On a system without one, it is the copy of Mozilla's
// that a release carries. Empty if there is neither.
std::filesystem::path find_certificates();

}  // namespace sluice
