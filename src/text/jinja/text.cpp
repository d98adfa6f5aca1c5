#include "text/jinja/text.h"

#include <algorithm>

namespace sluice::jinja {
namespace {

auto first_ending_after(const std::vector<ByteRange>& ranges, size_t offset) {
  return std::partition_point(ranges.begin(), ranges.end(), [&](ByteRange range) { return range.end <= offset; });
}

}  // namespace

void Text::append(std::string_view bytes, bool quoted) {
  append_bytes(bytes);
  if (quoted) mark({size() - bytes.size(), size()});
}

void Text::append(const Text& other, ByteRange range) {
  const size_t start = size();
  append_bytes(other.view().substr(range.begin, range.end - range.begin));
  const auto first = first_ending_after(other.quoted_, range.begin);
  auto part = first;
  for (; part != other.quoted_.end() && part->begin < range.end; ++part) {
    mark({start + std::max(part->begin, range.begin) - range.begin,
          start + std::min(part->end, range.end) - range.begin});
  }
  spend((part - first) / 8);
}

Text Text::slice(ByteRange range) const {
  Text part;
  part.append(*this, range);
  return part;
}

bool Text::is_quoted(size_t offset) const {
  const auto range = first_ending_after(quoted_, offset);
  return range != quoted_.end() && range->begin <= offset;
}

void Text::append_bytes(std::string_view bytes) {
  spend_copying(bytes.size());
  if (const size_t needed = size() + bytes.size(); needed > bytes_.capacity()) {
    const size_t capacity = std::max(needed, 2 * bytes_.capacity());
    charge_.grow(capacity - bytes_.capacity());
    bytes_.reserve(capacity);
  }
  bytes_ += bytes;
}

void Text::mark(ByteRange range) {
  if (range.begin == range.end) return;
  if (!quoted_.empty() && quoted_.back().end == range.begin) {
    quoted_.back().end = range.end;
    return;
  }
  if (quoted_.size() == quoted_.capacity()) charge_.grow((quoted_.size() + 1) * sizeof(ByteRange));
  quoted_.push_back(range);
}

}  // namespace sluice::jinja
