#pragma once

#include <string>
#include <string_view>

namespace sluice::server {

std::string sha256_hex(std::string_view bytes);

}  // namespace sluice::server
