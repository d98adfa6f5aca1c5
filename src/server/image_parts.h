#pragma once

// Images as the APIs spell them. Nothing here refuses: a flaw becomes the image's problem.

#include "chat/conversation.h"
#include "server/field.h"

namespace sluice::server {

bool is_image_part(const Field& part);
// From a part of a message's content, which may also be one that image_reference() made.
AttachedImage read_image_part(const Field& part);
// From a data URL or base64. No other URL and no file is ever opened.
AttachedImage read_image_data(const Field& data);

// A part that stands for the image by its key or its problem, without the data.
Json image_reference(const AttachedImage& image);

}  // namespace sluice::server
