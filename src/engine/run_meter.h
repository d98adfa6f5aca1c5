#pragma once

#include "base/stopwatch.h"
#include "engine/engine.h"

namespace sluice {

struct RunStatistics {
  int prompt_tokens = 0;
  int generated_tokens = 0;
  int decode_steps = 0;  // Tokens that decode passes made, however many passes that took.
  DraftCounts drafts;
  double prefill_seconds = 0;
  double decode_seconds = 0;
  // Of the decode steps, or of the prompt if there were none. 1 when no expert had to be asked for.
  double expert_hit_rate = 1;
  uint64_t disk_bytes = 0;  // Of experts.
  uint64_t prefill_disk_bytes = 0;
  uint64_t experts_left_to_cpu = 0;  // By a GPU.
  ActivitySeconds prefill_activities, decode_activities;
};

// Times a prompt and the decode steps after it, from its construction on.
class RunMeter {
 public:
  explicit RunMeter(const Engine& engine)
      : engine_(engine), at_start_(engine.counts()), seconds_at_start_(engine.seconds()) {}

  void end_prefill(size_t prompt_tokens) {
    statistics_.prompt_tokens = static_cast<int>(prompt_tokens);
    statistics_.prefill_seconds = stopwatch_.seconds();
    after_prefill_ = engine_.counts();
    statistics_.prefill_disk_bytes = after_prefill_.disk_bytes - at_start_.disk_bytes;
    statistics_.prefill_activities = engine_.seconds() - seconds_at_start_;
  }

  RunStatistics finish(size_t generated_tokens, int decode_steps) {
    statistics_.generated_tokens = static_cast<int>(generated_tokens);
    statistics_.decode_steps = decode_steps;
    statistics_.decode_seconds = stopwatch_.seconds() - statistics_.prefill_seconds;
    statistics_.decode_activities = engine_.seconds() - seconds_at_start_ - statistics_.prefill_activities;
    const StoreCounts now = engine_.counts();
    const StoreCounts& before = decode_steps > 0 ? after_prefill_ : at_start_;
    const auto hits = static_cast<double>(now.hits - before.hits);
    const auto misses = static_cast<double>(now.misses - before.misses);
    if (misses > 0) statistics_.expert_hit_rate = hits / (hits + misses);
    statistics_.disk_bytes = now.disk_bytes - at_start_.disk_bytes;
    statistics_.experts_left_to_cpu = now.left_to_cpu - at_start_.left_to_cpu;
    return statistics_;
  }

 private:
  const Engine& engine_;
  Stopwatch stopwatch_;
  StoreCounts at_start_;
  ActivitySeconds seconds_at_start_;
  StoreCounts after_prefill_;
  RunStatistics statistics_;
};

}  // namespace sluice
