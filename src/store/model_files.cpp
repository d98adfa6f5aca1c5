#include "store/model_files.h"

#include <algorithm>
#include <set>

namespace sluice {
namespace fs = std::filesystem;
namespace {

bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

const fs::path& path_of(const ModelLocation& location) { return dynamic_cast<const Folder&>(*location.files).path(); }

}  // namespace

std::vector<std::string> files_under(const fs::path& folder, int max_depth) {
  std::set<std::string> names;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, ignored), end;
       entry != end; entry.increment(ignored)) {
    const bool hidden = is_hidden(entry->path());
    if (hidden || entry.depth() == max_depth) entry.disable_recursion_pending();
    if (!hidden && entry->is_regular_file(ignored)) names.insert(entry->path().lexically_relative(folder));
  }
  return {names.begin(), names.end()};
}

std::vector<fs::path> folders_in(const fs::path& folder) {
  std::set<fs::path> folders;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!is_hidden(entry.path()) && entry.is_directory(ignored)) folders.insert(entry.path());
  }
  return {folders.begin(), folders.end()};
}

bool has_checkpoint(const FileSet& files, const std::vector<std::string>& names) {
  return files.contains("config.json") &&
         std::ranges::any_of(names, [](const std::string& name) { return name.ends_with(".safetensors"); });
}

std::vector<std::string> list_gguf_choices(const std::vector<std::string>& names) {
  std::vector<std::string> choices = gguf::list_models(names);
  for (std::string& drafter : gguf::list_drafters(names)) choices.push_back(std::move(drafter));
  return choices;
}

std::vector<std::string> files_of(const ModelLocation& location) {
  const auto& [files, entry, side_files] = location;
  if (entry.empty()) return files_under(path_of(location));
  std::vector<std::string> names;
  for (const std::string& file : {entry, side_files.tower_of(*files, entry), side_files.drafter_of(*files, entry)}) {
    if (file.empty() || std::ranges::count(names, file) > 0) continue;
    for (std::string& part : gguf::part_names(file)) names.push_back(std::move(part));
  }
  return names;
}

fs::path canonical_path(const ModelLocation& location) {
  std::error_code gone;
  const fs::path path = path_of(location);
  return fs::weakly_canonical(location.entry.empty() ? path : path / location.entry, gone);
}

uint64_t bytes_of(const ModelLocation& location) {
  uint64_t bytes = 0;
  for (const std::string& name : files_of(location)) {
    std::error_code missing;
    const uint64_t size = fs::file_size(path_of(location) / name, missing);
    bytes += missing ? 0 : size;
  }
  return bytes;
}

}  // namespace sluice
