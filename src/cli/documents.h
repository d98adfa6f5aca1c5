#pragma once

// The files of --file and /file.

#include <span>
#include <string>

#include "chat/conversation.h"
#include "cli/command.h"

namespace sluice::cli {

void add_files(Command& command, std::vector<std::string>& files, const std::string& help);

// Fails, naming the file, if it cannot be read. A PDF is parsed here, once, and the result holds its pages in its
// place.
AttachedImage attach_document(const std::string& path);

// Their texts and scans, for a command that builds its own prompt.
Message read_documents(std::span<const std::string> paths, bool can_see);

}  // namespace sluice::cli
