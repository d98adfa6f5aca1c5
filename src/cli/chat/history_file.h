#pragma once

// What the user typed in all chats, for the Up key. Both functions throw Error.

#include <string>
#include <vector>

namespace sluice::cli {

constexpr int kHistoryEntries = 1000;

// Oldest first.
std::vector<std::string> load_history();
void add_to_history(const std::string& entry);

}  // namespace sluice::cli
