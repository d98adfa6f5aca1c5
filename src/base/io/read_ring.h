#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "base/io/file.h"

struct io_uring;

namespace sluice {

// Direct reads through io_uring. They need no thread of ours, so they take no core from the computation.
class ReadRing {
 public:
  struct Completion {
    int tag;
    size_t bytes;  // 0 if the read failed.
  };

  // Null where the system refuses io_uring, or SLUICE_IO=pool does.
  static std::unique_ptr<ReadRing> create(int depth);
  ReadRing(const ReadRing&) = delete;
  ReadRing& operator=(const ReadRing&) = delete;
  // Waits for the reads under way, since the kernel writes to their buffers.
  ~ReadRing();

  // At most `depth` reads may be under way. A bulk read is passed to the disk by a thread of the system's.
  void start(const FileRange& range, std::byte* out, int tag, bool is_bulk = false);
  int under_way() const { return under_way_; }
  // Hands the reads started since the last call to the system, all at once.
  void submit();
  // Until there is something to collect. It sleeps only after `poll_seconds`.
  void wait(double poll_seconds);
  std::optional<Completion> collect();

 private:
  explicit ReadRing(std::unique_ptr<io_uring> ring);

  std::unique_ptr<io_uring> ring_;
  int under_way_ = 0;
};

}  // namespace sluice
