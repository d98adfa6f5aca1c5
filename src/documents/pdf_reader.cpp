#include "documents/pdf_reader.h"

#include <cstdlib>
#include <mutex>
#include <optional>

#include "base/encoding/ascii.h"
#include "base/encoding/digest.h"
#include "base/io/scratch_store.h"
#include "base/os/child_process.h"
#include "base/os/program.h"
#include "base/os/system.h"
#include "base/stopwatch.h"

namespace sluice {
namespace {

constexpr double kDefaultPdfSeconds = 30, kMostPdfSeconds = 86400;
constexpr size_t kPdfCacheBytes = 256 * kMiB;
constexpr size_t kHeaderSearchBytes = 1024;

std::unique_lock<std::timed_mutex> await_helper() {
  static std::timed_mutex in_use;
  const std::chrono::duration<double> patience(2 * std::max(pdf_seconds(), kDefaultPdfSeconds));
  std::unique_lock lock(in_use, std::chrono::duration_cast<std::chrono::milliseconds>(patience));
  if (!lock) throw PdfReaderBusy("the server is overloaded: other PDFs are being read");
  return lock;
}

std::string failure(std::string_view reason) { return fmt::format("{}{}", kPdfFailureMark, reason); }

// Packed pages or a failure.
std::string run_helper(std::string_view file, bool draws_scans, TakeMemory take_memory) {
  if (file.size() > kMaxPdfBytes) fail_to_read("it is larger than the limit of {} MiB", kMaxPdfBytes / kMiB);
  const std::filesystem::path helper = bundled_program("sluice-pdf");
  if (helper.empty()) fail_to_read("this installation lacks libexec/sluice/sluice-pdf, which reads PDFs");
  const double seconds = pdf_seconds();
  std::string output;
  output.reserve(kMaxPackedPagesBytes);  // It is then never copied, and only the part in use takes memory.
  const auto add = [&](std::string_view piece) {
    if (output.size() + piece.size() > kMaxPackedPagesBytes) fail_to_read("the PDF reader gave too much output");
    take_memory(piece.size());
    output += piece;
  };
  if (run_child({helper, draws_scans ? "draw" : "text", fmt::format("{}", seconds)}, file, seconds, add) ==
      ChildEnd::kTimedOut) {
    return failure(fmt::format("the PDF takes longer than the limit of {} s that SLUICE_PDF_SECONDS sets", seconds));
  }
  if (output.starts_with(kPdfFailureMark) || are_whole_pages(output)) return output;
  return failure("the PDF reader was stopped before it had finished");
}

std::string pages_or_throw(std::string output) {
  if (output.starts_with(kPdfFailureMark)) fail_to_read("{:.400}", output.substr(kPdfFailureMark.size()));
  return output;
}

// A disk that refuses only costs the time to parse again.
class PdfCache {
 public:
  std::optional<std::string> find(const std::string& key, TakeMemory take_memory) {
    const std::shared_ptr<const ByteSource> kept = store_.find(key);
    if (!kept) return std::nullopt;
    take_memory(kept->size());
    std::string output(kept->size(), '\0');
    try {
      kept->read(0, std::as_writable_bytes(std::span(output)));
    } catch (const Error&) {
      return std::nullopt;
    }
    return output;
  }

  // It hides what the key had before.
  void add(const std::string& key, std::string_view output) try {
    store_.add(key, std::as_bytes(std::span(output)));
  } catch (const Error&) {
    return;
  }

 private:
  ScratchStore store_{kPdfCacheBytes};
};

}  // namespace

double pdf_seconds() {
  const std::string text = environment("SLUICE_PDF_SECONDS");
  if (text.empty()) return kDefaultPdfSeconds;
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds > 0 && seconds <= kMostPdfSeconds))
    fail("SLUICE_PDF_SECONDS must be a number above 0 and up to {}, found '{:.40}'", kMostPdfSeconds, text);
  return seconds;
}

bool is_pdf(std::string_view file, std::string_view name) {
  const size_t header = file.substr(0, kHeaderSearchBytes).find("%PDF-");
  if (header == std::string_view::npos) return false;
  return file.find_first_not_of(" \t\r\n\xEF\xBB\xBF") == header || lowercase(std::string(name)).ends_with(".pdf");
}

std::string parse_pdf(std::string_view file, bool draws_scans) {
  const auto lock = await_helper();
  return pages_or_throw(run_helper(file, draws_scans, [](size_t) {}));
}

std::string parse_pdf_once(std::string_view file, const CachedPdfOptions& options, TakeMemory take_memory) {
  static PdfCache cache;
  const std::string key = sha256_hex(file) + (options.draws_scans ? " with scans" : "");
  const auto recall = [&] {
    std::optional<std::string> output = cache.find(key, take_memory);
    return output && options.tries_again && !is_packed_pages(*output) ? std::nullopt : std::move(output);
  };
  if (std::optional<std::string> output = recall()) return pages_or_throw(std::move(*output));
  if (options.spent_seconds > pdf_seconds())
    fail_to_read("the request's other PDFs have used up the {} s that SLUICE_PDF_SECONDS sets", pdf_seconds());

  const auto lock = await_helper();
  // The request that held the helper may have had the same file.
  std::optional<std::string> output = recall();
  if (!output) {
    const Stopwatch stopwatch;
    output = run_helper(file, options.draws_scans, take_memory);
    options.spent_seconds += stopwatch.seconds();
    cache.add(key, *output);
  }
  return pages_or_throw(std::move(*output));
}

}  // namespace sluice
