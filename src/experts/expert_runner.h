#pragma once

#include <thread>

#include "backend/readback.h"
#include "base/side_job.h"
#include "experts/device_store.h"
#include "experts/guesser.h"
#include "experts/heat.h"
#include "experts/miss_costs.h"

namespace sluice {

// Gets a model's routed experts computed, wherever they are. It owns their caches, and decides what to prefetch and
// which of a GPU's misses the CPU takes.
class ExpertRunner {
 public:
  struct Settings {
    int slots = 0;
    int ram_slots = 0;      // Behind a device that has memory of its own.
    bool preload = false;   // Into RAM, if all fit there. A GPU with room for all always loads them.
    Device* cpu = nullptr;  // Beside a GPU, if it may compute misses.
    double least_cpu_share = 0;
    int most_slots = 0, most_ram_slots = 0;  // If the caches may grow beyond their first sizes.
  };

  // One layer's work, after Ops::route().
  struct Work {
    int layer;
    Path path;
    const Routing& routing;
    Rows in;
    Rows outputs;
    const MlpWeights* shared;  // Null without a shared expert.
  };

  enum class Prefetch : uint8_t {
    kNothing,
    kWholeLayer,
    kBeforeMixer,  // What this layer's router and the next ones' predict.
    kWithRoutes,   // Only the next ones'. A discrete GPU's mixer is too short to be worth a stop of its own.
  };

  // For the length of a pass. Where the CPU computes and has enough cores, this thread then weighs predictions and
  // starts reads during the products, rather than between them while the other threads idle.
  class Tending {
   public:
    explicit Tending(ExpertRunner& runner);
    ~Tending();

   private:
    ExpertRunner& runner_;
    SideJob job_;
  };

  // Larger passes need so many experts that their own reads keep the disk busy.
  static constexpr int kMostPredictedRows = 16;

  // `source` must have experts. `timeline` may be null.
  ExpertRunner(const ModelSource& source, Device& device, ThreadPool& threads, const Settings& settings,
               Timeline* timeline);

  // Whether all experts have stayed in the device's memory. Then run() only queues operations.
  bool is_resident() const { return static_cast<bool>(store_->resident(0).all); }

  // Calls `queue_step` if a decode step of so many rows can fetch its own misses, on a GPU. Meanwhile run() only queues
  // operations, and a recording of them may be replayed whenever `variant`, which is positive, comes again.
  // `memory` has FetchDirectory::bytes() on the GPU, at the same place for the same rows.
  bool run_fetching_step(int rows, Ref<std::byte> memory, FunctionRef<void(int variant)> queue_step);

  // What is worth reading while the mixer of such a pass leaves the disk, or the link to a GPU, idle.
  Prefetch plan_prefetch(Path path, int rows) const;
  void prefetch_whole_layer(int layer);
  // How many routers are asked before a mixer, its own layer's included.
  int leads() const { return guesser_.leads(); }
  // `logits` has the rows of each lead from 0 on, as the router of `layer` + lead gave them before this layer's mixer.
  // They must stay until the layer's run().
  void prefetch_predicted(int layer, int rows, Rows logits);
  // Before a pass's first layer.
  void start_pass(int rows);

  // Fills `outputs`. False if it was cancelled.
  bool run(const Work& work, FunctionRef<bool()> is_cancelled);

  // The cache that the device computes from, and the one in RAM behind it, which only a discrete GPU has.
  int slots() const { return store_->slots(); }
  void resize(int slots) { store_->resize(slots); }
  void resize_ram(int slots) { gpu_store_->resize_host(slots); }

  // How often each expert has been chosen, by layer and then expert.
  std::span<const uint32_t> uses() const { return heat_.counts(); }
  // Caches the expert at that index, which earlier runs chose `uses` times, and evicts none. False if the cache is
  // full.
  bool warm(int index, uint32_t uses);
  // Behind a GPU, reads one more expert into RAM, if that has room for all. False if there is nothing left to do.
  bool fill_ram() { return gpu_store_ && gpu_store_->fill_host(); }
  // Has the system clear the empty cache's pages in the background, which can take longer than reading into them.
  // Nothing else may use the runner meanwhile.
  std::jthread touch_empty_cache();

  // Without warm()'s hits and misses.
  StoreCounts counts() const;
  // Measured at start-up, if the CPU may compute a GPU's misses; and the share of them that it takes.
  const std::optional<MissCosts>& miss_costs() const { return miss_costs_; }
  double cpu_share() const { return cpu_share_; }

 private:
  struct Prediction {
    int layer, rows;
    Rows logits;
  };

  void open_caches(const Settings& settings);
  void set_tending(bool is_tending);
  void tend();
  void weigh_prediction();
  bool stream(const Work& work, FunctionRef<bool()> is_cancelled);
  void end_fetching_step(int rows);
  void fetch_and_compute(const Work& work);
  void compute(const Work& work, const ExpertSet& set);
  bool is_disk_busy() const;
  void prefetch_layer_after(int layer);
  std::span<const ExpertUse> record_routes(int layer, std::span<const int32_t> choices, RouterLogits last_logits);
  RouterLogits view_logits(Rows logits);
  std::vector<ExpertUse> current_heats(int layer) const;
  // Whether a pass is likely to need most of a layer's experts.
  bool is_scan(int rows) const { return rows * shape_.per_token >= shape_.experts; }
  size_t take_for_cpu(size_t misses);

  const ModelSource& source_;
  const MoeShape& shape_;
  Device& device_;
  ThreadPool& threads_;
  Timeline* timeline_;
  Readback readback_;
  Readback logits_readback_;
  ExpertHeat heat_;
  ExpertGuesser guesser_;
  StoreCounts warming_;
  bool is_tending_ = false;
  std::optional<Prediction> unweighed_;

  std::unique_ptr<CpuExperts> cpu_experts_;
  std::optional<MissCosts> miss_costs_;
  double cpu_share_ = 0;
  double owed_to_cpu_ = 0;  // A layer has too few misses to be split exactly.
  uint64_t left_to_cpu_ = 0;

  std::unique_ptr<ExpertStore> store_;
  HostStore* ram_store_ = nullptr;      // The store itself, or the one behind it.
  FetchDirectory* fetching_ = nullptr;  // Only inside run_fetching_step().
  DeviceStore* gpu_store_ = nullptr;    // The store itself, or null.
};

}  // namespace sluice
