#pragma once

// The images and documents of a terminal chat. Its file names them by their hashes, and they lie in a folder beside it.

#include <filesystem>
#include <span>

#include "chat/conversation.h"
#include "cli/images.h"

namespace sluice::cli {

// Of all the files that a chat holds in memory. Older ones become notes.
constexpr size_t kMaxChatImageBytes = kMaxImageFileBytes;

AttachedImage attach_image(const std::string& path);
// Undoes the quoting with which a terminal types a dropped file, and expands ~.
std::string typed_path(const std::string& text);

// Lets go of the files past the limit, and reads those within it that are only in the folder.
void hold_newest_images(std::span<Message> messages, const std::filesystem::path& folder);
// Writes those that the folder lacks.
void save_images(std::span<const Message> messages, const std::filesystem::path& folder);

}  // namespace sluice::cli
