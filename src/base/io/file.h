#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/io/descriptor.h"
#include "base/io/file_set.h"
#include "base/sizes.h"

namespace sluice {

// What direct reads ask of offsets, lengths and addresses.
constexpr size_t kDiskBlock = 4096;

// A file whose reads leave nothing in the page cache. Any thread may read.
class InputFile final : public ByteSource {
 public:
  // Each thread that makes unaligned reads keeps a buffer of this size.
  static constexpr size_t kBounceBytes = kMiB;

  explicit InputFile(std::filesystem::path path);

  std::string name() const override { return path_.string(); }
  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> out) const override;

  // From all such files, since the process began.
  static uint64_t bytes_read();

  // False where the file system refuses direct reads.
  bool is_direct() const { return direct_; }
  int descriptor() const { return file_.get(); }

 private:
  void read_at_least(uint64_t offset, std::span<std::byte> out, size_t needed) const;

  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
  bool direct_ = false;
};

struct FileRange {
  const InputFile* file = nullptr;
  uint64_t offset = 0;
  size_t bytes = 0;
};

// A file of a known size whose writes leave nothing in the page cache. Any thread may write.
class OutputFile {
 public:
  enum class Space : bool { kReserved, kTakenAsWritten };

  // Keeps what the file already holds.
  OutputFile(std::filesystem::path path, uint64_t size, Space space = Space::kReserved);

  // Offset, length and address are multiples of kDiskBlock.
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  // Returns once everything is on the disk.
  void finish() const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

// Writes at the descriptor's position; `path` is for errors.
void write_all(const Descriptor& file, std::span<const std::byte> bytes, const std::filesystem::path& path);

// Returns once all that was written is on the disk.
void sync_file(const Descriptor& file, const std::filesystem::path& path);

// Afterwards the file holds `text` or, on failure, what it held before.
void replace_file(const std::filesystem::path& path, std::string_view text);

// Fails if there is one already.
void write_new_file(const std::filesystem::path& path, std::string_view text);

// What the files directly inside take on the disk.
uint64_t allocated_bytes(const std::filesystem::path& folder);

// A failure that casts no doubt on the work done so far, such as Ctrl-C or a lost connection.
class Interruption : public Error {
 public:
  using Error::Error;
};

// A folder that is filled under a hidden name and appears whole or not at all. It starts with whatever an
// earlier one left there, by keep() or by being killed.
class PendingFolder {
 public:
  enum class Existing : uint8_t { kRefuse, kReplace };

  // Fails if another process is writing `target`.
  explicit PendingFolder(const std::filesystem::path& target, Existing existing = Existing::kRefuse);
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  ~PendingFolder();

  static constexpr std::string_view kSuffix = ".sluice-partial";
  static std::filesystem::path hidden_path(const std::filesystem::path& target);

  const std::filesystem::path& path() const { return path_; }
  void clear();
  // Leaves the hidden folder in place for a later run.
  void keep() { kept_ = true; }
  void publish();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
  Existing existing_;
  Descriptor lock_;
  bool kept_ = false;
};

}  // namespace sluice
