#pragma once

#include <string>

namespace sluice::cli {

// The saved chats, newest first, as a table or as a line of JSON. Warns of files that it cannot read.
std::string list_chats(bool as_json);

}  // namespace sluice::cli
