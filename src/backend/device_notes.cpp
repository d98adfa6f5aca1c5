#include "backend/device_notes.h"

#include <fstream>
#include <iterator>

#include "base/encoding/checksum.h"
#include "base/io/file.h"
#include "base/os/system.h"

namespace sluice {
namespace {

std::string checksum_text(std::string_view text) {
  return fmt::format("{:016x}", checksum(std::as_bytes(std::span(text))));
}

}  // namespace

std::filesystem::path device_notes_folder() {
  for (const auto& [variable, below] :
       {std::pair{"SLUICE_HOME", "devices"}, {"XDG_CACHE_HOME", "sluice"}, {"HOME", ".cache/sluice"}}) {
    if (const std::filesystem::path folder = environment(variable); !folder.empty()) return folder / below;
  }
  return {};
}

std::filesystem::path note_path(const std::filesystem::path& folder, std::string_view kind, std::string_view subject) {
  return folder.empty() ? folder : folder / fmt::format("{}-{}", kind, checksum_text(subject));
}

std::optional<std::string> read_note(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string sum;
  if (!std::getline(file, sum)) return std::nullopt;
  std::string content(std::istreambuf_iterator<char>(file), {});
  if (sum != checksum_text(content)) return std::nullopt;
  return content;
}

void write_note(const std::filesystem::path& path, std::string_view content) {
  if (path.empty()) fail("there is no place for it, as HOME is not set");
  std::error_code failure;  // Writing the file then names the cause.
  std::filesystem::create_directories(path.parent_path(), failure);
  replace_file(path, fmt::format("{}\n{}", checksum_text(content), content));
}

}  // namespace sluice
