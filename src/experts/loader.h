#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "formats/layout/model_source.h"

namespace sluice {

// Reads experts in the background. Its destructor waits for the reads under way.
class ExpertLoader {
 public:
  static constexpr int kMaxReads = 256;
  static constexpr int kPoolThreads = 4;

  static constexpr int kMostReadsInPieces = 8;

  enum class Pace : uint8_t {
    kAtOnce,
    kInPieces,  // A yielding read can then follow it closely.
    kYielding,  // In pieces, of which each waits until the disk has little else to do and submit() or wait() is called.
  };

  struct Read {
    int layer;
    int expert;
    std::byte* out;
    int slot;
    Pace pace = Pace::kAtOnce;
  };

  struct Outcome {
    int slot;
    std::exception_ptr error;
    bool is_unfinished = false;  // The slot holds the file's bytes, which finish() has yet to check and arrange.
  };

  virtual ~ExpertLoader() = default;
  // Otherwise every read goes at once.
  virtual bool has_paces() const { return false; }
  // At most kMaxReads may be under way, and kMostReadsInPieces of them in pieces. A read may be held back until
  // submit() or wait().
  virtual void start(const Read& read) = 0;
  virtual void submit() {}
  // A yielding read stops yielding.
  virtual void hurry(int /*slot*/) {}
  // Drops the pieces of a yielding read that have not started, and returns their bytes. If there were any, the read
  // ends with an error.
  virtual size_t give_up(int /*slot*/) { return 0; }
  // Until a read has got further. There may still be nothing to collect.
  virtual void wait() = 0;
  virtual std::optional<Outcome> collect() = 0;
  // Returns each one's error, if any.
  virtual std::vector<std::exception_ptr> finish(std::span<const Read> reads) {
    return std::vector<std::exception_ptr>(reads.size());
  }
};

struct LoaderSettings {
  ThreadPool& helpers;            // They share the work before and after io_uring's reads.
  bool helpers_are_idle = false;  // As beside a GPU. Otherwise they stay awake through a short wait.
  bool allows_ring = true;
  // If not 0, the slots cannot take direct reads. Each of the pool's threads then reads into a buffer of this size, and
  // copies the finished expert.
  size_t bounce_bytes = 0;

  // Whether the system's own work for a read competes with the computation. Spinning then delays the read, and a wrong
  // read slows the products.
  bool has_few_cores() const { return helpers.threads() < (helpers_are_idle ? 2 : 4); }
};

// io_uring where the source can plan its reads and the system allows it. Otherwise a pool of threads
// that ask the source.
std::unique_ptr<ExpertLoader> make_expert_loader(const ModelSource& source, const LoaderSettings& settings);

}  // namespace sluice
