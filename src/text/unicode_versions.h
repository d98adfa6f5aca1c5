#pragma once

// The tokenizers library splits text by Unicode 16 and normalises it by Unicode 9, and models were trained on what it
// gave. Debian 12 has Unicode 14 in PCRE2 and 15 in utf8proc. These functions close the gaps.

namespace sluice {

// A character of the same UTF-8 length that PCRE2 classes as Oniguruma classes `code`. Nearly always `code` itself.
char32_t regex_stand_in(char32_t code);

// Whether `code` is newer than Unicode 9 and would otherwise take part in normalisation.
bool is_unknown_to_reference_nfc(char32_t code);

}  // namespace sluice
