#include "documents/helper/page_text.h"

#include <algorithm>

#include "base/encoding/ascii.h"
#include "base/encoding/harmless.h"
#include "base/encoding/surrogates.h"
#include "base/encoding/utf8.h"
#include "base/function_ref.h"
#include "documents/pages.h"

namespace sluice {
namespace {

constexpr char32_t kLastCode = 0x10FFFF;

// PDFium gives UTF-16, and ends lines with CR LF.
std::string plain_utf8(std::u32string_view units) {
  std::string text;
  for (size_t at = 0; at < units.size(); ++at) {
    char32_t code = units[at];
    const char32_t next = at + 1 < units.size() ? units[at + 1] : 0;
    if (is_high_surrogate(code) && is_low_surrogate(next)) code = join_surrogates(code, units[++at]);
    if (code == '\r' && next == '\n') continue;
    if (code == '\r') code = '\n';
    append_utf8(text, is_surrogate(code) || is_control(code) || code > kLastCode ? kReplacementCode : code);
  }
  return trimmed(text);
}

std::string read_string(FunctionRef<pdfium::Size(char16_t*, pdfium::Size)> get) {
  std::u16string units(get(nullptr, 0) / 2, u'\0');
  if (units.empty()) return "";
  get(units.data(), 2 * units.size());
  return plain_utf8(std::u32string(units.begin(), units.end() - 1));
}

std::string field_line(pdfium::Handle form, pdfium::Handle widget) {
  const auto read = [&](auto& function) {
    return read_string([&](char16_t* out, pdfium::Size bytes) { return function(form, widget, out, bytes); });
  };
  const std::string value = read(pdfium::field_value), label = read(pdfium::field_label);
  if (value.empty()) return "";
  return fmt::format("[Form field {}: {}]\n", label.empty() ? read(pdfium::field_name) : label, value);
}

std::string comment_line(pdfium::Handle annotation) {
  const std::string comment = read_string(
      [&](char16_t* out, pdfium::Size bytes) { return pdfium::annotation_string(annotation, "Contents", out, bytes); });
  return comment.empty() ? "" : fmt::format("[Comment: {}]\n", comment);
}

}  // namespace

std::string page_text(pdfium::Handle page) {
  const pdfium::Owned text(pdfium::load_text(page), pdfium::close_text.address());
  if (!text) fail_to_read("the PDF is damaged");
  std::u32string units;
  size_t unknown = 0;
  for (int index = 0, count = pdfium::character_count(text.get()); index < count; ++index) {
    unknown += pdfium::lacks_unicode(text.get(), index) == 1;
    if (pdfium::is_hyphen(text.get(), index) == 1) {
      units += U"-\n";  // PDFium drops the line break after it.
    } else {
      units += static_cast<char32_t>(pdfium::character(text.get(), index));
    }
  }
  return unknown > units.size() / 2 ? "" : plain_utf8(units);
}

std::string annotation_text(pdfium::Handle page, pdfium::Handle form) {
  std::string text, last_line;
  for (int index = 0, count = pdfium::annotation_count(page); index < count; ++index) {
    const pdfium::Owned annotation(pdfium::load_annotation(page, index), pdfium::close_annotation.address());
    if (!annotation || (pdfium::annotation_flags(annotation.get()) & pdfium::kHiddenAnnotation) != 0) continue;
    const int type = pdfium::annotation_type(annotation.get());
    if (type == pdfium::kLinkAnnotation || type == pdfium::kPopupAnnotation) continue;
    const std::string line =
        type == pdfium::kWidgetAnnotation ? field_line(form, annotation.get()) : comment_line(annotation.get());
    // Each button of a radio group has the group's value.
    if (line != std::exchange(last_line, line)) text += line;
  }
  return trimmed(text);
}

}  // namespace sluice
