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

AttachedImage as_document(AttachedImage attached);

// The user's message that is to be answered, or null. An agent cannot take back what a tool returned, and those whose
// API has no images in results put them into a user's message right after.
const Message* newest_question(const Conversation& conversation);

// Puts a line of text in the place of each image that has a problem.
void note_unreadable_images(Message& message);

// Such as "[An image was left out here, because it is empty.]"
std::string left_out_note(std::string_view what, std::string_view reason);

}  // namespace sluice
