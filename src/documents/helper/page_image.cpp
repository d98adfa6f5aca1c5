#include "documents/helper/page_image.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "base/encoding/utf8.h"
#include "documents/pages.h"

namespace sluice {
namespace {

// Scanners and their apps add a page number, a date or their own name as text.
constexpr size_t kStampCharacters = 64;
constexpr size_t kThumbnailPixels = 1 << 16;
constexpr double kLongestSide = 16384;
constexpr int kChannels = 3, kJpegQuality = 85;

struct Bitmap {
  int width = 0, height = 0;
  std::vector<unsigned char> pixels;  // RGB.
};

Bitmap draw(pdfium::Handle page, size_t pixels) {
  const double width = std::max(pdfium::page_width(page), 1.0F), height = std::max(pdfium::page_height(page), 1.0F);
  const double scale =
      std::min(std::sqrt(static_cast<double>(pixels) / (width * height)), kLongestSide / std::max(width, height));
  Bitmap bitmap{std::max(1, static_cast<int>(width * scale)), std::max(1, static_cast<int>(height * scale))};
  bitmap.pixels.assign(static_cast<size_t>(bitmap.width) * bitmap.height * kChannels, 255);
  const pdfium::Owned target(pdfium::wrap_bitmap(bitmap.width, bitmap.height, pdfium::kThreeByteBitmap,
                                                 bitmap.pixels.data(), bitmap.width * kChannels),
                             pdfium::close_bitmap.address());
  if (!target) throw std::bad_alloc();
  pdfium::draw_page(target.get(), page, 0, 0, bitmap.width, bitmap.height, 0,
                    pdfium::kDrawAnnotations | pdfium::kRedFirst | pdfium::kSmallImageCache);
  return bitmap;
}

bool is_blank(const Bitmap& bitmap) {
  return std::equal(bitmap.pixels.begin() + kChannels, bitmap.pixels.end(), bitmap.pixels.begin());
}

bool holds_image(pdfium::Handle object) {
  const int type = pdfium::object_type(object);
  if (type != pdfium::kFormObject) return type == pdfium::kImageObject;
  for (int index = 0, count = pdfium::part_count(object); index < count; ++index) {
    if (holds_image(pdfium::part(object, index))) return true;
  }
  return false;
}

// Some scanners store a page in strips, so the areas are added.
double share_of_images(pdfium::Handle page) {
  double area = 0;
  for (int index = 0, count = pdfium::object_count(page); index < count; ++index) {
    const pdfium::Handle object = pdfium::object(page, index);
    float left = 0, bottom = 0, right = 0, top = 0;
    if (holds_image(object) && pdfium::bounds(object, &left, &bottom, &right, &top) != 0)
      area += (right - left) * (top - bottom);
  }
  return area / (pdfium::page_width(page) * pdfium::page_height(page));
}

}  // namespace

bool is_scan(pdfium::Handle page, std::string_view text) {
  if (count_characters(text) > kStampCharacters) return false;
  if (!text.empty()) return share_of_images(page) > 0.5;
  return share_of_images(page) > 0 || !is_blank(draw(page, kThumbnailPixels));
}

std::string draw_scan(pdfium::Handle page) {
  Bitmap bitmap = draw(page, kScanPixels);
  jpeg_compress_struct encoder{};
  jpeg_error_mgr errors{};
  encoder.err = jpeg_std_error(&errors);
  errors.error_exit = [](j_common_ptr) { std::abort(); };  // Only memory can run out.
  jpeg_create_compress(&encoder);
  unsigned char* file = nullptr;
  unsigned long bytes = 0;
  jpeg_mem_dest(&encoder, &file, &bytes);
  encoder.image_width = bitmap.width;
  encoder.image_height = bitmap.height;
  encoder.input_components = kChannels;
  encoder.in_color_space = JCS_RGB;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, kJpegQuality, TRUE);
  jpeg_start_compress(&encoder, TRUE);
  for (size_t row = 0; row < encoder.image_height; ++row) {
    JSAMPROW line = &bitmap.pixels[row * bitmap.width * kChannels];
    jpeg_write_scanlines(&encoder, &line, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  const std::unique_ptr<void, void (*)(void*)> owner(file, std::free);
  return {reinterpret_cast<const char*>(file), bytes};
}

}  // namespace sluice
