// sluice-pdf draw|text SECONDS: turns the PDF on standard input into packed pages. Only Sluice runs it.

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/os/child_process.h"
#include "documents/helper/page_image.h"
#include "documents/helper/page_text.h"
#include "documents/helper/stream_check.h"
#include "documents/pdf_reader.h"

namespace sluice {
namespace {

constexpr size_t kEndSearchBytes = 4 * kKiB;

std::string read_input() {
  std::string file;
  std::array<char, 64 * kKiB> piece{};
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), stdin)) file.append(piece.data(), count);
  return file;
}

// Some programs pad a file after its last line.
std::string_view without_padding(std::string_view file) {
  return file.substr(0, file.find_last_not_of(std::string_view(" \t\r\n\0", 5)) + 1);
}

// It stays open until the process ends.
pdfium::Handle open_document(std::string_view file) {
  pdfium::init_library();
  const pdfium::Handle document = pdfium::load_document(file.data(), file.size(), nullptr);
  if (!document && (pdfium::last_error() == pdfium::kWrongPassword || pdfium::last_error() == pdfium::kUnknownSecurity))
    fail_to_read("the PDF is encrypted; save a copy without its password");
  // PDFium would piece together what is left of a file, and say nothing of the rest.
  const bool has_end = file.find("%%EOF", subtract_or_zero(file.size(), kEndSearchBytes)) != std::string_view::npos;
  if (!has_end && (!document || pdfium::has_valid_cross_references(document) == 0))
    fail_to_read("the PDF is damaged: its end is missing");
  if (!document) fail_to_read("the PDF is damaged");
  if (pdfium::encryption_revision(document) < 0) check_streams(file);
  if (pdfium::form_type(document) == pdfium::kXfaForm)
    fail_to_read("the PDF is an XFA form, which has no pages of its own; print it to a PDF");
  return document;
}

pdfium::Handle open_form(pdfium::Handle document) {
  // FPDF_FORMFILLINFO, with room to grow. Without callbacks, a form runs no script and opens nothing.
  static struct {
    int version = 1;
    std::array<void*, 64> callbacks{};
  } host;
  return pdfium::load_form(document, &host);
}

void visit_page(pdfium::Handle document, size_t index, FunctionRef<void(pdfium::Handle)> visit) {
  errno = 0;
  const pdfium::Owned page(pdfium::load_page(document, static_cast<int>(index)), pdfium::close_page.address());
  if (page) visit(page.get());
  // PDFium skips an image or a stream for which it gets no memory.
  if (errno == ENOMEM) throw std::bad_alloc();
  if (!page) fail_to_read("the PDF is damaged at page {}", index + 1);
}

void add_lines(std::string& text, const std::string& lines) {
  text += text.empty() || lines.empty() ? lines : "\n" + lines;
}

std::vector<Page> read_texts(pdfium::Handle document) {
  const size_t count = std::max(pdfium::page_count(document), 0);
  if (count > kMaxPages) fail_to_read("the PDF has {} pages, and the limit is {}", count, kMaxPages);
  const pdfium::Handle form = open_form(document);
  const int attachments = pdfium::attachment_count(document);
  std::vector<Page> pages(count);
  size_t bytes = 0;
  for (size_t index = 0; index < count; ++index) {
    Page& page = pages[index];
    visit_page(document, index, [&](pdfium::Handle open) {
      page.text = page_text(open);
      page.is_scan = is_scan(open, page.text);
      add_lines(page.text, annotation_text(open, form));
    });
    if (index + 1 == count && attachments > 0)
      add_lines(page.text, fmt::format("[Files attached to this PDF were left out: {}.]", attachments));
    bytes += page.text.size();
    if (bytes > kMaxDocumentTextBytes)
      fail_to_read("the PDF has more text than the limit of {} MiB", kMaxDocumentTextBytes / kMiB);
  }
  if (bytes == 0 && std::ranges::none_of(pages, &Page::is_scan)) fail_to_read("the PDF is blank, or damaged");
  return pages;
}

std::string read_pdf(bool draws_scans) {
  const std::string file = read_input();
  const pdfium::Handle document = open_document(without_padding(file));
  std::vector<Page> pages = read_texts(document);
  if (static_cast<size_t>(std::ranges::count_if(pages, &Page::is_scan)) > kMaxScans) draws_scans = false;
  for (size_t index = 0; draws_scans && index < pages.size(); ++index) {
    if (!pages[index].is_scan) continue;
    visit_page(document, index,
               [&](pdfium::Handle open) { pages[index].image = std::make_shared<const std::string>(draw_scan(open)); });
  }
  std::string packed = pack_pages(pages);
  if (packed.size() > kMaxPackedPagesBytes)
    fail_to_read("the PDF's scans take more than the limit of {} MiB; split it", kMaxPackedPagesBytes / kMiB);
  return packed;
}

std::string answer(bool draws_scans, double seconds) {
  static const std::string out_of_memory =
      fmt::format("{}the PDF needs more memory than the limit of {} MiB", kPdfFailureMark, kPdfMemoryBytes / kMiB);
  static const std::string crashed = fmt::format("{}the PDF is damaged: its reader crashed", kPdfFailureMark);
  try {
    limit_this_process({kPdfMemoryBytes, seconds, out_of_memory, crashed});
    return read_pdf(draws_scans);
  } catch (const std::bad_alloc&) {
    return out_of_memory;
  } catch (const std::exception& error) {
    return fmt::format("{}{}", kPdfFailureMark, error.what());
  }
}

}  // namespace
}  // namespace sluice

int main(int count, char** words) {
  if (count != 3) {
    std::fputs("sluice-pdf is a part of Sluice. To read a PDF, use `sluice chat MODEL --file FILE`.\n", stderr);
    return 2;
  }
  const std::string output = sluice::answer(std::string_view(words[1]) == "draw", std::strtod(words[2], nullptr));
  std::fwrite(output.data(), 1, output.size(), stdout);
  std::fflush(stdout);
  std::_Exit(0);  // The thread that watches the memory still runs.
}
