#pragma once

#include <string_view>

namespace sluice {

// Throws UnreadableDocument if a compressed stream of the file is corrupt. PDFium would read such a stream as far as it
// can, and report nothing. The file must not be encrypted.
void check_streams(std::string_view file);

}  // namespace sluice
