#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "base/stopwatch.h"

namespace sluice {

enum class Activity : uint8_t {
  kDense,
  kExperts,
  kDiskWait,
  kReadHandling,  // Choosing, starting and checking reads.
};

struct ActivitySeconds {
  std::array<double, 4> all{};

  double operator[](Activity activity) const { return all[static_cast<size_t>(activity)]; }
  ActivitySeconds operator-(const ActivitySeconds& earlier) const;
};

// Where one thread's time goes. Given a file, it also writes each event there, in the JSON that Perfetto opens.
class Timeline {
 public:
  // Time inside a nested span counts for that one alone. `timeline` may be null.
  class Span {
   public:
    Span(Timeline* timeline, Activity activity, const char* name, int layer = -1);
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span();

   private:
    Timeline* timeline_;
    std::optional<Activity> outer_;
  };

  explicit Timeline(const std::optional<std::filesystem::path>& trace_file);
  ~Timeline();

  const ActivitySeconds& seconds() const { return seconds_; }

  // No two reads under way share a `tag`.
  void begin_read(int tag, int layer, int expert, bool is_prefetch);
  void end_read(int tag);
  // `choices` holds `per_token` experts for each token, best first. `near_misses` are the ranks after a lone token's.
  void note_routes(int layer, std::span<const int32_t> choices, int per_token,
                   std::span<const int32_t> near_misses = {});
  // Fails if the trace could not be written.
  void flush();

 private:
  void switch_to(std::optional<Activity> activity);
  void write(char phase, std::string_view fields);

  Stopwatch clock_;
  double switched_at_ = 0;
  std::optional<Activity> current_;
  ActivitySeconds seconds_;
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace sluice
