#include "backend/vulkan/dispatcher.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/os/system.h"

namespace sluice::vulkan {
namespace {

// Watchdogs allow from 0.6 to 10 seconds. At 50 billion multiplications a second, which the slowest integrated GPUs
// reach, the first limit is under a tenth of a second.
constexpr double kMostSharedWork = 4e9, kMostDiscreteWork = 32e9;
constexpr int kMostDispatches = 1024;
constexpr size_t kMostRecordings = 512;
constexpr size_t kTableBytes = 256 * kKiB;

}  // namespace

Dispatcher::Dispatcher(Queues& queues, const std::filesystem::path& notes_folder)
    : queues_(queues),
      stream_(queues.operations),
      pipelines_(queues.context, notes_folder),
      most_work_(queues.context.adapter.shares_memory() ? kMostSharedWork : kMostDiscreteWork),
      tables_(queues.context, stream_, kTableBytes, Use::kTables) {
  if (environment("SLUICE_VULKAN_PROFILE") == "1") profile_.emplace(queues.context, stream_);
}

void Dispatcher::dispatch(const Kernel& kernel, std::span<const std::byte> arguments, Grid grid) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  release_held();
  const Instance& vk = queues_.context.vk;
  VkPipeline pipeline = pipelines_.get(kernel);
  const double row_work = grid.row_work();
  const int step = grid.rows_within(most_work_);
  for (int first = 0; first < grid.y; first += step) {
    const int rows = std::min(step, grid.y - first);
    if (dispatches_ == kMostDispatches || (dispatches_ > 0 && work_ + rows * row_work > most_work_)) end_submission();
    const bool begins_stage = first == 0 && order_ != Order::kNoneWaits;
    if (begins_stage && profile_)
      profile_->begin_stage(fmt::format("{} {} x {} x {}", kernel.shader, grid.x, grid.y, grid.z));
    VkCommandBuffer target = commands();
    if (begins_stage) stream_.barrier(target);
    vk.CmdBindPipeline(target, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vk.CmdPushConstants(target, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                        static_cast<uint32_t>(arguments.size()), arguments.data());
    vk.CmdDispatchBase(target, 0, first, 0, grid.x, rows, grid.z);
    work_ += rows * row_work;
    ++dispatches_;
  }
  if (order_ == Order::kNextWaits) order_ = Order::kNoneWaits;
  if (order_ == Order::kEachWaits && profile_) profile_->end_stage();
}

void Dispatcher::together(FunctionRef<void()> body) {
  if (order_ != Order::kEachWaits) return body();
  release_held();
  order_ = Order::kNextWaits;
  try {
    body();
  } catch (...) {
    order_ = Order::kEachWaits;
    throw;
  }
  order_ = Order::kEachWaits;
  if (profile_) profile_->end_stage();
}

void Dispatcher::hold_back(std::function<void()> body) {
  release_held();
  held_ = std::move(body);
  if (!is_in_step_) release_held();
}

void Dispatcher::release_held() {
  if (held_) std::exchange(held_, nullptr)();
}

void Dispatcher::run_step(FunctionRef<void()> body) {
  is_in_step_ = true;
  try {
    body();
    release_held();
  } catch (...) {
    is_in_step_ = false;
    held_ = nullptr;
    throw;
  }
  is_in_step_ = false;
}

void Dispatcher::flush() {
  if (!recording_) end_submission();
}

VkCommandBuffer Dispatcher::commands() {
  if (!recording_) return stream_.commands();
  if (!recorded_commands_) recording_->submissions.push_back(recorded_commands_ = stream_.begin());
  return recorded_commands_;
}

void Dispatcher::end_submission() {
  work_ = 0;
  dispatches_ = 0;
  if (!recording_) {
    stream_.submit();
  } else if (recorded_commands_) {
    stream_.end(std::exchange(recorded_commands_, VK_NULL_HANDLE));
  }
}

void Dispatcher::replay(std::vector<int> key, FunctionRef<void()> body) {
  if (profile_) return run_step(body);
  if (recorded_moves_ != queues_.moves) forget_recordings();
  auto found = recordings_.find(key);
  if (found == recordings_.end()) {
    if (recordings_.size() == kMostRecordings) forget_recordings();
    found = recordings_.emplace(std::move(key), record(body)).first;
  }
  Recording& recording = found->second;
  stream_.wait(recording.last_use);  // A command buffer may be queued only once at a time.
  // The last is submitted with what follows it, which is the head or a copy of the routes.
  for (VkCommandBuffer commands : recording.submissions) {
    if (commands != recording.submissions.front()) stream_.submit();
    recording.last_use = stream_.append(commands);
  }
  work_ = 0;
  dispatches_ = 0;
}

Dispatcher::Recording Dispatcher::record(FunctionRef<void()> body) {
  end_submission();
  Recording recording;
  recording_ = &recording;
  try {
    run_step(body);
    end_submission();
  } catch (...) {
    // Its command buffers go with their pool.
    recording_ = nullptr;
    recorded_commands_ = VK_NULL_HANDLE;
    throw;
  }
  recording_ = nullptr;
  return recording;
}

void Dispatcher::forget_recordings() {
  if (!recordings_.empty()) stream_.finish();
  for (const auto& [key, recording] : recordings_) {
    for (VkCommandBuffer commands : recording.submissions) stream_.recycle(commands);
  }
  recordings_.clear();
  kept_tables_.clear();
  kept_memory_.clear();
  recorded_moves_ = queues_.moves;
}

Address Dispatcher::place_table(std::span<const std::byte> table) {
  if (!recording_) return tables_.put(table).address();
  std::string content(reinterpret_cast<const char*>(table.data()), table.size());
  if (const auto found = kept_tables_.find(content); found != kept_tables_.end()) return found->second;
  if (kept_memory_.empty() || kept_bytes_ + table.size() > kTableBytes) {
    kept_memory_.emplace_back(queues_.context, kTableBytes, Use::kTables);
    kept_bytes_ = 0;
  }
  const Extent place{&kept_memory_.back(), kept_bytes_};
  std::memcpy(place.mapped(), table.data(), table.size());
  kept_bytes_ += round_up(table.size(), kLineBytes);
  return kept_tables_[std::move(content)] = place.address();
}

}  // namespace sluice::vulkan
