#include <liburing.h>

#include <algorithm>

#include "base/error.h"
#include "base/io/read_ring.h"
#include "base/os/system.h"
#include "base/stopwatch.h"

namespace sluice {
namespace {

bool is_transient(int status) { return status == -EINTR || status == -EAGAIN; }

}  // namespace

std::unique_ptr<ReadRing> ReadRing::create(int depth) {
  if (environment("SLUICE_IO") == "pool") return nullptr;
  auto ring = std::make_unique<io_uring>();
  if (io_uring_queue_init(depth, ring.get(), 0) != 0) return nullptr;
  return std::unique_ptr<ReadRing>(new ReadRing(std::move(ring)));
}

ReadRing::ReadRing(std::unique_ptr<io_uring> ring) : ring_(std::move(ring)) {}

ReadRing::~ReadRing() {
  while (under_way_ > 0 && is_transient(io_uring_submit_and_wait(ring_.get(), under_way_))) {
  }
  io_uring_queue_exit(ring_.get());
}

void ReadRing::start(const FileRange& range, std::byte* out, int tag, bool is_bulk) {
  io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
  io_uring_prep_read(entry, range.file->descriptor(), out, range.bytes, range.offset);
  if (is_bulk) entry->flags |= IOSQE_ASYNC;
  entry->user_data = tag;
  ++under_way_;
}

void ReadRing::submit() {
  // If this is refused for now, the entries stay queued for wait().
  if (io_uring_sq_ready(ring_.get()) > 0) io_uring_submit(ring_.get());
}

void ReadRing::wait(double poll_seconds) {
  for (const Stopwatch waiting; io_uring_cq_ready(ring_.get()) == 0;) {
    if (waiting.seconds() < poll_seconds) continue;
    const int status = io_uring_submit_and_wait(ring_.get(), 1);
    if (status < 0 && !is_transient(status)) {
      fail("io_uring failed: {}; SLUICE_IO=pool reads without it", std::generic_category().message(-status));
    }
  }
}

std::optional<ReadRing::Completion> ReadRing::collect() {
  io_uring_cqe* entry = nullptr;
  if (io_uring_peek_cqe(ring_.get(), &entry) != 0) return std::nullopt;
  const Completion completion{static_cast<int>(entry->user_data), static_cast<size_t>(std::max(entry->res, 0))};
  io_uring_cqe_seen(ring_.get(), entry);
  --under_way_;
  return completion;
}

}  // namespace sluice
