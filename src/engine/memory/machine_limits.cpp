#include "engine/memory/machine_limits.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "backend/cpu/kernels.h"
#include "base/io/file.h"
#include "base/os/system.h"
#include "base/os/termination.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "experts/loader.h"
#include "model/state_layout.h"
#include "model/weights.h"

namespace sluice {
namespace {

constexpr int kMemoryRounds = 12;
constexpr size_t kTaskBytes = HostRegion::kGranule;
constexpr double kDiskSeconds = 0.4;  // For each depth.
constexpr int kMostReads = 1000;

double measure_memory(size_t bytes, ThreadPool& pool) {
  const int tasks = static_cast<int>(divide_up(bytes, kTaskBytes));
  HostRegion region(bytes);
  region.resize(bytes);
  pool.run(tasks, [&](int task) { std::memset(region.data() + task * kTaskBytes, 1, kTaskBytes); });
  const cpu::Kernels& kernels = *cpu::supported_kernels(environment("SLUICE_ISA")).front();
  double best = 0;
  for (int round = 0; round < kMemoryRounds; ++round) {
    const Stopwatch stopwatch;
    const cpu::ReadPattern pattern = cpu::kReadPatterns[round % std::size(cpu::kReadPatterns)];
    pool.run(tasks, [&](int task) { kernels.read_through(region.data() + task * kTaskBytes, kTaskBytes, pattern); });
    best = std::max(best, static_cast<double>(tasks * kTaskBytes) / stopwatch.seconds());
  }
  return best;
}

double measure_disk(const ModelSource& source, int depth, ThreadPool& threads) {
  const size_t slot_bytes = SlotSizes(source).largest();
  HostRegion slots(depth * slot_bytes);
  slots.resize(depth * slot_bytes);
  std::memset(slots.data(), 0, depth * slot_bytes);
  const std::unique_ptr<ExpertLoader> loader = make_expert_loader(source, {threads, true});
  std::mt19937 random(depth);
  size_t bytes = 0;
  const auto start = [&](int slot) {
    const ModelConfig& config = source.config();
    int layer = 0;
    do layer = static_cast<int>(random() % config.layers.size());
    while (!config.layers[layer].routed);
    loader->start({layer, static_cast<int>(random() % config.moe.experts), slots.data() + slot * slot_bytes, slot});
    bytes += source.expert_layout(layer).bytes;
  };
  const Stopwatch stopwatch;
  for (int slot = 0; slot < depth; ++slot) start(slot);
  for (int started = depth, ended = 0; ended < started;) {
    loader->wait();
    const std::optional<ExpertLoader::Outcome> outcome = loader->collect();
    if (!outcome) continue;
    if (outcome->error) std::rethrow_exception(outcome->error);
    ++ended;
    if (stopwatch.seconds() > kDiskSeconds || started == kMostReads) continue;
    start(outcome->slot);
    loader->submit();
    ++started;
  }
  return static_cast<double>(bytes) / stopwatch.seconds();
}

// As a model's misses are: pieces of a few MB at random places, several at once.
double measure_disk(const std::filesystem::path& file) {
  constexpr int kPieces = 64, kReaders = 4;
  HostRegion pieces(kReaders * kTaskBytes);
  pieces.resize(kReaders * kTaskBytes);
  // Some disks compress.
  std::mt19937 random(kPieces);
  std::generate_n(reinterpret_cast<uint32_t*>(pieces.data()), kTaskBytes / sizeof(uint32_t), random);
  const OutputFile output(file, kPieces * kTaskBytes);
  const InputFile input(file);
  std::filesystem::remove(file);
  for (int piece = 0; piece < kPieces; ++piece) output.write(piece * kTaskBytes, {pieces.data(), kTaskBytes});
  output.finish();
  std::vector<int> order(kPieces);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  ThreadPool readers(kReaders);
  const Stopwatch stopwatch;
  readers.run(kReaders, [&](int reader) {
    for (int index = reader; index < kPieces; index += kReaders)
      input.read(order[index] * kTaskBytes, {pieces.data() + reader * kTaskBytes, kTaskBytes});
  });
  return kPieces * kTaskBytes / stopwatch.seconds();
}

}  // namespace

MachineLimits MachineLimits::measure(const std::filesystem::path& folder) {
  ThreadPool threads(usable_cores());
  // More than any processor's cache.
  const size_t bytes = round_up(std::min(512 * kMiB, available_memory_bytes() / 4) + 1, kTaskBytes);
  MachineLimits limits{measure_memory(bytes, threads)};
  const std::filesystem::path file = folder / fmt::format(".disk-speed-{}", process_id());
  try {
    limits.disk = measure_disk(file);
  } catch (const Error&) {  // A disk that is full or read-only has an unknown speed.
    std::error_code missing;
    std::filesystem::remove(file, missing);
  }
  return limits;
}

MachineLimits MachineLimits::measure(const ModelSource& source, const MemoryPlan& plan, const EngineOptions& options) {
  MachineLimits limits;
  ThreadPool threads(options.thread_count());
  if (!plan.gpu) {
    limits.memory = measure_memory(std::min(plan.dense_bytes, kGiB), threads);
  }
  for (const int depth : {1, 2, 4, 16}) {
    if (depth > (plan.gpu ? plan.ram_slots : plan.max_slots)) break;
    limits.disk = std::max(limits.disk.value_or(0), measure_disk(source, depth, threads));
  }
  return limits;
}

size_t bytes_for_a_token(const ModelSource& source, int context, KvType kv_type) {
  const ModelConfig& config = source.config();
  const StateLayout state(config, kv_type);
  const size_t experts = source.all_expert_bytes() / std::max(1, config.moe.experts) * config.moe.per_token;
  return Weights::bytes(source) + experts + state.recurrent_bytes + state.kv_bytes(context);
}

}  // namespace sluice
