#include "api/document_parts.h"

#include "api/image_parts.h"
#include "base/encoding/ascii.h"
#include "chat/attachments.h"
#include "chat/document_text.h"

namespace sluice::api {
namespace {

constexpr const char* kDocumentReferenceType = "sluice_document";
constexpr size_t kLongestDataUrlHeader = 256;

// Such as "data:text/plain;base64", or nothing.
std::string data_url_header(const Field& data) {
  if (!data.is_string()) return "";
  const std::string start = lowercase(data.json().get_ref<const std::string&>().substr(0, kLongestDataUrlHeader));
  return start.starts_with("data:") ? start.substr(0, start.find(',')) : "";
}

}  // namespace

bool is_document_part(const Field& part) {
  const Field type = part["type"];
  if (part["text"] || part["source"]["type"].is("content")) return false;
  return type.is("file") || type.is("input_file") || type.is("document") || type.is(kDocumentReferenceType);
}

AttachedImage read_document_part(const Field& part) {
  const Field inner = part.first_of({"file", "source"});
  const Field holder = inner.is_object() ? inner : part;
  const Field data = holder.first_of({"file_data", "data"});
  const std::string header = data_url_header(data);
  AttachedImage read;
  if (part["type"].is(kDocumentReferenceType)) {
    read = {.problem = part["problem"].loose_text(), .key = part["key"].loose_text()};
  } else if (holder["type"].is("text")) {
    read.file = std::make_shared<const std::string>(data.loose_text());
  } else if (!header.empty() && !header.ends_with("base64")) {
    read.problem = "its data URL is not in base64";
  } else {
    read = read_image_data(data);
  }
  read.name = document_name((part["title"] ? part["title"] : holder["filename"]).loose_text());
  const bool is_image = header.starts_with("data:image/") && !header.starts_with("data:image/svg");
  return is_image ? read : as_document(std::move(read));
}

Json document_reference(const AttachedImage& document) {
  return {{"type", kDocumentReferenceType},
          {"key", document.key},
          {"problem", document.problem},
          {"filename", document.name}};
}

}  // namespace sluice::api
