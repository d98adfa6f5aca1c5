#pragma once

#include <string>
#include <string_view>

#include "documents/helper/pdfium.h"

namespace sluice {

// Whether the page has to be looked at: it shows something but has no text, or is a picture with only a stamp of text.
bool is_scan(pdfium::Handle page, std::string_view text);

// As a JPEG file.
std::string draw_scan(pdfium::Handle page);

}  // namespace sluice
