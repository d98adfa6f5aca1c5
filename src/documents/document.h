#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "documents/pages.h"

namespace sluice {

struct Document {
  std::vector<Page> pages;  // A text file has one.
  bool has_page_numbers = false;
};

// From packed pages or a text file; a PDF becomes the former in pdf_reader.h. Throws UnreadableDocument.
Document read_document(std::string_view file);

}  // namespace sluice
