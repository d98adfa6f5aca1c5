#include "terminal/progress.h"

#include <memory>
#include <optional>

#include "base/durations.h"
#include "base/io/file.h"
#include "base/os/system.h"
#include "base/stopwatch.h"

namespace sluice {
namespace {

class ProgressLine {
 public:
  explicit ProgressLine(std::string activity) : activity_(std::move(activity)) {}

  void update(uint64_t done, uint64_t total) {
    if (was_interrupted()) throw Interruption(activity_ + " was interrupted");
    if (!done_at_start_) {
      done_at_start_ = done;
      stopwatch_ = {};
    }
    const double seconds = stopwatch_.seconds();
    if (done == total || seconds < next_seconds_) return;
    next_seconds_ = seconds + (in_place_ ? 0.25 : 10);
    std::string text =
        fmt::format("{} {:3}%, {} of {}", activity_, 100 * done / total, describe_size(done), describe_size(total));
    if (const double rate = (done - *done_at_start_) / seconds; rate >= 1) {
      text += fmt::format(", {}/s, {} left", describe_size(rate), describe_duration((total - done) / rate));
    }
    // The cursor goes back to the start, so that whatever is printed next overwrites a cleared line.
    fmt::print(stderr, "{}{}", text, in_place_ ? "\033[K\r" : "\n");
    is_showing_ = in_place_;
  }

  void erase() {
    if (std::exchange(is_showing_, false)) std::fputs("\033[K", stderr);
  }

  ~ProgressLine() { erase(); }

 private:
  std::string activity_;
  bool in_place_ = standard_error_is_terminal();
  bool is_showing_ = false;
  Stopwatch stopwatch_;
  std::optional<uint64_t> done_at_start_;
  double next_seconds_ = in_place_ ? 0 : 1;
};

}  // namespace

std::function<void(uint64_t, uint64_t)> show_progress(const std::string& activity) {
  return [line = std::make_shared<ProgressLine>(activity)](uint64_t done, uint64_t total) {
    line->update(done, total);
    if (done == total) line->erase();
  };
}

}  // namespace sluice
