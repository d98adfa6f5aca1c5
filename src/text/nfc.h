#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/byte_range.h"

namespace sluice {

// Valid UTF-8 in Normalization Form C, with the way back to the offsets of the original.
class NfcText {
 public:
  explicit NfcText(std::string_view original);

  std::string_view text() const { return text_; }
  // Exact outside the characters that changed; inside them, some byte of what they were made from.
  size_t original_offset(size_t offset) const;

 private:
  struct Change {
    ByteRange original;
    ByteRange normalized;
  };

  std::string text_;
  std::vector<Change> changes_;
};

}  // namespace sluice
