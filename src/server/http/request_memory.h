#pragma once

// --memory is a ceiling on the whole process, so requests in flight share a fixed amount. Each step takes what it
// could need at worst before it allocates.

#include <condition_variable>
#include <cstddef>
#include <mutex>

namespace sluice::server {

// Bytes of memory for each of these. bench/request_memory.py checks them against the process's peak.
constexpr size_t kCostPerBodyByte = 4;       // The body, the parser's two buffers and the parsed text.
constexpr size_t kCostPerJsonValue = 256;    // Its node, its key, and what an adapter makes of it.
constexpr size_t kCostPerPromptByte = 32;    // While a prompt is rendered and tokenized.
constexpr size_t kCostPerPromptPart = 1024;  // The same for a message, a call or a value in a schema.
constexpr size_t kCostPerQueuedToken = 16;   // Its copies in a job, a task and the sampler.

class RequestMemory {
 public:
  explicit RequestMemory(size_t limit_bytes) : limit_(limit_bytes) {}

  size_t limit_bytes() const { return limit_; }
  size_t used_bytes() const;

 private:
  friend class MemoryLease;

  const size_t limit_;
  mutable std::mutex mutex_;
  std::condition_variable freed_;
  size_t used_ = 0;
};

// One request's share, which it returns when it ends.
class MemoryLease {
 public:
  explicit MemoryLease(RequestMemory& pool) : pool_(pool) {}
  MemoryLease(const MemoryLease&) = delete;
  MemoryLease& operator=(const MemoryLease&) = delete;
  ~MemoryLease() { shrink(bytes_); }

  // Throws HttpError: 413 if the share could never be that large, and 503 if others keep the memory for seconds.
  void grow(size_t bytes);
  // For memory that has been freed.
  void shrink(size_t bytes);

 private:
  RequestMemory& pool_;
  size_t bytes_ = 0;
};

}  // namespace sluice::server
