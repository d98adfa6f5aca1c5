#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "base/file_set.h"
#include "hub/listing.h"

struct evp_md_ctx_st;

namespace sluice {

using SharedBytes = std::shared_ptr<const std::string>;

// Compares a file with the hub's hash as its pieces pass, in any order and from any thread. The hash needs them
// in order, so early pieces wait in memory; when they no longer fit, the file goes unchecked.
class FileHash {
 public:
  // `spare_bytes` is the memory for waiting pieces, which all files share. `subject` names the file in errors.
  FileHash(const HubFile& file, std::string subject, std::atomic<int64_t>& spare_bytes);

  // Throws if this piece completes the file and the hash differs.
  void add(uint64_t offset, const SharedBytes& piece);
  void add_whole(const ByteSource& file);

  bool matched() const;
  // What has yet to pass; nothing once the check is done or given up.
  std::vector<Extent> gaps() const;

 private:
  void digest(std::string_view bytes);
  void compare();
  void stop();

  const HubFile& file_;
  std::string subject_;
  std::atomic<int64_t>& spare_bytes_;
  mutable std::mutex mutex_;
  std::shared_ptr<evp_md_ctx_st> context_;  // Null once the check has ended.
  uint64_t hashed_bytes_ = 0;
  std::multimap<uint64_t, SharedBytes> waiting_;
  bool matched_ = false;
};

}  // namespace sluice
