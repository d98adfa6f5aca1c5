#pragma once

#include <filesystem>

#include "base/io/descriptor.h"

namespace sluice {

// Keeps other processes out until it is dropped, or until its process ends in any way.
class FileLock {
 public:
  // Creates the file if need be, and waits for its holder.
  explicit FileLock(const std::filesystem::path& path);

  static bool is_held(const std::filesystem::path& path);

 private:
  Descriptor file_;
};

}  // namespace sluice
