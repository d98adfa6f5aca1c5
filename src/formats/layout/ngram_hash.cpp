#include "formats/layout/ngram_hash.h"

namespace sluice {

void NgramHash::append_rows(std::span<const int32_t> earlier, std::span<const int32_t> tokens,
                            std::vector<int64_t>& rows) const {
  const size_t heads_per_order = heads.size() / (multipliers.size() - 1);
  const auto token_at = [&](size_t at) { return at < earlier.size() ? earlier[at] : tokens[at - earlier.size()]; };
  for (size_t last = earlier.size(); last < earlier.size() + tokens.size(); ++last) {
    uint64_t mixed = 0;
    bool has_ended = false;
    for (size_t back = 0; back < multipliers.size(); ++back) {
      int32_t token = has_ended || back > last ? end_token : token_at(last - back);
      if (token < 0) token = image_token;
      has_ended = back > 0 && token == end_token;
      mixed ^= static_cast<uint64_t>(token) * static_cast<uint64_t>(multipliers[back]);
      if (back == 0) continue;
      for (const Head& head : std::span(heads).subspan((back - 1) * heads_per_order, heads_per_order)) {
        // As torch.remainder of a signed number, which is never negative.
        const int64_t rest = static_cast<int64_t>(mixed) % head.rows;
        rows.push_back(head.first_row + (rest < 0 ? rest + head.rows : rest));
      }
    }
  }
}

}  // namespace sluice
