#include "base/os/linux_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/encoding/ascii.h"

namespace sluice::proc {
namespace fs = std::filesystem;
namespace {

// The kernel writes a space in a path as \040.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    int code = static_cast<unsigned char>(text[at]);
    if (text[at] == '\\' && at + 3 < text.size()) {
      std::from_chars(text.data() + at + 1, text.data() + at + 4, code, 8);
      at += 3;
    }
    plain += static_cast<char>(code);
  }
  return plain;
}

}  // namespace

std::string read_line(const fs::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return trimmed(line);
}

std::optional<size_t> read_number(const fs::path& path, int index) {
  std::ifstream file(path);
  long long number = -1;
  for (int i = 0; i <= index; ++i) file >> number;
  return file && number >= 0 ? std::optional<size_t>(number) : std::nullopt;
}

std::optional<size_t> read_field(const fs::path& path, std::string_view key, int column) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (word != key) continue;
    size_t number = 0;
    for (int i = 0; i < column; ++i) file >> number;
    if (file) return number;
  }
  return std::nullopt;
}

bool lists(std::string_view list, std::string_view item) {
  return fmt::format(",{},", list).find(fmt::format(",{},", item)) != std::string::npos;
}

std::vector<Mount> read_mounts(const fs::path& root) {
  constexpr int kFixedFields = 6;  // Optional ones follow, up to a dash.
  std::vector<Mount> mounts;
  std::ifstream file(root / "proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    const std::vector<std::string> fields{std::istream_iterator<std::string>(words), {}};
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < kFixedFields || fields.end() - dash < 3) continue;
    mounts.push_back(
        {fields[2], unescaped(fields[3]), unescaped(fields[4]), dash[1], unescaped(dash[2]), fields.back()});
  }
  return mounts;
}

std::optional<fs::path> path_within(const fs::path& path, const fs::path& folder) {
  const fs::path rest = path.lexically_relative(folder);
  if (rest.empty() || *rest.begin() == "..") return std::nullopt;
  return rest == "." ? fs::path() : rest;
}

}  // namespace sluice::proc
