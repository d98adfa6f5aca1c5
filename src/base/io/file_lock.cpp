#include "base/io/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/error.h"

namespace sluice {

FileLock::FileLock(const std::filesystem::path& path) : file_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  while (!file_ || flock(file_.get(), LOCK_EX) != 0) {
    if (!file_ || errno != EINTR) fail("cannot lock {}: {}", path.string(), last_system_error());
  }
}

// With a shared lock, so that two who look at once do not take each other for the holder.
bool FileLock::is_held(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace sluice
