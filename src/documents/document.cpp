#include "documents/document.h"

#include "base/encoding/text_decoder.h"

namespace sluice {

Document read_document(std::string_view file) {
  if (is_packed_pages(file)) return {unpack_pages(file), true};
  if (file.empty()) fail_to_read("it is empty");
  if (file.size() > kMaxDocumentTextBytes)
    fail_to_read("it is no PDF, and is larger than the limit of {} MiB for text", kMaxDocumentTextBytes / kMiB);
  Document document;
  try {
    document.pages.push_back({.text = decode_text(std::string(file), "it is no PDF, and its text")});
  } catch (const Error& error) {
    fail_to_read("{}", error.what());
  }
  return document;
}

}  // namespace sluice
