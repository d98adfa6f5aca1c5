#pragma once

// What is read from a PDF, and the bytes in which the helper sends it and caches and saved chats keep it.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/sizes.h"

namespace sluice {

constexpr size_t kMaxDocumentTextBytes = 4 * kMiB;
constexpr size_t kMaxPages = 10000;
constexpr size_t kMaxScans = 50;
// As base64, this still fits a server's default limit on a request.
constexpr size_t kMaxPackedPagesBytes = 20 * kMiB;
// About 150 dpi for A4, and 2,048 tokens.
constexpr size_t kScanPixels = 2 * kMiB;

// The file is at fault. The message is a reason, such as "the PDF is truncated".
class UnreadableDocument : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail_to_read(fmt::format_string<Args...> reason, Args&&... args) {
  throw UnreadableDocument(fmt::format(reason, std::forward<Args>(args)...));
}

struct Page {
  std::string text;
  bool is_scan = false;                      // It shows something that its text does not tell.
  std::shared_ptr<const std::string> image;  // A scan's JPEG file, if it was drawn.
};

std::string pack_pages(const std::vector<Page>& pages);
// By their start alone.
bool is_packed_pages(std::string_view bytes);
bool are_whole_pages(std::string_view bytes);
std::vector<Page> unpack_pages(std::string_view bytes);

}  // namespace sluice
