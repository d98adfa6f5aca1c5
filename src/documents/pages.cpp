#include "documents/pages.h"

#include <charconv>

namespace sluice {
namespace {

// After it come the number of pages and then, for each, whether it is a scan, the size of its text, the text, the size
// of its image and the image. Each number is a line.
constexpr std::string_view kPagesMark = "sluice-pages 1\n";

[[noreturn]] void fail_on_pages() { fail_to_read("the pages that were read from it are damaged"); }

size_t take_number(std::string_view& bytes, size_t most) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(bytes.data(), bytes.data() + bytes.size(), number);
  bytes.remove_prefix(end - bytes.data());
  if (error != std::errc() || number > most || !bytes.starts_with('\n')) fail_on_pages();
  bytes.remove_prefix(1);
  return number;
}

std::string_view take_string(std::string_view& bytes, size_t most) {
  const size_t size = take_number(bytes, most);
  if (size > bytes.size()) fail_on_pages();
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

struct PageView {
  bool is_scan = false;
  std::string_view text, image;
};

std::vector<PageView> split_pages(std::string_view bytes) {
  if (!is_packed_pages(bytes)) fail_on_pages();
  bytes.remove_prefix(kPagesMark.size());
  std::vector<PageView> pages;
  size_t text_room = kMaxDocumentTextBytes, images = 0;
  for (size_t left = take_number(bytes, kMaxPages); left > 0; --left) {
    PageView& page = pages.emplace_back();
    page.is_scan = take_number(bytes, 1) == 1;
    page.text = take_string(bytes, text_room);
    page.image = take_string(bytes, images < kMaxScans ? kMaxPackedPagesBytes : 0);
    text_room -= page.text.size();
    images += !page.image.empty();
  }
  if (pages.empty() || !bytes.empty()) fail_on_pages();
  return pages;
}

}  // namespace

std::string pack_pages(const std::vector<Page>& pages) {
  std::string bytes = fmt::format("{}{}\n", kPagesMark, pages.size());
  for (const Page& page : pages) {
    const std::string_view image = page.image ? *page.image : std::string_view();
    bytes += fmt::format("{:d}\n{}\n{}{}\n", page.is_scan, page.text.size(), page.text, image.size());
    bytes += image;
  }
  return bytes;
}

bool is_packed_pages(std::string_view bytes) { return bytes.starts_with(kPagesMark); }

bool are_whole_pages(std::string_view bytes) try {
  split_pages(bytes);
  return true;
} catch (const UnreadableDocument&) {
  return false;
}

std::vector<Page> unpack_pages(std::string_view bytes) {
  std::vector<Page> pages;
  for (const PageView& page : split_pages(bytes)) {
    pages.push_back({std::string(page.text), page.is_scan,
                     page.image.empty() ? nullptr : std::make_shared<const std::string>(page.image)});
  }
  return pages;
}

}  // namespace sluice
