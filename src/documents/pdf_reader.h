#pragma once

// Runs sluice-pdf, the helper in which PDFium parses a file. All of this is for any thread.

#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "documents/pages.h"

namespace sluice {

// The helper's cap. A process runs one helper at a time, so this is also the most that comes on top of --memory.
constexpr size_t kPdfMemoryBytes = 384 * kMiB;
constexpr size_t kMaxPdfBytes = 32 * kMiB;
// The helper's output is packed pages, or this and a reason.
constexpr std::string_view kPdfFailureMark = "sluice-failure\n";

// Other PDFs have kept the helper for too long. Trying again may work.
class PdfReaderBusy : public Error {
 public:
  using Error::Error;
};

// Is told of memory before it is used, and may throw.
using TakeMemory = FunctionRef<void(size_t bytes)>;

// The helper's time for one file: 30, or SLUICE_PDF_SECONDS.
double pdf_seconds();

// `name` decides only about a file that has something before the PDF's header.
bool is_pdf(std::string_view file, std::string_view name);

// Returns packed pages. Throws UnreadableDocument or PdfReaderBusy.
std::string parse_pdf(std::string_view file, bool draws_scans);

struct CachedPdfOptions {
  bool draws_scans = false;
  bool tries_again = false;  // After a failure, which is otherwise remembered too.
  // Adds up the parsing of one request. Past pdf_seconds(), no further file is parsed for it.
  double& spent_seconds;
};

// The same through a cache, which lies in a nameless temporary file.
std::string parse_pdf_once(std::string_view file, const CachedPdfOptions& options, TakeMemory take_memory);

}  // namespace sluice
