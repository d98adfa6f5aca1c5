#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/descriptor.h"
#include "base/file_set.h"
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

// A new file, written from start to end, which keeps only its last few megabytes in the page cache.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void append(std::span<const std::byte> bytes);
  void pad_to_block();
  // Returns once everything is on the disk.
  void finish();
  uint64_t size() const { return size_; }

 private:
  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
  uint64_t flushed_ = 0;
};

// A folder that is filled under another name and appears whole or not at all.
class PendingFolder {
 public:
  // Fails if `target` holds anything, or if another process is writing it.
  explicit PendingFolder(const std::filesystem::path& target);
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  ~PendingFolder();

  const std::filesystem::path& path() const { return path_; }
  void publish();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
  Descriptor lock_;
  bool published_ = false;
};

}  // namespace sluice
