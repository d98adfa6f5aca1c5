#pragma once

// Small files in which one run leaves the next what it has learned about a GPU. Any of them may be deleted.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace sluice {

// devices/ in SLUICE_HOME if that is set, and else sluice/ among the user's caches. Empty without a home.
std::filesystem::path device_notes_folder();

// Of a note on whatever `subject` describes. Empty if the folder is.
std::filesystem::path note_path(const std::filesystem::path& folder, std::string_view kind, std::string_view subject);

// Nothing if it is missing or damaged. A driver may crash on a damaged pipeline cache, so each note has a checksum.
std::optional<std::string> read_note(const std::filesystem::path& path);
// Fails if it cannot.
void write_note(const std::filesystem::path& path, std::string_view content);

}  // namespace sluice
