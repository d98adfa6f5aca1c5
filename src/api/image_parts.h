#pragma once

// Images as the APIs spell them. Nothing here refuses: a flaw becomes the image's problem.

#include <map>

#include "api/field.h"
#include "chat/conversation.h"

namespace sluice::api {

bool is_image_part(const Field& part);
// From a part of a message's content, which may also be one that image_reference() made.
AttachedImage read_image_part(const Field& part);
// From a data URL or base64. No other URL and no file is ever opened.
AttachedImage read_image_data(const Field& data);

// A part that stands for the image by its key or its problem, without the data.
Json image_reference(const AttachedImage& image);

// By their keys.
using ImageFiles = std::map<std::string, std::shared_ptr<const std::string>>;

// The keys of documents start with this.
constexpr std::string_view kDocumentKeyMark = "document:";

// Moves the image's or document's file there, and leaves it the key.
void take_file(AttachedImage& image, ImageFiles& files);

}  // namespace sluice::api
