#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/error.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

constexpr size_t kFlushBytes = 16 * kMiB;

std::byte* bounce_buffer() {
  thread_local std::vector<std::byte> storage(InputFile::kBounceBytes + kDiskBlock);
  const auto address = reinterpret_cast<uintptr_t>(storage.data());
  return storage.data() + (round_up(address, kDiskBlock) - address);
}

// Some file systems accept the flag and refuse the read.
bool enable_direct_reads(int file) {
  if (fcntl(file, F_SETFL, O_DIRECT) == 0 && pread(file, bounce_buffer(), kDiskBlock, 0) >= 0) return true;
  fcntl(file, F_SETFL, 0);
  posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
  return false;
}

}  // namespace

InputFile::InputFile(fs::path path) : path_(std::move(path)), file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status {};
  if (!file_ || fstat(file_.get(), &status) != 0) fail("cannot open {}: {}", path_.string(), last_system_error());
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file", path_.string());
  size_ = status.st_size;
  direct_ = enable_direct_reads(file_.get());
}

void InputFile::read(uint64_t offset, std::span<std::byte> out) const {
  if (!direct_) {
    read_at_least(offset, out, out.size());
    posix_fadvise(file_.get(), offset / kDiskBlock * kDiskBlock, out.size() + 2 * kDiskBlock, POSIX_FADV_DONTNEED);
    return;
  }
  if ((offset | out.size() | reinterpret_cast<uintptr_t>(out.data())) % kDiskBlock == 0) {
    return read_at_least(offset, out, out.size());
  }
  std::byte* bounce = bounce_buffer();
  while (!out.empty()) {
    const size_t skipped = offset % kDiskBlock;
    const size_t bytes = std::min(out.size(), kBounceBytes - skipped);
    read_at_least(offset - skipped, {bounce, round_up(skipped + bytes, kDiskBlock)}, skipped + bytes);
    std::memcpy(out.data(), bounce + skipped, bytes);
    offset += bytes;
    out = out.subspan(bytes);
  }
}

void InputFile::read_at_least(uint64_t offset, std::span<std::byte> out, size_t needed) const {
  for (size_t done = 0; done < needed;) {
    const ssize_t count = pread(file_.get(), out.data() + done, out.size() - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read {} at byte {}: {}", path_.string(), offset + done, last_system_error());
    if (count == 0) fail("{} is truncated: it ends before byte {}", path_.string(), offset + needed);
    done += count;
  }
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_) fail("cannot create {}: {}", path_.string(), last_system_error());
}

void OutputFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot write {}: {}", path_.string(), last_system_error());
    size_ += count;
    bytes = bytes.subspan(count);
  }
  // The advice starts writing dirty pages and drops clean ones, so it also covers the stretches before.
  if (size_ - flushed_ >= kFlushBytes) {
    posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED);
    flushed_ = size_;
  }
}

void OutputFile::pad_to_block() {
  static constexpr std::array<std::byte, kDiskBlock> kZeros{};
  append(std::span(kZeros).first(round_up(size_, kDiskBlock) - size_));
}

void OutputFile::finish() {
  if (fsync(file_.get()) != 0) fail("cannot write {}: {}", path_.string(), last_system_error());
  posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED);
}

PendingFolder::PendingFolder(const fs::path& target) : target_(fs::weakly_canonical(fs::absolute(target))) {
  if (!target_.has_filename()) target_ = target_.parent_path();
  if (fs::exists(target_) && !(fs::is_directory(target_) && fs::is_empty(target_))) {
    fail("{} already exists; remove it or choose another name", target.string());
  }
  path_ = target_.parent_path() / ("." + target_.filename().string() + ".sluice-partial");
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) fail("cannot create {}: {}", target.string(), error.message());
  lock_ = Descriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!lock_) fail("cannot open {}: {}", path_.string(), last_system_error());
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("another process is writing {}", target.string());
  }
  for (const fs::directory_entry& left_by_a_killed_run : fs::directory_iterator(path_)) {
    fs::remove_all(left_by_a_killed_run);
  }
}

PendingFolder::~PendingFolder() {
  std::error_code ignored;
  if (!published_) fs::remove_all(path_, ignored);
}

void PendingFolder::publish() {
  if (fsync(lock_.get()) != 0 || rename(path_.c_str(), target_.c_str()) != 0) {
    fail("cannot create {}: {}", target_.string(), last_system_error());
  }
  published_ = true;
}

}  // namespace sluice
