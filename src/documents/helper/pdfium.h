#pragma once

// The part of PDFium's C interface that Sluice calls. The library is loaded at run time, so that a build needs neither
// its headers nor the library itself.

#include <cstddef>
#include <memory>

namespace sluice::pdfium {

// A document, a page, a page's text, an object, an annotation, a form or a bitmap.
using Handle = void*;
using Owned = std::unique_ptr<void, void (*)(Handle)>;
using Size = unsigned long;

constexpr Size kWrongPassword = 4, kUnknownSecurity = 5;
constexpr int kImageObject = 3, kFormObject = 5;
constexpr int kLinkAnnotation = 2, kPopupAnnotation = 16, kWidgetAnnotation = 20, kHiddenAnnotation = 2;
constexpr int kXfaForm = 2;
constexpr int kThreeByteBitmap = 2;
constexpr int kDrawAnnotations = 0x01, kRedFirst = 0x10, kSmallImageCache = 0x200;

// Throws UnreadableDocument if the library or the function is missing.
void* find_function(const char* name);

template <class Signature>
class Function;

template <class Result, class... Args>
class Function<Result(Args...)> {
 public:
  constexpr explicit Function(const char* name) : name_(name) {}

  Result operator()(Args... args) { return address()(args...); }
  auto address() {
    if (!address_) address_ = reinterpret_cast<Result (*)(Args...)>(find_function(name_));
    return address_;
  }

 private:
  const char* name_;
  Result (*address_)(Args...) = nullptr;
};

inline Function<void()> init_library("FPDF_InitLibrary");
inline Function<Size()> last_error("FPDF_GetLastError");

inline Function<Handle(const void* file, size_t bytes, const char* password)> load_document("FPDF_LoadMemDocument64");
inline Function<int(Handle)> has_valid_cross_references("FPDF_DocumentHasValidCrossReferenceTable");
inline Function<int(Handle)> encryption_revision("FPDF_GetSecurityHandlerRevision");  // -1 without encryption.
inline Function<int(Handle)> page_count("FPDF_GetPageCount");
inline Function<int(Handle)> attachment_count("FPDFDoc_GetAttachmentCount");
inline Function<int(Handle)> form_type("FPDF_GetFormType");
inline Function<Handle(Handle, void* callbacks)> load_form("FPDFDOC_InitFormFillEnvironment");

inline Function<Handle(Handle, int index)> load_page("FPDF_LoadPage");
inline Function<void(Handle)> close_page("FPDF_ClosePage");
inline Function<float(Handle)> page_width("FPDF_GetPageWidthF");
inline Function<float(Handle)> page_height("FPDF_GetPageHeightF");

inline Function<Handle(Handle page)> load_text("FPDFText_LoadPage");
inline Function<void(Handle)> close_text("FPDFText_ClosePage");
inline Function<int(Handle)> character_count("FPDFText_CountChars");
inline Function<unsigned(Handle, int index)> character("FPDFText_GetUnicode");
inline Function<int(Handle, int index)> is_hyphen("FPDFText_IsHyphen");
inline Function<int(Handle, int index)> lacks_unicode("FPDFText_HasUnicodeMapError");

inline Function<int(Handle page)> object_count("FPDFPage_CountObjects");
inline Function<Handle(Handle page, int index)> object("FPDFPage_GetObject");
inline Function<int(Handle)> object_type("FPDFPageObj_GetType");
inline Function<int(Handle, float* left, float* bottom, float* right, float* top)> bounds("FPDFPageObj_GetBounds");
inline Function<int(Handle form_object)> part_count("FPDFFormObj_CountObjects");
inline Function<Handle(Handle form_object, Size index)> part("FPDFFormObj_GetObject");

inline Function<int(Handle page)> annotation_count("FPDFPage_GetAnnotCount");
inline Function<Handle(Handle page, int index)> load_annotation("FPDFPage_GetAnnot");
inline Function<void(Handle)> close_annotation("FPDFPage_CloseAnnot");
inline Function<int(Handle)> annotation_type("FPDFAnnot_GetSubtype");
inline Function<int(Handle)> annotation_flags("FPDFAnnot_GetFlags");
// These return the bytes of a UTF-16 string with its final zero, and write it if it fits.
inline Function<Size(Handle, const char* key, char16_t*, Size)> annotation_string("FPDFAnnot_GetStringValue");
inline Function<Size(Handle form, Handle, char16_t*, Size)> field_name("FPDFAnnot_GetFormFieldName");
inline Function<Size(Handle form, Handle, char16_t*, Size)> field_label("FPDFAnnot_GetFormFieldAlternateName");
inline Function<Size(Handle form, Handle, char16_t*, Size)> field_value("FPDFAnnot_GetFormFieldValue");

inline Function<Handle(int width, int height, int format, void* pixels, int stride)> wrap_bitmap("FPDFBitmap_CreateEx");
inline Function<void(Handle)> close_bitmap("FPDFBitmap_Destroy");
inline Function<void(Handle bitmap, Handle page, int x, int y, int width, int height, int turns, int flags)> draw_page(
    "FPDF_RenderPageBitmap");

}  // namespace sluice::pdfium
