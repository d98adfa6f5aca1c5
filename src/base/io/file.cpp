#include "base/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/os/os.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

std::atomic<uint64_t> all_bytes_read = 0;

[[noreturn]] void fail_to_write(const fs::path& path) {
  const bool is_full = errno == ENOSPC || errno == EDQUOT;
  const std::string message = fmt::format("cannot write {}: {}", path.string(), last_system_error());
  if (is_full) throw Interruption(message + "; the disk is full");
  throw Error(message);
}

std::byte* bounce_buffer() {
  thread_local std::vector<std::byte> storage(InputFile::kBounceBytes + kDiskBlock);
  const auto address = reinterpret_cast<uintptr_t>(storage.data());
  return storage.data() + (round_up(address, kDiskBlock) - address);
}

// Some file systems accept the flag and refuse the read.
bool enable_direct_access(int file) {
  if (os().set_direct(file, true) && pread(file, bounce_buffer(), kDiskBlock, 0) >= 0) return true;
  os().set_direct(file, false);
  os().expect_random_reads(file);
  return false;
}

}  // namespace

InputFile::InputFile(fs::path path) : path_(std::move(path)), file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status {};
  if (!file_ || fstat(file_.get(), &status) != 0) fail("cannot open {}: {}", path_.string(), last_system_error());
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file", path_.string());
  size_ = status.st_size;
  direct_ = enable_direct_access(file_.get());
}

void InputFile::read(uint64_t offset, std::span<std::byte> out) const {
  if (!direct_) {
    read_at_least(offset, out, out.size());
    os().drop_cached(file_.get(), offset / kDiskBlock * kDiskBlock, out.size() + 2 * kDiskBlock);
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
  all_bytes_read += needed;
}

uint64_t InputFile::bytes_read() { return all_bytes_read; }

OutputFile::OutputFile(fs::path path, uint64_t size, Space space)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)) {
  if (!file_) fail_to_write(path_);
  if (ftruncate(file_.get(), size) != 0) fail_to_write(path_);
  if (space == Space::kReserved && size > 0 && !os().reserve(file_.get(), size)) fail_to_write(path_);
  enable_direct_access(file_.get());
}

void OutputFile::write(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(file_.get(), bytes.data() + done, bytes.size() - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_);
    done += count;
  }
  // For writes that are not direct. The whole file, since the pages of earlier writes were still dirty then.
  os().drop_cached(file_.get(), 0, 0);
}

void OutputFile::finish() const {
  if (!os().sync(file_.get())) fail_to_write(path_);
  os().drop_cached(file_.get(), 0, 0);
}

void write_all(const Descriptor& file, std::span<const std::byte> bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path);
    bytes = bytes.subspan(count);
  }
}

void replace_file(const fs::path& path, std::string_view text) {
  const fs::path draft = PendingFolder::hidden_path(path);
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
  if (!file) fail_to_write(path);
  try {
    write_all(file, std::as_bytes(std::span(text)), path);
    if (!os().sync(file.get()) || rename(draft.c_str(), path.c_str()) != 0) fail_to_write(path);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

void sync_file(const Descriptor& file, const fs::path& path) {
  if (!os().sync(file.get()))
    throw Interruption(fmt::format("cannot write {}: {}", path.string(), last_system_error()));
}

void write_new_file(const fs::path& path, std::string_view text) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) fail_to_write(path);
  write_all(file, std::as_bytes(std::span(text)), path);
  sync_file(file, path);
}

uint64_t allocated_bytes(const fs::path& folder) {
  constexpr uint64_t kStatBlock = 512;
  uint64_t bytes = 0;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    if (entry.is_directory(missing) && !entry.is_symlink(missing)) bytes += allocated_bytes(entry.path());
    if (struct stat status{}; stat(entry.path().c_str(), &status) == 0) bytes += status.st_blocks * kStatBlock;
  }
  return bytes;
}

PendingFolder::PendingFolder(const fs::path& target, Existing existing)
    : target_(fs::weakly_canonical(fs::absolute(target))), existing_(existing) {
  if (!target_.has_filename()) target_ = target_.parent_path();
  if (existing == Existing::kRefuse && fs::exists(target_) && !(fs::is_directory(target_) && fs::is_empty(target_))) {
    fail("{} already exists; remove it or choose another name", target.string());
  }
  path_ = hidden_path(target_);
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) fail("cannot create {}: {}", target.string(), error.message());
  lock_ = Descriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!lock_) fail("cannot open {}: {}", path_.string(), last_system_error());
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("another process is writing {}", target.string());
  }
}

PendingFolder::~PendingFolder() {
  std::error_code ignored;
  if (!kept_) fs::remove_all(path_, ignored);
}

fs::path PendingFolder::hidden_path(const fs::path& target) {
  return target.parent_path() / fmt::format(".{}{}", target.filename().string(), kSuffix);
}

void PendingFolder::clear() {
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) fs::remove_all(entry);
}

void PendingFolder::publish() {
  const auto check = [&](int result) {
    if (result != 0) fail("cannot create {}: {}", target_.string(), last_system_error());
  };
  check(fsync(lock_.get()));
  const bool replaces = existing_ == Existing::kReplace && fs::exists(target_);
  // After the exchange it is the old folder that the destructor removes. Some file systems cannot exchange.
  if (replaces && os().exchange(path_, target_)) return;
  const fs::path old = target_.parent_path() / fmt::format(".{}.sluice-old", target_.filename().string());
  std::error_code ignored;
  if (replaces) {
    fs::remove_all(old, ignored);
    check(rename(target_.c_str(), old.c_str()));
  }
  if (rename(path_.c_str(), target_.c_str()) != 0) {
    const std::string cause = last_system_error();
    if (replaces) fs::rename(old, target_, ignored);
    fail("cannot create {}: {}", target_.string(), cause);
  }
  fs::remove_all(old, ignored);
  kept_ = true;
}

}  // namespace sluice
