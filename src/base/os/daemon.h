#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace sluice {

// Starts this program again, in a session of its own, with `variables` such as "A=1" added to its environment. What it
// prints replaces the file `log`. Returns its process id.
int start_daemon(const std::vector<std::string>& arguments, const std::vector<std::string>& variables,
                 const std::filesystem::path& log);
bool has_daemon_ended(int process);
// For the daemon itself. A shell would otherwise wait for pipes that it had left open.
void close_inherited_descriptors();
void ask_to_end(int process);

// Writes to standard error, unless that is a pipe that nobody empties. A log must not stop a server.
void write_unless_full(std::string_view line);

}  // namespace sluice
