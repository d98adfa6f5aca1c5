#include "documents/helper/stream_check.h"

#include <zlib.h>

#include <array>
#include <new>

#include "documents/pages.h"

namespace sluice {
namespace {

// A second or two of work. Beyond it, streams go unchecked.
constexpr size_t kMostCheckedBytes = 512 * kMiB;

// Data that merely stops short is let through, since some programs leave out the checksum.
bool is_corrupt(std::string_view data, size_t& checked_bytes) {
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(data.data()));
  stream.avail_in = static_cast<uInt>(data.size());
  static std::array<Bytef, 64 * kKiB> discarded;
  int status = Z_OK;
  while (status == Z_OK && checked_bytes + stream.total_out < kMostCheckedBytes) {
    stream.next_out = discarded.data();
    stream.avail_out = discarded.size();
    status = inflate(&stream, Z_NO_FLUSH);
  }
  checked_bytes += stream.total_out;
  inflateEnd(&stream);
  return status == Z_DATA_ERROR;
}

// Whether Flate is the first filter of the object whose dictionary ends `before`.
bool is_deflated(std::string_view before) {
  const size_t object = before.rfind(" obj");
  const size_t filter = object == std::string_view::npos ? object : before.find("/Filter", object);
  if (filter == std::string_view::npos) return false;
  const size_t name = before.find_first_not_of(" \t\r\n[", filter + std::string_view("/Filter").size());
  return name != std::string_view::npos && before.substr(name).starts_with("/FlateDecode");
}

}  // namespace

void check_streams(std::string_view file) {
  constexpr std::string_view kStart = "stream", kEnd = "endstream", kLineEnd = "\r\n";
  size_t checked_bytes = 0;
  for (size_t done = 0, start = 0; (start = file.find(kStart, done)) != std::string_view::npos;) {
    const std::string_view before = file.substr(done, start - done);
    done = start + kStart.size();
    const size_t first = file.find_first_not_of(kLineEnd, done);
    if (first == done) continue;  // The word is part of something else.
    const size_t end = file.find(kEnd, first);
    if (end == std::string_view::npos) return;
    const std::string_view data = file.substr(first, end - first);
    if (is_deflated(before) && is_corrupt(data.substr(0, data.find_last_not_of(kLineEnd) + 1), checked_bytes))
      fail_to_read("the PDF is damaged: its data at byte {} is corrupt", first);
    done = end + kEnd.size();
  }
}

}  // namespace sluice
