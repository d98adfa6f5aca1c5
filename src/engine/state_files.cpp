#include "engine/state_files.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <random>

#include "base/checksum.h"
#include "base/file.h"
#include "base/region.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

constexpr uint32_t kFormatVersion = 1;
constexpr std::string_view kDraftSuffix = ".draft";
// No write takes this long, so an older draft has lost its process.
constexpr auto kDraftLifetime = std::chrono::minutes(10);
constexpr size_t kHexDigits = 2 * sizeof(StateKey);
constexpr size_t kPieceBytes = kMiB;

// Fills the first disk block, with zeros after it.
struct Header {
  std::array<char, 12> magic{'s', 'l', 'u', 'i', 'c', 'e', '-', 's', 't', 'a', 't', 'e'};
  uint32_t version = kFormatVersion;
  StateKey key;
  uint64_t content_bytes = 0;
  uint64_t checksum = 0;

  bool operator==(const Header&) const = default;
};

Header header_for(const StatePart& part, std::span<const std::byte> content) {
  return {.key = part.key, .content_bytes = content.size(), .checksum = checksum(content)};
}

std::optional<StatePart> parse_name(std::string_view name) {
  if (name.size() <= 2 * (kHexDigits + 1)) return std::nullopt;
  const std::optional<StateKey> key = StateKey::from_hex(name.substr(0, kHexDigits));
  const std::optional<StateKey> parent = StateKey::from_hex(name.substr(kHexDigits + 1, kHexDigits));
  int length = -1;
  std::from_chars(name.data() + 2 * (kHexDigits + 1), name.data() + name.size(), length);
  if (!key || !parent || length < 0) return std::nullopt;
  return StatePart{*key, *parent, length};
}

// Direct writes keep the page cache empty, and need aligned memory.
void write_blocks(const OutputFile& file, uint64_t offset, std::span<const std::byte> bytes, std::byte* aligned) {
  for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    const size_t count = std::min(kPieceBytes, bytes.size() - done);
    const size_t padded = round_up(count, kDiskBlock);
    std::memcpy(aligned, bytes.data() + done, count);
    std::memset(aligned + count, 0, padded - count);
    file.write(offset + done, {aligned, padded});
  }
}

}  // namespace

StateFiles::StateFiles(const fs::path& folder) : folder_(folder / fmt::format("v{}", kFormatVersion)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (!error) fs::permissions(folder, fs::perms::owner_all, error);
  if (!error) fs::permissions(folder_, fs::perms::owner_all, error);
  if (error) fail("cannot create {}: {}", folder_.string(), error.message());
}

uint64_t StateFiles::file_bytes(size_t content_bytes) { return kDiskBlock + round_up(content_bytes, kDiskBlock); }

std::vector<StateFiles::Listed> StateFiles::list() const {
  std::vector<Listed> files;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, gone)) {
    const fs::file_time_type last_use = entry.last_write_time(gone);
    const uint64_t bytes = gone ? 0 : entry.file_size(gone);
    if (gone) continue;
    if (entry.path().extension() == kDraftSuffix) {
      if (fs::file_time_type::clock::now() - last_use > kDraftLifetime) fs::remove(entry.path(), gone);
    } else if (const auto part = parse_name(entry.path().filename().string()); part && path_of(*part) == entry.path()) {
      files.push_back({*part, bytes, last_use});
    }
  }
  std::ranges::sort(files, {}, &Listed::last_use);
  return files;
}

// Without fsync: what a power cut damages fails its checksum and is computed again.
void StateFiles::write(const StatePart& part, std::span<const std::byte> content) const {
  const fs::path draft = folder_ / fmt::format("{}-{:08x}{}", part.key.hex(), std::random_device()(), kDraftSuffix);
  try {
    const OutputFile file(draft, file_bytes(content.size()));
    fs::permissions(draft, fs::perms::owner_read | fs::perms::owner_write);
    HostRegion buffer(kPieceBytes);
    buffer.resize(kPieceBytes);
    const Header header = header_for(part, content);
    write_blocks(file, 0, std::as_bytes(std::span(&header, 1)), buffer.data());
    write_blocks(file, kDiskBlock, content, buffer.data());
    fs::rename(draft, path_of(part));
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw Error(error.what());
  }
}

void StateFiles::read(const StatePart& part, std::span<std::byte> content) const {
  const InputFile file(path_of(part));
  Header header;
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  file.read(kDiskBlock, content);
  if (header != header_for(part, content)) fail("{} is damaged", file.name());
}

void StateFiles::touch(const StatePart& part) const {
  std::error_code gone;
  fs::last_write_time(path_of(part), fs::file_time_type::clock::now(), gone);
}

void StateFiles::remove(const StatePart& part) const {
  std::error_code gone;
  fs::remove(path_of(part), gone);
}

fs::path StateFiles::path_of(const StatePart& part) const {
  return folder_ /
         fmt::format("{}-{}-{}.{}", part.key.hex(), part.parent.hex(), part.length, part.length > 0 ? "state" : "page");
}

}  // namespace sluice
