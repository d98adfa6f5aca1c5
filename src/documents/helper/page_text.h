#pragma once

#include <string>

#include "documents/helper/pdfium.h"

namespace sluice {

// In the order in which the file draws it. Empty if the page's fonts do not say which characters their glyphs are.
std::string page_text(pdfium::Handle page);

// A line for each filled-in field and each comment, which are no part of the page's own text.
std::string annotation_text(pdfium::Handle page, pdfium::Handle form);

}  // namespace sluice
