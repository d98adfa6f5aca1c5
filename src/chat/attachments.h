#pragma once

// Keeps a message's images at their places while its text changes.

#include <string_view>

#include "chat/conversation.h"

namespace sluice {

inline bool has_content(const Message& message) { return !message.content.empty() || !message.images.empty(); }

// Adds the text and the images of `piece`. `separator` only ever stands between two texts.
void append_content(Message& message, Message piece, std::string_view separator = "");

// The texts before, between and after the images.
std::vector<std::string_view> texts_around_images(const Message& message);

// Puts a line of text in the place of each image that has a problem.
void note_unreadable_images(Message& message);

// Such as "[An image was left out here, because it is empty.]"
std::string left_out_note(std::string_view what, std::string_view reason);

}  // namespace sluice
