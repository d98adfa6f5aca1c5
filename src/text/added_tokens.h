#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/byte_range.h"

namespace sluice {

struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool special = false;
  bool normalized = false;   // Matched after normalisation, not before.
  bool single_word = false;  // Not matched next to a word character.
  bool lstrip = false;       // Takes the white space before it.
  bool rstrip = false;       // Takes the white space after it.
};

// Finds added tokens in text: the leftmost first, and there the longest.
class AddedTokenMatcher {
 public:
  using Filter = std::function<bool(const AddedToken&, ByteRange)>;

  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  // Appends the id of each match that `accept` passes, and calls `on_text` in order for what lies around them.
  void split(std::string_view text, const Filter& accept, const std::function<void(ByteRange)>& on_text,
             std::vector<int32_t>& ids) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // Sorted by content.
  std::array<bool, 256> begins_token_{};
};

}  // namespace sluice
