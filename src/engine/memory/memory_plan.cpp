#include "engine/memory/memory_plan.h"

#include <algorithm>

#include "backend/cpu/cpu_device.h"
#include "base/error.h"
#include "base/os/system.h"
#include "draft/learned_drafter.h"
#include "engine/memory/memory_pool.h"
#include "experts/loader.h"
#include "model/ngram_table.h"
#include "model/weights.h"
#include "model/workspace.h"

namespace sluice {
namespace {

constexpr int kMinChunkRows = 16;
constexpr int kMaxChunkRows = 4096;
// A resident model gains little from chunks longer than this.
constexpr int kAmpleChunkRows = 512;
// The context that a budget must hold when no --max-context is given.
constexpr int kMinContext = 1024;
// Code that has not been paged in yet, the heap's slack, staging and output buffers.
constexpr size_t kProgramBytes = 12 * kMiB;
// Copies of the logits, and the sampler's candidates.
constexpr size_t kBytesPerVocabularyEntry = 24;
// Of a thread's stack; more than any task touches.
constexpr size_t kStackBytes = 256 * kKiB;
// The caches' tables.
constexpr size_t kBytesPerExpert = 192;
// The program's own size varies a little from run to run, and a suggested budget has to work the next time.
constexpr size_t kSuggestionSlack = 4 * kMiB, kSuggestionSlackWithDriver = 16 * kMiB;
constexpr size_t kAmplePrefixCacheBytes = 2 * kGiB;
// A prefix cache never shrinks, so a small model's must leave the budget to a large one.
constexpr size_t kBudgetPerSharedPrefixCache = 32;

// Leaves room for the desktop and for other programs to grow.
size_t share_of(size_t available) {
  return std::max(available / 2, subtract_or_zero(available, std::max(available / 8, 512 * kMiB)));
}

Budget settle_budget(const char* option, const char* memory, std::optional<size_t> requested, size_t available,
                     size_t needed, size_t overhead, size_t slack) {
  const size_t minimum = round_up(needed + slack, kMiB);
  if (requested && *requested < needed) {
    fail("{} {} is too small for this model; the smallest that works is {} {}", option, size_argument(*requested),
         option, size_argument(minimum));
  }
  if (!requested && available < needed) {
    fail("only {} of {} is free; the smallest that works is {} {}", describe_size(available), memory, option,
         size_argument(minimum));
  }
  if (requested) return {*requested, minimum, overhead};
  const size_t bytes = std::max(needed, share_of(available));
  return {bytes, minimum, overhead, available - bytes};
}

class Planner {
 public:
  Planner(const ModelSource& source, Device& device, const EngineOptions& options, const HostMemory& host,
          const ModelSource* drafter)
      : source_(source),
        drafter_(drafter),
        drafter_config_(drafter ? &drafter->config() : nullptr),
        config_(source.config()),
        device_(device),
        info_(device.info()),
        options_(options),
        host_(options.pool ? options.pool->as_if_alone(host) : host),
        state_(config_, options.kv_type(), drafter_config_) {}

  MemoryPlan plan() {
    plan_.granule = info_.granule;
    plan_images();
    plan_.dense_bytes = whole(Weights::bytes(source_));
    plan_.recurrent_bytes = whole(state_.recurrent_bytes);
    plan_.slot_sizes = SlotSizes(source_);
    plan_.total_experts = config_.total_experts();
    plan_.max_slots = slot_limit();
    plan_.min_slots = std::min(plan_.max_slots, config_.moe.per_token);
    plan_.kv_type = state_.kv_type;
    if (drafter_) give_drafter_slots(drafter_config_->moe.per_token);
    info_.has_own_memory() ? divide_two_memories() : divide_one_memory();
    grow_drafter_cache(pool_floor(required_context()));
    plan_.max_slots = plan_.slots_beside(workspace(options_.sequences) + kv_bytes(1));
    choose_context();
    choose_chunk();
    return plan_;
  }

 private:
  size_t whole(size_t bytes) const { return round_up(bytes, info_.granule); }
  size_t workspace(int rows) const { return workspace_bytes(config_, device_, {rows}, drafter_config_); }
  size_t kv_bytes(int positions) const { return whole(state_.kv_bytes(positions)); }
  int required_context() const {
    return options_.max_context.value_or(
        std::min(std::max(kMinContext, options_.needed_context), config_.max_positions));
  }

  void plan_images() {
    const EncodingMemory image = options_.image_memory ? options_.image_memory(device_) : EncodingMemory{};
    plan_.image_pool_bytes = whole(info_.has_own_memory() ? image.device_bytes : image.host_bytes);
    plan_.image_ram_bytes = info_.has_own_memory() ? round_up(image.host_bytes, HostRegion::kGranule) : 0;
  }

  size_t pool_floor(int context) const {
    return std::max(plan_.image_pool_bytes, workspace(std::max(kMinChunkRows, options_.sequences))) +
           kv_bytes(context) + plan_.cache_bytes(plan_.min_slots);
  }

  void give_drafter_slots(int slots) {
    plan_.drafter_slots = slots;
    plan_.drafter_bytes = whole(Weights::bytes(*drafter_)) + whole(SlotSizes(*drafter_).bytes(slots));
  }

  // The drafter's experts get a little less of the pool than one of the model's layers, or all that those leave.
  void grow_drafter_cache(size_t floor) {
    if (plan_.drafter_slots == 0) return;
    const size_t spare = subtract_or_zero(plan_.pool_bytes, floor + info_.granule);
    const size_t unused = subtract_or_zero(spare, plan_.cache_bytes(plan_.max_slots) + workspace(kAmpleChunkRows));
    const bool is_resident = spare >= plan_.cache_bytes(plan_.max_slots);
    const size_t share = is_resident ? unused / 2 : spare / (2 * config_.layers.size());
    const size_t most = options_.expert_cache_bytes ? plan_.drafter_slots : drafter_config_->moe.experts;
    plan_.pool_bytes += plan_.drafter_bytes;
    give_drafter_slots(static_cast<int>(std::min(most, plan_.drafter_slots + share / SlotSizes(*drafter_).largest())));
    plan_.pool_bytes -= plan_.drafter_bytes;
  }

  // Its loader's buffers, and beside a GPU the slots that its experts pass through.
  size_t drafter_overhead() const {
    if (plan_.drafter_slots == 0) return 0;
    const size_t passing = info_.has_own_memory() ? SlotSizes(*drafter_).bytes(drafter_config_->moe.per_token) : 0;
    return round_up(passing, HostRegion::kGranule) +
           (drafter_->is_packed() ? 0 : ExpertLoader::kPoolThreads * ModelSource::kBufferBytes);
  }

  int slot_limit() const {
    if (!options_.expert_cache_bytes || plan_.total_experts == 0) return plan_.total_experts;
    if (*options_.expert_cache_bytes < plan_.slot_sizes.largest()) {
      fail("--expert-cache {} cannot hold one expert; the smallest that works is --expert-cache {}",
           size_argument(*options_.expert_cache_bytes), size_argument(plan_.slot_sizes.largest()));
    }
    return plan_.slot_sizes.slots_in(*options_.expert_cache_bytes, plan_.total_experts);
  }

  // Room to take `count` snapshots in one pass, and to move the KV cache a page at a time.
  size_t snapshot_bytes(int count) const { return count * (state_.recurrent_bytes + 2 * state_.page_bytes); }

  size_t prefix_cache_floor() const {
    if (!options_.has_prefix_cache) return 0;
    if (options_.prefix_cache_bytes && *options_.prefix_cache_bytes < snapshot_bytes(1)) {
      fail("--cache-memory {} cannot hold one saved state; the smallest that works is --cache-memory {}",
           size_argument(*options_.prefix_cache_bytes), size_argument(snapshot_bytes(1)));
    }
    return options_.prefix_cache_bytes.value_or(snapshot_bytes(1));
  }

  // A state comes back from disk in the time of a token or two, while experts speed up every token.
  size_t prefix_cache_extra(size_t spare) const {
    if (!options_.has_prefix_cache || options_.prefix_cache_bytes) return 0;
    const size_t for_a_turn = snapshot_bytes(1) <= spare / 8 ? snapshot_bytes(1) : 0;
    const size_t beside_experts = subtract_or_zero(spare, plan_.cache_bytes(plan_.max_slots));
    const size_t most = options_.expects_other_models ? plan_.host.bytes / kBudgetPerSharedPrefixCache : SIZE_MAX;
    return std::max(for_a_turn, std::min({beside_experts / 4, kAmplePrefixCacheBytes, most}));
  }

  // The CPU's scores of every block: for a group of rows, and a copy for each thread that ranks them.
  size_t index_bytes() const {
    const int block = config_.first(&LayerSpec::attention).index.block;
    if (block == 0 || info_.has_own_memory()) return 0;
    return sizeof(float) * (kCpuAttentionRows + std::min(kCpuAttentionRows, options_.thread_count())) *
           (options_.max_context.value_or(config_.max_positions) / block);
  }

  // Returns what is left of the host's budget after the overhead, the prefix cache and `needed`.
  size_t settle_host_budget(size_t needed) {
    needed += prefix_cache_floor();
    // Reader threads convert what they read only when the model is not packed.
    const int converting_threads = plan_.total_experts == 0 || source_.is_packed() ? 1 : 1 + ExpertLoader::kPoolThreads;
    const size_t viewed_logits =
        info_.memory != MemoryKind::kHost ? sizeof(float) * kLogitRows * config_.vocabulary : 0;
    if (info_.memory == MemoryKind::kShared)  // The readers' own buffers, where the disk cannot reach the slots.
      needed += ExpertLoader::kPoolThreads * round_up(plan_.slot_sizes.largest(), HostRegion::kGranule);
    const size_t overhead = host_.resident_bytes + kProgramBytes + options_.reserved_bytes + info_.host_bytes +
                            options_.thread_count() * kStackBytes + converting_threads * ModelSource::kBufferBytes +
                            drafter_overhead() + viewed_logits + config_.vocabulary * kBytesPerVocabularyEntry +
                            plan_.total_experts * kBytesPerExpert +
                            NgramTable::bytes(source_, info_.memory, options_.thread_count()) + index_bytes();
    plan_.host =
        settle_budget("--memory", "memory", options_.memory_bytes, host_.available_bytes + host_.resident_bytes,
                      std::max(overhead + needed, options_.is_embedded ? 0 : host_.peak_resident_bytes), overhead,
                      info_.has_own_memory() ? kSuggestionSlackWithDriver : kSuggestionSlack);
    const size_t spare = plan_.host.bytes - overhead - needed;
    plan_.prefix_cache_bytes = prefix_cache_floor() + prefix_cache_extra(spare);
    return spare - prefix_cache_extra(spare);
  }

  // Reading a row from disk costs a token about as much as a tenth of a miss, so the table gets memory last.
  void place_embedding(size_t& spare) {
    const size_t bytes = round_up(source_.tensor(kEmbeddingName).bytes(), HostRegion::kGranule);
    if (config_.tied_embeddings && !info_.has_own_memory()) {
      plan_.embedding_place = EmbeddingPlace::kHead;
    } else if (bytes <= spare / (info_.has_own_memory() ? 8 : 32)) {
      plan_.embedding_place = EmbeddingPlace::kOwnCopy;
      plan_.embedding_bytes = bytes;
      spare -= bytes;
    }
  }

  void place_drafter_tables(size_t& spare) {
    if (!drafter_) return;
    size_t bytes = 0;
    for (const Tensor& tensor : drafter_->tensors()) {
      if (tensor.part == Tensor::Part::kTable) bytes += round_up(tensor.bytes(), HostRegion::kGranule);
    }
    if (bytes > spare / (info_.has_own_memory() ? 8 : 32)) return;
    plan_.drafter_table_place = EmbeddingPlace::kOwnCopy;
    plan_.embedding_bytes += bytes;
    spare -= bytes;
  }

  void divide_one_memory() {
    const size_t floor = pool_floor(required_context());
    size_t spare = settle_host_budget(plan_.core_bytes() + floor);
    place_embedding(spare);
    place_drafter_tables(spare);
    plan_.pool_bytes = floor + spare;
    if (info_.memory == MemoryKind::kShared) keep_within_grant(floor);
  }

  // An integrated GPU's driver lets it have only a part of RAM, often half.
  void keep_within_grant(size_t floor) {
    // What is free now leaves out the other models' caches, which would shrink for this one.
    const bool is_shared = options_.pool && options_.pool->held_bytes(MemoryPool::Tier::kGrant) > 0;
    const size_t grant = is_shared ? options_.pool->grant_bytes() : info_.free_bytes;
    if (plan_.core_bytes() + floor > grant) {
      fail("{} may use only {} of memory, and this model needs {}; pass --device cpu", info_.name, describe_size(grant),
           describe_size(plan_.core_bytes() + floor));
    }
    plan_.grant_bytes = grant;
    plan_.unused_bytes = subtract_or_zero(plan_.core_bytes() + plan_.pool_bytes, grant);
    plan_.pool_bytes -= plan_.unused_bytes;
  }

  void divide_two_memories() {
    const size_t needed = info_.overhead_bytes + plan_.core_bytes() + pool_floor(required_context());
    size_t available = info_.overhead_bytes + info_.free_bytes;
    if (const MemoryPool* pool = options_.pool.get(); pool && pool->held_bytes(MemoryPool::Tier::kGpu) > 0)
      available = pool->gpu().value().bytes + pool->gpu().value().left_to_others.value_or(0);
    // Asking for more than the card has free is asking for all of it.
    std::optional<size_t> requested = options_.gpu_memory_bytes;
    if (requested && *requested > available) requested = available >= needed ? std::optional(available) : std::nullopt;
    const Budget gpu =
        settle_budget("--gpu-memory", "GPU memory", requested, available, needed, info_.overhead_bytes, 0);
    plan_.gpu = gpu;
    plan_.pool_bytes = gpu.bytes - info_.overhead_bytes - plan_.core_bytes();

    const size_t floor = round_up(plan_.slot_sizes.bytes(plan_.min_slots), HostRegion::kGranule);
    size_t spare = settle_host_budget(floor + plan_.image_ram_bytes);
    place_embedding(spare);
    place_drafter_tables(spare);
    if (plan_.total_experts == 0) {
      plan_.unused_bytes = spare;
      return;
    }
    plan_.ram_bytes = (floor + spare) / HostRegion::kGranule * HostRegion::kGranule;
    plan_.ram_slots = plan_.slot_sizes.slots_in(plan_.ram_bytes, plan_.max_slots);
  }

  void choose_context() {
    int fits = required_context();
    for (int too_long = options_.max_context.value_or(config_.max_positions) + 1; too_long - fits > 1;) {
      const int middle = fits + (too_long - fits) / 2;
      (pool_floor(middle) <= plan_.pool_bytes ? fits : too_long) = middle;
    }
    plan_.context = fits;
    plan_.memory_limits_context = !options_.max_context && fits < config_.max_positions;
  }

  // Longer chunks read the experts fewer times, but push cached ones out.
  void choose_chunk() {
    const size_t free = plan_.pool_bytes - kv_bytes(required_context());
    const size_t beside_all_experts = subtract_or_zero(free, plan_.cache_bytes(plan_.total_experts));
    size_t room = free - plan_.cache_bytes(plan_.min_slots);
    int rows = options_.chunk_rows.value_or(info_.slice_rows);
    if (!options_.chunk_rows && plan_.total_experts > 0) {
      const bool is_resident = beside_all_experts >= workspace(kAmpleChunkRows);
      room = is_resident ? beside_all_experts : std::min(room, free / 2);
      // A card that has all experts waits mostly for the n-gram table, and reads a chunk's rows during the one before.
      const bool waits_for_table = is_resident && info_.has_own_memory() && !config_.ngrams.heads.empty();
      rows = waits_for_table ? kMaxChunkRows / 2 : kMaxChunkRows;
    }
    room = std::min(room, info_.most_buffer_bytes);
    rows = std::min(rows, plan_.context);
    while (rows > kMinChunkRows && workspace(rows) > room) rows = std::max(kMinChunkRows, rows / 2);
    plan_.chunk_rows = rows;
  }

  const ModelSource& source_;
  const ModelSource* drafter_;
  const ModelConfig* drafter_config_;
  const ModelConfig& config_;
  Device& device_;
  const DeviceInfo& info_;
  const EngineOptions& options_;
  const HostMemory host_;
  StateLayout state_;
  MemoryPlan plan_;
};

}  // namespace

HostMemory HostMemory::measure() {
  release_free_memory();
  return {sluice::resident_bytes(), sluice::peak_resident_bytes(), available_memory_bytes()};
}

Budget host_budget(std::optional<size_t> requested, size_t reserved_bytes) {
  const HostMemory host = HostMemory::measure();
  const size_t available = host.available_bytes + host.resident_bytes;
  Budget budget{requested.value_or(share_of(available)), 0, host.resident_bytes + reserved_bytes};
  if (!requested) budget.left_to_others = available - budget.bytes;
  return budget;
}

int MemoryPlan::slots_in(size_t bytes) const { return slot_sizes.slots_in(bytes / granule * granule, max_slots); }

MemoryPlan plan_memory(const ModelSource& source, Device& device, const EngineOptions& options, const HostMemory& host,
                       const ModelSource* drafter) {
  if (options.max_context > source.config().max_positions) {
    fail("--max-context {} is beyond the model's limit of {} positions; --yarn FACTOR stretches it",
         options.max_context.value_or(0), source.config().max_positions);
  }
  MemoryPlan plan = Planner(source, device, options, host, drafter).plan();
  plan.resident_bytes = host.resident_bytes;
  return plan;
}

std::optional<MemoryPlan> plan_beside_drafter(const ModelSource& source, Device& device, EngineOptions options,
                                              const MemoryPlan& plain, const ModelSource& drafter) {
  options.memory_bytes = plain.host.bytes;
  try {
    MemoryPlan plan = plan_memory(source, device, options, HostMemory::measure(), &drafter);
    plan.host.minimum_bytes = plain.host.minimum_bytes;
    plan.host.left_to_others = plain.host.left_to_others;
    return plan;
  } catch (const Error&) {
    return std::nullopt;
  }
}

size_t workspace_bytes(const ModelConfig& config, Device& device, PassShape shape, const ModelConfig* drafter) {
  size_t bytes = Workspace(config, device, shape).bytes;
  if (drafter) {
    bytes = std::max(bytes + LearnedDrafter::observing_bytes(*drafter, device, shape.rows),
                     LearnedDrafter::drafting_bytes(*drafter, device));
  }
  return round_up(bytes, device.info().granule);
}

}  // namespace sluice
