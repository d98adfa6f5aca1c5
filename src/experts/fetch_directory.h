#pragma once

#include <vector>

#include "backend/readback.h"
#include "experts/slot_table.h"

namespace sluice {

// A copy of a GPU's slot table on the GPU, with which a decode step fetches its own misses. The host then need not see
// each layer's routes, and the step stays one recording. It learns afterwards what the step has done.
class FetchDirectory {
 public:
  // What a layer's tokens have chosen, and where each of those is now.
  struct Routes {
    std::span<const int32_t> experts, slots;
  };

  // `in_ram` must have every expert at its home whenever a step starts.
  FetchDirectory(const ModelConfig& config, Device& device, SlotTable& on_gpu, const SlotTable& in_ram);

  // Of the GPU's memory, during a step.
  static size_t bytes(const ModelConfig& config) { return Layout(config).end * sizeof(int32_t); }
  // `choices` are those of one layer.
  bool can_serve(int choices) const;

  // Before a step. No slot may be pinned.
  void publish(int choices, Ref<std::byte> memory);
  // How many slots the step may overwrite. Its kernels get this as an argument, so a recording depends on it.
  int victims() const { return victims_; }
  ExpertFetch fetch_for(int layer) const;

  // After the step, for which it waits.
  void read_log();
  Routes routes(int layer, int choices) const;
  // Instead, if the step has failed.
  void forget_victims();

 private:
  // Where each part starts, in words. The places come first.
  struct Layout {
    explicit Layout(const ModelConfig& config);

    int layers;  // With experts.
    size_t victims, misses, log, end;
  };

  int routed_index(int layer) const { return on_gpu_.first_expert(layer) / experts_; }

  int experts_;
  Layout layout_;
  Device& device_;
  SlotTable& on_gpu_;
  const SlotTable& in_ram_;
  std::vector<int32_t> staged_;
  Readback readback_;
  Ref<int32_t> words_;
  int victims_ = 0;
  std::span<const int32_t> log_;
};

}  // namespace sluice
