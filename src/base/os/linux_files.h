#pragma once

// Reads the small files of /proc and /sys. `root` stands for "/", so that tests can lay out their own.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::proc {

// Trimmed. Empty for a missing file.
std::string read_line(const std::filesystem::path& path);
// Nothing for a missing file, or for "max" and "-1", which both mean no limit.
std::optional<size_t> read_number(const std::filesystem::path& path, int index = 0);
// The number in this column of the line that starts with the word `key`.
std::optional<size_t> read_field(const std::filesystem::path& path, std::string_view key, int column = 1);

// In a list with commas.
bool lists(std::string_view list, std::string_view item);

struct Mount {
  std::string device;          // As in 259:1.
  std::filesystem::path from;  // The folder of the file system that appears at `point`.
  std::filesystem::path point;
  std::string type, source, options;
};

// A later one hides an earlier one at the same point.
std::vector<Mount> read_mounts(const std::filesystem::path& root);

// Nothing unless `path` is `folder` or lies in it.
std::optional<std::filesystem::path> path_within(const std::filesystem::path& path,
                                                 const std::filesystem::path& folder);

}  // namespace sluice::proc
