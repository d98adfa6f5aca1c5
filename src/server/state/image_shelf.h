#pragma once

#include <map>
#include <span>

#include "api/image_parts.h"
#include "base/io/scratch_store.h"
#include "base/sizes.h"
#include "chat/conversation.h"
#include "server/http/request_memory.h"

namespace sluice::server {

// The images and documents of stored conversations, which would soon fill the memory. For any thread.
class ImageShelf {
 public:
  static constexpr size_t kMaxBytes = 256 * kMiB;

  // If the disk refuses, they are simply not kept. Images are of no use unless the model `can_see`.
  void keep(const api::ImageFiles& files, bool can_see = true);
  // Gives images that have only a key their file, from `own` or from the shelf. Of the latter it takes the newest,
  // up to `most_bytes`.
  void restore(std::span<Message> messages, api::ImageFiles own, size_t most_bytes, MemoryLease& memory);

 private:
  ScratchStore store_{kMaxBytes};
};

}  // namespace sluice::server
