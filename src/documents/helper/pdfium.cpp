#include "documents/helper/pdfium.h"

#include "base/os/program.h"
#include "documents/pages.h"

namespace sluice::pdfium {

void* find_function(const char* name) {
  for (const char* file : {"libpdfium.so", "libpdfium.dylib"}) {
    const std::filesystem::path library = bundled_program(file);
    if (library.empty()) continue;
    if (void* function = find_in_library(library.c_str(), name)) return function;
    fail_to_read("libexec/sluice/{} cannot be loaded, or is too old to have {}", file, name);
  }
  fail_to_read("this installation lacks PDFium, which reads PDFs; docs/documents.md tells how to add it");
}

}  // namespace sluice::pdfium
