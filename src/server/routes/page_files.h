#pragma once

#include <span>
#include <string_view>

namespace sluice::server {

struct PageFile {
  std::string_view name, bytes;
};

// The files of src/server/web and of its libraries. The build writes the definition with embed_files.cmake.
std::span<const PageFile> page_files();

}  // namespace sluice::server
