#include "engine/schedule/task.h"

#include <algorithm>

namespace sluice {

void Task::attach(Sequence& sequence, std::span<const int32_t> held, PrefixCache& cache) {
  sequence_ = &sequence;
  cache.restore(sequence, held, reusable());
  if (provisional_ != sequence.length()) provisional_ = 0;
}

void Task::start(Sequence& sequence, std::span<const int32_t> held, PrefixCache& cache, bool is_follow_up) {
  const int parting = std::max(common_length(held, reusable()), cache.shared_length(reusable()));
  attach(sequence, held, cache);
  cached_ = sequence.length();
  for (const int point : job_->branch_points) {
    if (point <= 0 || point >= length()) continue;
    const bool is_shared = point <= job_->shared_length;
    const StateClaim claim{.request = is_shared ? kNoRequest : id_, .is_lasting = is_shared};
    if (point < cached()) cache.claim(tokens().first(point), claim);
    if (point == cached()) cache.store(sequence, tokens(), claim, id_);
    if (is_shared) shared_points_.push_back(point);
    branch_points_.push_back(point);
  }
  std::ranges::sort(branch_points_);
  // Where this prompt left an earlier one, the next may too; and the same prompt may come again.
  add_branch_point(parting, !is_follow_up);
  if (!job_->reads_hidden_state) add_branch_point(length() - 1, false);
  if (next_branch_points(length()).empty()) claim_progress(cache);
  job_->on_progress(cached(), cached());
}

void Task::add_branch_point(int length, bool is_shared) {
  const auto next = std::ranges::upper_bound(branch_points_, length);
  const int previous = std::max(sequence_->length(), next == branch_points_.begin() ? 0 : *std::prev(next));
  if (length - previous < kWorthwhileTokens || length >= this->length()) return;
  branch_points_.insert(next, length);
  if (is_shared) shared_points_.push_back(length);
}

void Task::claim_progress(PrefixCache& cache) const {
  cache.claim(tokens().first(cache.longest(reusable())), {.request = id_});
}

std::vector<int> Task::next_branch_points(int end) const {
  std::vector<int> points;
  for (const int point : branch_points_) {
    if (point > (points.empty() ? sequence_->length() : points.back()) && point <= end) points.push_back(point);
  }
  return points;
}

int Task::run_chunk(Engine& engine, PrefixCache& cache, ChunkSizer& sizer, bool others_are_waiting,
                    const std::function<bool()>& is_cancelled) {
  const Stopwatch stopwatch;
  const double waited_before = engine.seconds()[Activity::kDiskWait];
  const int start = sequence_->length();
  // Without a prefix cache, a short pass saves nothing of a cancelled prompt.
  const int most = cache.is_off() ? length() : sizer.rows(others_are_waiting, most_pass_seconds);
  int end = start + std::max(1, engine.next_chunk(*sequence_, remaining(), most));
  std::vector<int> lengths = next_branch_points(end);
  // A cancelled pass spoils the recurrent state, so each one that leaves work undone ends in a checkpoint.
  if (end < length() && (lengths.empty() || lengths.back() != end)) lengths.push_back(end);
  if (cache.is_off()) lengths.clear();
  if (!lengths.empty()) {
    if (const size_t fitting = cache.reserve(tokens().first(end), static_cast<int>(lengths.size()), id_);
        fitting < lengths.size()) {
      lengths.resize(fitting);
      end = lengths.back();
    }
  }
  std::vector<Snapshot> snapshots(lengths.size());
  std::vector<SavePoint> save_points;
  save_points.reserve(lengths.size());
  for (size_t i = 0; i < lengths.size(); ++i) save_points.push_back({lengths[i], &snapshots[i]});

  pass_end_ = end;
  pass_share_ = 0;
  const bool is_last = end == length();
  const bool reports = !has_answer();
  const int logit_rows = is_scoring() ? end - start : is_last ? 1 : 0;
  BatchEntry entry{sequence_, tokens().subspan(start, end - start), logit_rows, save_points, job_->pictures};
  if (!others_are_waiting) entry.upcoming = tokens().subspan(end);
  const bool finished =
      engine.step({.entries = {&entry, 1},
                   .on_logits = [&](const BatchEntry&, int position,
                                    std::span<const float> logits) { take_prompt_logits(position, logits); },
                   .is_cancelled = is_cancelled,
                   .on_progress =
                       [&](double share) {
                         pass_share_ = share;
                         if (reports) job_->on_progress(cached(), start + static_cast<int>(share * (end - start)));
                       },
                   .gives_hidden_states = job_->reads_hidden_state});
  if (!finished) return 0;
  sizer.record(end - start, stopwatch.seconds(), engine.seconds()[Activity::kDiskWait] - waited_before);
  if (lengths.empty()) return end - start;
  cache.store(*sequence_, tokens(), std::move(snapshots), id_, shared_points_);
  if (provisional_ > 0) cache.remove_unless_lasting(tokens().first(provisional_));
  provisional_ = std::ranges::binary_search(branch_points_, lengths.back()) ? 0 : lengths.back();
  return end - start;
}

void Task::take_prompt_logits(int position, std::span<const float> logits) {
  if (position == length() - 1) return take_logits(logits);
  // A task that has left its sequence may go on from an earlier state.
  if (position == scored_) job_->on_prompt_logits(scored_++, logits);
}

void Task::take_logits(std::span<const float> logits) {
  try {
    if (const std::optional<int32_t> token = job_->on_logits(logits)) {
      tokens_.push_back(*token);
    } else {
      outcome = Job::Outcome::kCompleted;
    }
  } catch (...) {
    fail(std::current_exception());
  }
}

void Task::fail(std::exception_ptr cause) {
  outcome = Job::Outcome::kFailed;
  error = std::move(cause);
}

}  // namespace sluice
