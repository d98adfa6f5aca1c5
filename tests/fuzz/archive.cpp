#include "fuzz/archive.h"

#include <charconv>
#include <cstring>
#include <fstream>

#include "base/encoding/checksum.h"
#include "base/encoding/json.h"
#include "formats/packed/manifest.h"
#include "formats/packed/packed.h"

namespace sluice::fuzz {
namespace {

constexpr uint64_t kLargestFile = 16 * kMiB;

// Otherwise no change to a manifest would get past its checksum.
std::string with_checksum(const std::string& manifest) {
  SortedJson document = parse_json<SortedJson>(manifest, kManifestFile);
  if (!document.is_object()) return manifest;
  document.erase("checksum");
  const std::string text = document.dump();
  document["checksum"] = fmt::format("{:016x}", checksum(std::as_bytes(std::span(text))));
  return document.dump();
}

// A header whose length is 0 ends with its line, so that a change to its JSON may make it longer or shorter.
std::string with_header_length(std::string file) {
  constexpr size_t kField = sizeof(uint64_t);
  if (!file.starts_with(std::string(kField, '\0'))) return file;
  const uint64_t length = std::min(file.find('\n'), file.size() - 1) + 1 - kField;
  std::memcpy(file.data(), &length, kField);
  return file;
}

}  // namespace

class Archive::PaddedFile final : public ByteSource {
 public:
  PaddedFile(std::string name, std::string start, uint64_t size)
      : name_(std::move(name)), start_(std::move(start)), size_(std::max<uint64_t>(size, start_.size())) {}

  std::string name() const override { return name_; }
  uint64_t size() const override { return size_; }
  const std::string& start() const { return start_; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (offset > size_ || out.size() > size_ - offset) fail("{} is truncated", name_);
    if (out.empty()) return;
    std::memset(out.data(), 0, out.size());
    if (offset < start_.size()) start_.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
  }

 private:
  std::string name_, start_;
  uint64_t size_;
};

Archive::Archive(std::string_view input) {
  for (size_t at = input.find(kMark); at != std::string_view::npos;) {
    const size_t start = at + kMark.size();
    at = input.find(kMark, start);
    add(input.substr(start, at - start));
  }
}

bool Archive::contains(const std::string& name) const {
  const auto inside = files_.lower_bound(name + "/");
  return files_.contains(name) || (inside != files_.end() && inside->first.starts_with(name + "/"));
}

std::vector<std::string> Archive::list(const std::string& folder) const {
  std::vector<std::string> names;
  for (const auto& [name, file] : files_) {
    if (std::filesystem::path(name).parent_path() == folder) names.push_back(name);
  }
  return names;
}

std::shared_ptr<const ByteSource> Archive::open(const std::string& name) const {
  if (!files_.contains(name)) fail("{} is missing", name);
  return files_.at(name);
}

void Archive::extract(const std::filesystem::path& folder) const {
  for (const auto& [name, file] : files_) {
    if (name.starts_with('/') || name.find("..") != std::string::npos) continue;
    std::error_code impossible_name;
    std::filesystem::create_directories((folder / name).parent_path(), impossible_name);
    std::ofstream(folder / name, std::ios::binary) << file->start();
  }
}

void Archive::add(std::string_view entry) {
  const size_t space = entry.find(' '), end = entry.find('\n');
  if (end == std::string_view::npos || space > end) return;
  const std::string name(entry.substr(0, space));
  std::string start(entry.substr(end + 1));
  if (name == kManifestFile) start = with_checksum(start);
  if (name.ends_with(".safetensors")) start = with_header_length(std::move(start));
  uint64_t size = 0;
  std::from_chars(&entry[space + 1], &entry[end], size);
  files_[name] = std::make_shared<PaddedFile>(name, std::move(start), std::min(size, kLargestFile));
}

}  // namespace sluice::fuzz
