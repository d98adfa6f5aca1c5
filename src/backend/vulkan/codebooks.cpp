#include "backend/vulkan/codebooks.h"

#include "formats/layout/codebooks.h"

namespace sluice::vulkan {

std::vector<uint32_t> expand_codebook(Scheme scheme) {
  std::vector<uint32_t> words;
  if (!has_table(scheme)) return words;
  const auto byte_of = [&](int code) { return uint32_t{static_cast<uint8_t>(code_values(scheme)[code])}; };
  if (!has_codebook(scheme)) {
    for (int pair = 0; pair < 256; ++pair) words.push_back(byte_of(pair % 16) | byte_of(pair / 16) << 8);
    return words;
  }
  const Superblock& superblock = superblock_of(scheme);
  const int entries = 1 << superblock.index_bits, weights = superblock.format.bits == 3 ? 4 : 8;
  // IQ1 has no signs. Its codes from 8 on are the levels shifted down, which make a second table.
  for (int first_code = 0; first_code <= (superblock.format.bits == 1 ? 8 : 0); first_code += 8) {
    for (int at = 0; at < entries * weights; ++at) {
      if (at % 4 == 0) words.push_back(0);
      words.back() |= byte_of(first_code + level_in_entry(scheme, at / weights, at % weights)) << at % 4 * 8;
    }
  }
  return words;
}

}  // namespace sluice::vulkan
