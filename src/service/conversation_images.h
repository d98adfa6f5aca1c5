#pragma once

#include "chat/conversation.h"
#include "vision/image_reader.h"

namespace sluice {

// A copy in which each image has its cells or, if it cannot be read, has become a note. If the user has just sent it,
// that fails instead. `obstacle` is why no image can be read, or empty. `context` bounds the work.
Conversation with_image_cells(Conversation conversation, ImageReader& reader, const std::string& obstacle, int context);

}  // namespace sluice
