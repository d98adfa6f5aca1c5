#pragma once

namespace sluice {

// Caps on the tokens of one image.
constexpr int kDefaultImageTokens = 4096;
constexpr int kMaxImageTokens = 16384;

}  // namespace sluice
