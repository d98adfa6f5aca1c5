#include "base/timeline.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/io/descriptor.h"

namespace sluice {

ActivitySeconds ActivitySeconds::operator-(const ActivitySeconds& earlier) const {
  ActivitySeconds difference = *this;
  for (size_t i = 0; i < all.size(); ++i) difference.all[i] -= earlier.all[i];
  return difference;
}

Timeline::Span::Span(Timeline* timeline, Activity activity, const char* name, int layer) : timeline_(timeline) {
  if (!timeline) return;
  outer_ = timeline->current_;
  timeline->switch_to(activity);
  if (!timeline->file_) return;
  timeline->write(
      'B', fmt::format(R"(,"name":"{}")", name) + (layer < 0 ? "" : fmt::format(R"(,"args":{{"layer":{}}})", layer)));
}

Timeline::Span::~Span() {
  if (!timeline_) return;
  timeline_->switch_to(outer_);
  if (timeline_->file_) timeline_->write('E', "");
}

Timeline::Timeline(const std::optional<std::filesystem::path>& trace_file) {
  if (!trace_file) return;
  path_ = *trace_file;
  file_.reset(std::fopen(path_.c_str(), "we"));
  if (!file_) fail("cannot write the trace {}: {}", path_.string(), last_system_error());
  std::fputs(R"([{"ph":"M","pid":1,"tid":1,"name":"thread_name","args":{"name":"engine"}})", file_.get());
}

// Perfetto also opens a trace that lacks this end.
Timeline::~Timeline() {
  if (file_) std::fputs("]\n", file_.get());
}

void Timeline::begin_read(int tag, int layer, int expert, bool is_prefetch) {
  if (!file_) return;
  write('b', fmt::format(R"(,"cat":"disk","name":"read","id":{},"args":{{"layer":{},"expert":{},"prefetch":{}}})", tag,
                         layer, expert, is_prefetch));
}

void Timeline::end_read(int tag) {
  if (file_) write('e', fmt::format(R"(,"cat":"disk","name":"read","id":{})", tag));
}

void Timeline::note_routes(int layer, std::span<const int32_t> choices, int per_token,
                           std::span<const int32_t> near_misses) {
  if (!file_) return;
  write('i', fmt::format(R"(,"name":"routes","args":{{"layer":{},"per_token":{},"experts":"{}","near":"{}"}})", layer,
                         per_token, fmt::join(choices, " "), fmt::join(near_misses, " ")));
}

void Timeline::flush() {
  if (file_ && (std::fflush(file_.get()) != 0 || std::ferror(file_.get()))) {
    file_.reset();
    fail("cannot write the trace {}: {}", path_.string(), last_system_error());
  }
}

void Timeline::switch_to(std::optional<Activity> activity) {
  const double now = clock_.seconds();
  if (current_) seconds_.all[static_cast<size_t>(*current_)] += now - switched_at_;
  switched_at_ = now;
  current_ = activity;
}

void Timeline::write(char phase, std::string_view fields) {
  std::fprintf(file_.get(), ",\n{\"ph\":\"%c\",\"pid\":1,\"tid\":1,\"ts\":%.1f%.*s}", phase, 1e6 * clock_.seconds(),
               static_cast<int>(fields.size()), fields.data());
}

}  // namespace sluice
