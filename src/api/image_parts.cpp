#include "api/image_parts.h"

#include "base/encoding/ascii.h"
#include "base/encoding/base64.h"
#include "base/encoding/digest.h"

namespace sluice::api {
namespace {

constexpr const char* kReferenceType = "sluice_image";
constexpr const char* kNoData = "it must be sent as a data URL or base64; the server opens no URL or file";

}  // namespace

bool is_image_part(const Field& part) {
  if (!part.is_object() || part.first_of({"text", "refusal"})) return false;
  const std::string type = part["type"].loose_text();
  if (type.empty()) return static_cast<bool>(part["image_url"]);
  return type.find("image") != std::string::npos || type.find("screenshot") != std::string::npos;
}

AttachedImage read_image_part(const Field& part) {
  if (part["type"].is(kReferenceType))
    return {.problem = part["problem"].loose_text(), .key = part["key"].loose_text()};
  const Field holder = part.first_of({"image_url", "source", "data", "image", "url"});
  return read_image_data(holder.is_object() ? holder.first_of({"data", "url"}) : holder);
}

AttachedImage read_image_data(const Field& data) {
  if (!data.is_string()) return {.problem = kNoData};
  std::string_view text = data.json().get_ref<const std::string&>();
  const bool is_url = lowercase(std::string(text.substr(0, 5))) == "data:";
  if (is_url) text.remove_prefix(std::min(text.find(','), text.size() - 1) + 1);
  std::optional<std::string> file = decode_base64(text);
  if (!file) return {.problem = is_url ? "its data is not valid base64" : kNoData};
  return {.file = std::make_shared<const std::string>(std::move(*file))};
}

Json image_reference(const AttachedImage& image) {
  return {{"type", kReferenceType}, {"key", image.key}, {"problem", image.problem}};
}

void take_file(AttachedImage& image, ImageFiles& files) {
  if (!image.file) return;
  image.key = std::string(image.is_document ? kDocumentKeyMark : "") + sha256_hex(*image.file);
  files[image.key] = std::move(image.file);
}

}  // namespace sluice::api
