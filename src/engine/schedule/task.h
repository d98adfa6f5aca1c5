#pragma once

#include <cmath>
#include <memory>

#include "base/stopwatch.h"
#include "engine/reuse/prefix_cache.h"
#include "engine/schedule/chunk_sizer.h"
#include "engine/schedule/job.h"

namespace sluice {

// A job and how far it has come. It can leave its sequence at any pass's end and go on in another.
class Task {
 public:
  // Computing this many tokens again costs about as much as saving and loading a state.
  static constexpr int kWorthwhileTokens = 16;

  Task(std::shared_ptr<Job> job, RequestId id) : job_(std::move(job)), id_(id), tokens_(job_->prompt) {}

  Job& job() const { return *job_; }
  RequestId id() const { return id_; }
  // The prompt and the tokens chosen since. The last has yet to pass through the model.
  std::span<const int32_t> tokens() const { return tokens_; }
  // Those for which a saved state may stand in.
  std::span<const int32_t> reusable() const { return tokens().first(is_scoring() ? scored_ : length() - 1); }
  int length() const { return static_cast<int>(tokens_.size()); }
  // Those that its sequence holds, and how many it lacks.
  std::span<const int32_t> processed() const { return tokens().first(sequence_->length()); }
  int remaining() const { return length() - sequence_->length(); }
  Sequence& sequence() const { return *sequence_; }
  bool has_started() const { return cached_.has_value(); }
  int cached() const { return cached_.value_or(0); }
  bool has_answer() const { return tokens_.size() > job_->prompt.size(); }
  bool is_decoding() const { return has_answer() && sequence_->length() + 1 == length(); }
  bool is_over() const { return outcome.has_value(); }

  // Takes `sequence`, which holds `held`, and moves it to the best checkpoint.
  void attach(Sequence& sequence, std::span<const int32_t> held, PrefixCache& cache);
  // The first attach(), which also plans the checkpoints. `is_follow_up` says that it goes on with a conversation.
  void start(Sequence& sequence, std::span<const int32_t> held, PrefixCache& cache, bool is_follow_up);
  // Asks for a checkpoint where another prompt parts from this one. `is_shared` if that is another conversation's.
  void add_branch_point(int length, bool is_shared);
  // After a cancellation, keeps the checkpoint that a retry would resume from.
  void claim_progress(PrefixCache& cache) const;

  // One pass over the prompt. Returns how many rows it took; 0 if it was cancelled.
  int run_chunk(Engine& engine, PrefixCache& cache, ChunkSizer& sizer, bool others_are_waiting,
                const std::function<bool()>& is_cancelled);
  // Of the pass that is running.
  int pass_end() const { return pass_end_; }
  double pass_share() const { return pass_share_; }
  // What the job throws ends this task alone.
  void take_logits(std::span<const float> logits);
  void fail(std::exception_ptr cause);

  std::optional<Job::Outcome> outcome;
  std::exception_ptr error;
  int passed_over = 0;  // Passes that other prompts have had since its own last one.
  double most_pass_seconds = INFINITY;
  Stopwatch since_last_token;  // Or since it was submitted.

 private:
  bool is_scoring() const { return job_->scores_prompt && !has_answer(); }
  void take_prompt_logits(int position, std::span<const float> logits);
  std::vector<int> next_branch_points(int end) const;

  std::shared_ptr<Job> job_;
  RequestId id_;
  std::vector<int32_t> tokens_;
  Sequence* sequence_ = nullptr;
  std::optional<int> cached_;
  std::vector<int> branch_points_;  // Rising.
  std::vector<int> shared_points_;  // Those of them that serve other conversations.
  int provisional_ = 0;             // A checkpoint that only guards against a cancellation, until the next.
  int scored_ = 0;                  // The positions that on_prompt_logits() has had.
  int pass_end_ = 0;
  double pass_share_ = 0;
};

}  // namespace sluice
