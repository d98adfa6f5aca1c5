#include "engine/schedule/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/system.h"

namespace sluice {
namespace {

// A prompt with no more new tokens than this may start beside any other.
constexpr int kShortPromptTokens = 512;
// The prompt with the least left to do goes first, but no other is passed over more often than this in a row.
constexpr int kMostPassedOver = 3;
// A job starts beside others only if all can still grow by this much.
constexpr int kGrowthTokens = 256;
constexpr double kPublishSeconds = 0.25;
// An agent's next request often comes at once, and should not find the engine or the disk busy.
constexpr auto kQuietBeforeIdleWork = std::chrono::milliseconds(250);
constexpr auto kIdlePressureCheck = std::chrono::seconds(2);
// Models that share a pool take turns by time, so that a quick one does not go at the pace of a slow one.
constexpr double kTurnSeconds = 0.2;
constexpr auto kRoomCheck = std::chrono::milliseconds(20);

}  // namespace

Scheduler::Scheduler(Engine& engine, PrefixCache& cache, int queue_length, WarmStart* warm_start,
                     std::function<void(const std::string&)> on_device_lost)
    : on_device_lost_(std::move(on_device_lost)),
      engine_(engine),
      cache_(cache),
      warm_start_(warm_start),
      capacity_(engine.sequence_count() + queue_length) {
  publish();
  thread_ = std::thread([this] { run(); });
}

Scheduler::Admission Scheduler::submit(std::shared_ptr<Job> job) {
  const std::lock_guard lock(mutex_);
  if (closing_) return Admission::kClosed;
  // Cancelled jobs leave only between passes. They count for less, so that a client's retry finds a place.
  size_t wanted = 0;
  for (const auto& held : held_jobs_) wanted += !held->cancelled;
  if (wanted >= capacity_ || held_jobs_.size() >= 2 * capacity_) return Admission::kFull;
  held_jobs_.push_back(job);
  submitted_.emplace_back(std::move(job), ++submitted_count_);
  wake_.notify_one();
  return Admission::kAccepted;
}

SchedulerStatus Scheduler::status() const {
  std::unique_lock lock(mutex_);
  SchedulerStatus status = published_;
  SchedulerStatus::Requests& requests = status.requests;
  if (requests.queued > 0) requests.oldest_wait_seconds += since_published_.seconds();
  if (requests.queued == 0 && !submitted_.empty())
    requests.oldest_wait_seconds = submitted_.front().since_last_token.seconds();
  requests.submitted = submitted_count_;
  requests.queued = static_cast<int>(requests.submitted - requests.completed - requests.cancelled - requests.failed) -
                    requests.prefilling - requests.decoding - requests.suspended;
  status.work.first_token_seconds = first_token_seconds_.percentiles();
  status.work.token_gap_seconds = token_gap_seconds_.percentiles();
  lock.unlock();
  // Another model may have taken slots since.
  status.experts.slots = engine_.expert_slots();
  status.memory.expert_cache = engine_.placement().plan.slot_sizes.bytes(status.experts.slots);
  status.memory.resident = resident_bytes();
  status.memory.peak = peak_resident_bytes();
  return status;
}

void Scheduler::close() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wake_.notify_one();
  std::call_once(joined_, [this] { thread_.join(); });
}

void Scheduler::run() {
  std::unique_lock turn(engine_.pool()->turns());
  while (wait_for_work(turn)) {
    end_tasks();
    if (std::exchange(may_admit_, false)) admit();
    publish();
    run_next_pass();
    end_tasks();
    check_device_after_failures();
  }
  end_tasks();
  engine_.set_busy(false);
  if (warm_start_) warm_start_->save();
  // In two steps, or the last state could push an unwritten one out of memory.
  cache_.flush();
  if (!is_device_lost_) idle_.save();
  cache_.flush();
}

void Scheduler::check_device_after_failures() {
  const uint64_t failures = counts_.requests.failed;
  if (is_device_lost_ || std::exchange(explained_failures_, failures) == failures) return;
  const std::string fault = engine_.find_device_fault();
  is_device_lost_ = !fault.empty();
  if (is_device_lost_ && on_device_lost_) on_device_lost_(fault);
}

// Without the pool's turn, until there is news. The time goes to writing the prefix cache, to preparing the next turn
// of a conversation, and then to filling the expert cache.
void Scheduler::spend_idle_time() {
  const auto has_news = [&] { return closing_ || !submitted_.empty(); };
  const auto waits_in_vain = [&](auto time) {
    std::unique_lock lock(mutex_);
    return !wake_.wait_for(lock, time, has_news);
  };
  Turns& turns = engine_.pool()->turns();
  const auto is_interrupted = [&](std::span<const int32_t> tokens) {
    return has_news_besides(tokens) || engine_.holds_up_others();
  };
  bool follows_pressure = false;
  for (auto pause = kQuietBeforeIdleWork; waits_in_vain(pause);) {
    turns.lock_patiently();
    const std::lock_guard turn(turns, std::adopt_lock);
    const bool gives_way = engine_.holds_up_others();
    pause = gives_way ? kQuietBeforeIdleWork : decltype(pause)::zero();
    const uint64_t prepared = preparer_.processed_tokens();
    const bool worked = cache_.write_one() || gives_way || preparer_.prepare_one(is_interrupted) ||
                        (warm_start_ && warm_start_->step()) || engine_.fill_ram();
    if (preparer_.processed_tokens() > prepared) speculator_.note_prompt();
    publish();
    if (worked) continue;
    release_free_memory();
    follows_pressure = engine_.can_yield_memory();
    break;
  }
  while (follows_pressure && waits_in_vain(kIdlePressureCheck)) {
    turns.lock_patiently();
    const std::lock_guard turn(turns, std::adopt_lock);
    engine_.follow_memory_pressure();
    publish();
  }
  std::unique_lock lock(mutex_);
  wake_.wait(lock, has_news);
}

// False once the scheduler closes.
bool Scheduler::wait_for_work(std::unique_lock<Turns>& turn) {
  if (const bool is_idle = running_.empty() && waiting_.empty(); is_idle || awaits_room_) {
    engine_.set_busy(false);
    turn.unlock();
    is_idle ? spend_idle_time() : std::this_thread::sleep_for(kRoomCheck);
    turn.lock();
    may_admit_ |= std::exchange(awaits_room_, false);
  }
  engine_.set_busy(true);
  turn.mutex()->pass_after(kTurnSeconds);
  const std::lock_guard lock(mutex_);
  may_admit_ |= !submitted_.empty();
  waiting_.splice(waiting_.end(), submitted_);
  if (!closing_) return true;
  for (Tasks* tasks : {&running_, &waiting_}) {
    for (Task& task : *tasks) task.outcome = Job::Outcome::kClosed;
  }
  return false;
}

bool Scheduler::has_news_besides(std::span<const int32_t> tokens) const {
  const std::lock_guard lock(mutex_);
  return closing_ || std::ranges::any_of(submitted_, [&](const Task& task) {
           return tokens.empty() || common_length(task.reusable(), tokens) < std::ssize(tokens);
         });
}

void Scheduler::end_tasks() {
  Tasks ended;
  for (Tasks* tasks : {&running_, &waiting_}) {
    for (auto next = tasks->begin(); next != tasks->end();) {
      const auto task = next++;
      if (!task->is_over() && task->job().cancelled) task->outcome = Job::Outcome::kCancelled;
      if (!task->is_over()) continue;
      if (tasks == &running_) keep_state(*task);
      ended.splice(ended.end(), *tasks, task);
    }
  }
  if (ended.empty()) return;
  may_admit_ = true;
  for (const Task& task : ended) {
    SchedulerStatus::Requests& requests = counts_.requests;
    ++(task.outcome == Job::Outcome::kCompleted ? requests.completed
       : task.outcome == Job::Outcome::kFailed  ? requests.failed
                                                : requests.cancelled);
  }
  {
    const std::lock_guard lock(mutex_);
    for (const Task& task : ended) std::erase_if(held_jobs_, [&](const auto& job) { return job.get() == &task.job(); });
  }
  // A client that has its answer finds it counted.
  publish();
  for (Task& task : ended) task.job().on_end(task.outcome.value_or(Job::Outcome::kFailed), task.error);
}

void Scheduler::keep_state(Task& task) {
  if (task.outcome == Job::Outcome::kFailed) return task.sequence().reset();
  const bool is_completed = task.outcome == Job::Outcome::kCompleted;
  idle_.keep(task.sequence(), task.processed(), task.id(), is_completed && task.job().generates);
  is_completed ? preparer_.add(task.id(), task.job()) : task.claim_progress(cache_);
}

// In order of arrival. Only a job that is held up by another's prompt can be overtaken.
void Scheduler::admit() {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto task = next++;
    for (Task& other : running_) {
      if (!other.is_over() && !other.is_decoding())
        other.add_branch_point(common_length(other.reusable(), task->reusable()), true);
    }
    if (must_let_prompt_finish(*task)) continue;
    if (running_.empty() ? lacks_room_alone(*task) : !has_room_for(*task)) return;
    start(task);
  }
}

// Two long prompts of about one length would both finish late, and what two prompts share is to be computed once.
bool Scheduler::must_let_prompt_finish(const Task& waiting) const {
  std::optional<int> cached;
  return std::ranges::any_of(running_, [&](const Task& task) {
    if (task.is_over() || task.is_decoding()) return false;
    if (!cached) cached = cache_.longest(waiting.reusable());
    const int own = waiting.length() - *cached;
    const bool is_as_long = std::min(task.remaining(), own) > kShortPromptTokens && 2 * own >= task.remaining();
    const int shared = common_length(task.reusable(), waiting.reusable());
    return is_as_long || shared - std::max(*cached, task.sequence().length()) >= Task::kWorthwhileTokens;
  });
}

bool Scheduler::has_room_for(const Task& waiting) const {
  if (running_.empty()) return true;
  std::vector<int> lengths{waiting.length() + kGrowthTokens};
  bool with_image = !waiting.job().pictures.empty();
  for (const Task& task : running_) {
    lengths.push_back(task.length() + kGrowthTokens);
    with_image |= !task.is_decoding() && !task.job().pictures.empty();
  }
  const int sequences = engine_.sequence_count();
  return std::ssize(lengths) <= sequences && engine_.holds(lengths, sequences, with_image);
}

// The context was planned for this model alone, so others may have to leave first. If none will, the task fails.
bool Scheduler::lacks_room_alone(Task& task) {
  if (!engine_.is_crowded()) return false;
  const int length = task.length();
  if (engine_.holds({&length, 1}, engine_.sequence_count(), !task.is_decoding() && !task.job().pictures.empty()))
    return false;
  awaits_room_ = engine_.make_way();
  if (!awaits_room_) task.fail(std::make_exception_ptr(CrowdedOut()));
  return true;
}

void Scheduler::start(Tasks::iterator waiting) {
  const bool is_new = !waiting->has_started();
  RequestId earlier = kNoRequest;
  if (is_new) {
    cache_.start_request();
    const std::span<const int32_t> prompt = waiting->reusable();
    earlier = idle_.reusable_for(prompt) > 0 ? idle_.request() : cache_.claimant_of_longest(prompt);
    if (earlier == idle_.request()) idle_.skip_saving();
    preparer_.note_request(earlier);
  }
  auto [sequence, held] = idle_.take();
  cache_.release_claims(earlier);
  for (int i = 0; !sequence; ++i) {
    Sequence* candidate = &engine_.sequence(i);
    if (std::ranges::none_of(running_, [&](const Task& task) { return &task.sequence() == candidate; }))
      sequence = candidate;
  }
  running_.splice(running_.end(), waiting_, waiting);
  Task& task = running_.back();
  try {
    is_new ? task.start(*sequence, held, cache_, earlier != kNoRequest) : task.attach(*sequence, held, cache_);
  } catch (...) {
    task.fail(std::current_exception());
  }
  if (!is_new) return;
  ++counts_.prefix_cache.lookups;
  counts_.prefix_cache.hits += task.cached() > 0;
  counts_.prefix_cache.reused_tokens += task.cached();
}

// When the KV caches outgrow the budget, the newest job waits in the prefix cache for the others to end.
void Scheduler::suspend_newest() {
  Task& task = running_.back();
  cache_.store(task.sequence(), task.tokens(), {.request = task.id()}, kNoRequest);
  task.sequence().reset();
  waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
}

void Scheduler::run_next_pass() {
  if (running_.empty() || std::ranges::any_of(running_, &Task::is_over)) return;
  idle_.drop();
  if (running_.size() == 1 && lacks_room_alone(running_.front())) return;
  std::vector<Task*> in_pass, prompts;
  std::vector<int> lengths;
  for (Task& task : running_) {
    (task.is_decoding() ? in_pass : prompts).push_back(&task);
    lengths.push_back(task.length());
  }
  try {
    if (running_.size() > 1 && !engine_.holds(lengths, engine_.sequence_count())) {
      in_pass = {&running_.back()};
      suspend_newest();
    } else if (!in_pass.empty() && (prompts.empty() || decode_credit_seconds_ > 0)) {
      run_decode_pass(in_pass);
    } else {
      in_pass = {&choose_prompt(prompts)};
      run_prompt_pass(*in_pass[0]);
    }
  } catch (...) {
    for (Task* task : in_pass) task->fail(std::current_exception());
  }
}

Task& Scheduler::choose_prompt(std::span<Task* const> prompts) {
  const auto urgency = [](const Task* task) {
    return std::pair(task->passed_over >= kMostPassedOver ? -task->passed_over : 0, task->remaining());
  };
  Task& chosen = **std::ranges::min_element(prompts, {}, urgency);
  for (Task* task : prompts) task->passed_over = task == &chosen ? 0 : task->passed_over + 1;
  return chosen;
}

// Whether to give up a pass for a much shorter prompt that has just come. The long prompt goes on with a pass as short
// as that one's patience, and doubles its passes while it is alone. So it never loses more than it has gained since.
bool Scheduler::gives_way(Task& running, double seconds_so_far) {
  Tasks arrived;
  {
    const std::lock_guard lock(mutex_);
    arrived.swap(submitted_);
  }
  const double share = running.pass_share();
  const double seconds_left =
      std::max(chunk_sizer_.seconds_for((1 - share) * (running.pass_end() - running.sequence().length())),
               share > 0 ? seconds_so_far * (1 - share) / share : 0);
  bool gives = false;
  for (const Task& task : arrived) {
    const double patience = chunk_sizer_.patience_seconds(task.length() - cache_.longest(task.reusable()));
    if (seconds_left <= patience || 2 * patience > running.most_pass_seconds) continue;
    if (must_let_prompt_finish(task) || !has_room_for(task)) continue;
    running.most_pass_seconds = patience;
    gives = true;
  }
  waiting_.splice(waiting_.end(), arrived);
  return gives;
}

// A prompt has its passes to itself, so that cancelling one spoils no other sequence.
void Scheduler::run_prompt_pass(Task& task) {
  const Stopwatch stopwatch;
  const int length = task.length();
  const bool holds_up_streams = std::ranges::any_of(running_, &Task::is_decoding);
  const bool had_answer = task.has_answer();
  Stopwatch since_publishing;
  bool gave_way = false;
  may_admit_ = true;
  const auto is_cancelled = [&] {
    if (since_publishing.seconds() > kPublishSeconds) {
      publish();
      since_publishing = {};
    }
    gave_way = gave_way || gives_way(task, stopwatch.seconds());
    return closing_ || task.job().cancelled || gave_way;
  };
  const int rows =
      task.run_chunk(engine_, cache_, chunk_sizer_, running_.size() > 1 || engine_.holds_up_others(), is_cancelled);
  if (rows == 0 && gave_way) task.attach(task.sequence(), task.processed(), cache_);
  if (rows > 0 && running_.size() == 1) task.most_pass_seconds *= 2;
  const double seconds = stopwatch.seconds();
  speculator_.note_prompt();
  counts_.work.prompt_tokens += rows;
  counts_.work.prompt_seconds += seconds;
  if (task.length() > length || task.outcome == Job::Outcome::kCompleted) note_token(task, !had_answer);
  // The streams that were held up now get as long as the prompt had.
  decode_credit_seconds_ = holds_up_streams ? seconds : 0;
}

// Each expert is fetched once for all the rows.
void Scheduler::run_decode_pass(std::span<Task* const> tasks) {
  const Stopwatch stopwatch;
  std::vector<Speculator::Stream> streams;
  for (Task* task : tasks) {
    streams.push_back(
        {&task->sequence(), task->tokens(), task->job().pictures, [this, task](std::span<const float> logits) {
           task->take_logits(logits);
           note_token(*task, false);
           return task->is_over() ? std::nullopt : std::optional(task->tokens().back());
         }});
  }
  speculator_.step(streams);
  counts_.work.drafted_tokens = speculator_.counts().drafted;
  counts_.work.accepted_tokens = speculator_.counts().accepted;
  counts_.work.decode_seconds += stopwatch.seconds();
  decode_credit_seconds_ -= stopwatch.seconds();
}

void Scheduler::note_token(Task& task, bool is_first) {
  counts_.work.generated_tokens += task.job().generates;
  const std::lock_guard lock(mutex_);
  (is_first ? first_token_seconds_ : token_gap_seconds_).add(std::exchange(task.since_last_token, {}).seconds());
}

void Scheduler::publish() {
  SchedulerStatus status = counts_;
  for (const Task& task : running_) ++(task.is_decoding() ? status.requests.decoding : status.requests.prefilling);
  for (const Task& task : waiting_) {
    ++(task.has_started() ? status.requests.suspended : status.requests.queued);
    status.requests.oldest_wait_seconds =
        std::max(status.requests.oldest_wait_seconds, task.since_last_token.seconds());
  }
  status.prefix_cache = cache_.usage();
  status.prefix_cache.lookups = counts_.prefix_cache.lookups;
  status.prefix_cache.hits = counts_.prefix_cache.hits;
  status.prefix_cache.reused_tokens = counts_.prefix_cache.reused_tokens;
  status.prefix_cache.answers_to_prepare = preparer_.pending();
  status.prefix_cache.prepared_tokens = preparer_.processed_tokens();
  const MemoryPlan& plan = engine_.placement().plan;
  const StoreCounts experts = engine_.counts();
  status.experts = {plan.total_experts, engine_.expert_slots(), experts.hits, experts.misses, experts.disk_bytes};
  status.memory = {.budget = plan.host.bytes,
                   .gpu_budget = plan.gpu ? plan.gpu->bytes : 0,
                   .dense = plan.dense_bytes,
                   .sequences = engine_.sequence_bytes(),
                   .workspace = engine_.held_workspace_bytes()};
  const std::lock_guard lock(mutex_);
  published_ = status;
  since_published_ = {};
}

}  // namespace sluice
