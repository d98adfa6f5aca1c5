#include "chat/document_text.h"

#include <algorithm>

#include "base/encoding/harmless.h"
#include "chat/attachments.h"

namespace sluice {
namespace {

constexpr size_t kMaxDocumentNameBytes = 255;

// Why some scans cannot be shown, or nothing.
std::string check_scans(const std::vector<Page>& pages, bool can_see) {
  const auto is_lost = [&](const Page& page) { return page.is_scan && (!can_see || !page.image); };
  const auto lost = std::ranges::count_if(pages, is_lost);
  if (lost == 0) return "";
  std::string obstacle = can_see ? fmt::format("a document may have at most {} scanned pages", kMaxScans)
                                 : "the model does not read images";
  const auto used = std::ranges::count_if(pages, [](const Page& page) { return page.is_scan || !page.text.empty(); });
  // A book is not refused for its cover.
  constexpr int kPagesForEachLost = 20;
  if (kPagesForEachLost * lost <= used) return obstacle;
  fail_to_read("it is a scan, with no text to read on {} of {} pages, and {}; {}", lost, pages.size(), obstacle,
               can_see ? "split it" : "use one that does, or add text to the file by OCR");
}

}  // namespace

Message document_message(const Document& document, const std::string& name, bool can_see) {
  const std::string obstacle = check_scans(document.pages, can_see);
  Message message{.content = name.empty() ? "<document>\n" : fmt::format("<document name={}>\n", json_text(name))};
  std::string& text = message.content;
  for (size_t number = 1; const Page& page : document.pages) {
    if (document.has_page_numbers)
      text += fmt::format("{}[Page {} of {}]\n", number > 1 ? "\n" : "", number, document.pages.size());
    if (page.is_scan && obstacle.empty()) {
      const std::string label = fmt::format("page {} of {}", number, name.empty() ? "the attached file" : name);
      message.images.push_back({.at = text.size(), .file = page.image, .name = label});
      text += '\n';
    } else if (page.is_scan) {
      text += left_out_note("A scanned page", obstacle) + '\n';
    }
    text += page.text;
    if (!text.ends_with('\n')) text += '\n';
    ++number;
  }
  text.append(kDocumentEnd).append("\n\n");
  return message;
}

std::string document_note(const std::string& name, std::string_view reason) {
  return left_out_note(name.empty() ? "A file" : "The file " + json_text(name), reason);
}

std::string document_name(std::string_view given) { return printable(given.substr(0, kMaxDocumentNameBytes)); }

}  // namespace sluice
