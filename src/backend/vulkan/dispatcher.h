#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "backend/vulkan/buffers.h"
#include "backend/vulkan/grid.h"
#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/profile.h"
#include "base/function_ref.h"

namespace sluice::vulkan {

// Queues kernels, or records them to be replayed. It cuts both into submissions that a driver's watchdog lets finish.
class Dispatcher {
 public:
  Dispatcher(Queues& queues, const std::filesystem::path& notes_folder);
  ~Dispatcher() { queues_.settle(); }

  // The kernel starts once all before it are done. Its workgroups may be spread over submissions, along y.
  template <class Arguments>
  void run(const Kernel& kernel, const Arguments& arguments, Grid grid) {
    static_assert(sizeof arguments <= kMostArgumentBytes);
    dispatch(kernel, std::as_bytes(std::span(&arguments, 1)), grid);
  }
  // The kernels of `body` do not wait for one another, so none may touch what another writes.
  void together(FunctionRef<void()> body);
  // Within replay(), nothing but later kernels can see a result, so `body` waits until the next is about to be queued.
  // take_back() drops it for a kernel that does both jobs, and says whether it was still waiting.
  void hold_back(std::function<void()> body);
  bool take_back() { return std::exchange(held_, nullptr) != nullptr; }
  // Lets the GPU start on what is queued, where the host is about to do something else.
  void flush();

  // As Ops::replay().
  void replay(std::vector<int> key, FunctionRef<void()> body);
  // Puts a few KB where the kernels that are queued before the next call can read them.
  Address place_table(std::span<const std::byte> table);

  const Context& context() const { return queues_.context; }
  void save_pipelines() { pipelines_.save(); }

 private:
  struct Recording {
    std::vector<VkCommandBuffer> submissions;
    uint64_t last_use = 0;
  };

  enum class Order : uint8_t { kEachWaits, kNextWaits, kNoneWaits };

  void dispatch(const Kernel& kernel, std::span<const std::byte> arguments, Grid grid);
  void release_held();
  void run_step(FunctionRef<void()> body);
  VkCommandBuffer commands();
  void end_submission();
  Recording record(FunctionRef<void()> body);
  void forget_recordings();

  Queues& queues_;
  Stream& stream_;
  Pipelines pipelines_;
  const double most_work_;
  Order order_ = Order::kEachWaits;
  double work_ = 0;  // These two are of the submission that is being written.
  int dispatches_ = 0;
  bool is_in_step_ = false;
  std::function<void()> held_;
  std::optional<Profile> profile_;  // With it, steps are not recorded.

  Ring tables_;
  std::map<std::vector<int>, Recording> recordings_;
  uint64_t recorded_moves_ = 0;
  Recording* recording_ = nullptr;
  VkCommandBuffer recorded_commands_ = VK_NULL_HANDLE;
  // The recordings' tables, by their content: steps of different sizes name the same experts.
  std::map<std::string, Address> kept_tables_;
  std::deque<Allocation> kept_memory_;
  size_t kept_bytes_ = 0;  // In the last allocation.
};

}  // namespace sluice::vulkan
