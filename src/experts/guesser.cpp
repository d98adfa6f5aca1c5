#include "experts/guesser.h"

#include <algorithm>

#include "experts/loader.h"

namespace sluice {
namespace {

// With fewer reads in a layer than these, predictions cost more than they save.
constexpr double kFewestReads = 0.03, kFewestReadsBesideGpu = 0.15;
constexpr double kReadsRate = 0.01;  // The latest layer's weight in that average.
constexpr float kSureChance = 0.85F;
constexpr float kLeastChanceOnFewCores = 0.7F;
// A guess for the layer after has more time left, and a better one will follow.
constexpr float kUrgencyByLead[RoutePredictor::kMostLead + 1] = {1, 0.7F, 0.5F};

// On the CPU, a router in floats costs as much as an expert each time that it is asked.
int count_leads(const ModelSource& source, bool is_beside_gpu) {
  size_t router_bytes = 0;
  for (const Tensor& tensor : source.tensors()) {
    if (tensor.role == Tensor::Role::kRouter) router_bytes = std::max(router_bytes, tensor.bytes());
  }
  const bool is_dear = !is_beside_gpu && 2 * router_bytes > source.largest_expert_bytes();
  return is_dear ? RoutePredictor::kMostLead : RoutePredictor::kMostLead + 1;
}

}  // namespace

ExpertGuesser::ExpertGuesser(const ModelSource& source, const ExpertHeat& heat, MemoryKind memory, ThreadPool& threads)
    : source_(source),
      predictor_(heat, static_cast<int>(source.config().layers.size()), source.config().moe.experts,
                 source.config().moe.per_token),
      is_beside_gpu_(memory == MemoryKind::kOwn),
      has_few_cores_(memory == MemoryKind::kHost && LoaderSettings{threads}.has_few_cores()),
      leads_(has_few_cores_ ? 1 : count_leads(source, is_beside_gpu_)) {}

void ExpertGuesser::note_layer(int layer, uint64_t disk_bytes) {
  const auto bytes = static_cast<double>(disk_bytes - std::exchange(seen_disk_bytes_, disk_bytes));
  const double reads = std::min(1.0, bytes / static_cast<double>(source_.expert_layout(layer).bytes));
  reads_in_a_layer_ += kReadsRate * (reads - reads_in_a_layer_);
  // It stays on for a little longer, since each change costs a GPU new recordings.
  reads_often_ = reads_in_a_layer_ > (is_beside_gpu_ ? kFewestReadsBesideGpu : kFewestReads) / (reads_often_ ? 1.5 : 1);
}

std::vector<ExpertGuess> ExpertGuesser::guess(int layer, int rows, RouterLogits early) {
  std::vector<ExpertGuess> guesses;
  // A GPU's come back together with the layer's true routes.
  for (int lead = is_beside_gpu_ ? 1 : 0; lead * rows < early.count; ++lead) {
    if (source_.config().layers[layer + lead].routed)
      predictor_.predict(layer + lead, lead, {early.row(lead * rows).data(), rows, early.experts, early.stride},
                         guesses);
  }
  if (has_few_cores_)
    std::erase_if(guesses, [](const ExpertGuess& one) { return one.chance < kLeastChanceOnFewCores; });
  for (ExpertGuess& one : guesses) one.is_as_good_as_needed = one.layer == layer && one.chance >= kSureChance;
  std::ranges::sort(guesses, std::greater(),
                    [&](const ExpertGuess& one) { return one.chance * kUrgencyByLead[one.layer - layer]; });
  return guesses;
}

}  // namespace sluice
