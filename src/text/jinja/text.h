#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/byte_range.h"
#include "text/jinja/budget.h"

namespace sluice::jinja {

// A string that knows which of its bytes are quoted: taken from the conversation, not written by the template.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, bool quoted = false) { append(bytes, quoted); }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  const std::vector<ByteRange>& quoted() const { return quoted_; }

  void append(std::string_view bytes, bool quoted = false);
  void append(const Text& other) { append(other, {0, other.size()}); }
  void append(const Text& other, ByteRange range);
  Text slice(ByteRange range) const;

  // Whether the byte at `offset` is quoted.
  bool is_quoted(size_t offset) const;

 private:
  void append_bytes(std::string_view bytes);
  void mark(ByteRange range);

  std::string bytes_;
  std::vector<ByteRange> quoted_;  // Sorted, with gaps between them.
  Charge charge_;
};

}  // namespace sluice::jinja
