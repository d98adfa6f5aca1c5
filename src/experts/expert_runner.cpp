#include "experts/expert_runner.h"

#include <algorithm>

#include "backend/host_buffer.h"
#include "base/thread_pool.h"

namespace sluice {
namespace {

// With this many choices for each expert, a pass needs nearly all of them.
constexpr int kChoicesToNeedAll = 8;

}  // namespace

ExpertRunner::ExpertRunner(const ModelSource& source, Device& device, ThreadPool& threads, const Settings& settings,
                           Timeline* timeline)
    : source_(source),
      shape_(source.config().moe),
      device_(device),
      threads_(threads),
      timeline_(timeline),
      readback_(device),
      logits_readback_(device),
      heat_(static_cast<int>(source.config().layers.size()), shape_.experts, shape_.per_token),
      guesser_(source, heat_, device.info().memory, threads) {
  // The measurement needs memory that the caches are about to take.
  if (settings.cpu) {
    cpu_experts_ = std::make_unique<CpuExperts>(source.config(), device, *settings.cpu);
    miss_costs_ = MissCosts::measure(source, device, *cpu_experts_, settings.ram_slots);
    cpu_share_ = std::max(miss_costs_->cpu_share(), settings.least_cpu_share);
  }
  open_caches(settings);
}

void ExpertRunner::open_caches(const Settings& settings) {
  const DeviceInfo& info = device_.info();
  const int total = source_.config().total_experts();
  const int ram_slots = info.has_own_memory() ? settings.ram_slots : settings.slots;
  const int most_slots = std::max(settings.slots, settings.most_slots);
  const SlotSizes sizes(source_);
  // Where the device shares RAM, the disk fills the very slots that it computes from.
  std::unique_ptr<Buffer> ram =
      info.has_own_memory() ? std::make_unique<HostBuffer>(sizes.bytes(std::max(ram_slots, settings.most_ram_slots)))
                            : device_.create_slot_buffer(sizes.bytes(most_slots), sizes.of_a_round());
  const LoaderSettings loading{.helpers = threads_,
                               .helpers_are_idle = info.memory != MemoryKind::kHost,
                               .bounce_bytes = ram->is_mapped_by_driver() ? sizes.largest() : 0};
  auto host = std::make_unique<HostStore>(source_, std::move(ram), make_expert_loader(source_, loading), timeline_);
  host->resize(ram_slots);
  ram_store_ = host.get();
  const bool preloads_ram = settings.preload && ram_slots == total;
  if (!info.has_own_memory()) {
    store_ = std::move(host);
    if (preloads_ram) store_->preload();
    return;
  }
  auto gpu = std::make_unique<DeviceStore>(source_, device_, most_slots, std::move(host));
  gpu_store_ = gpu.get();
  store_ = std::move(gpu);
  store_->resize(settings.slots);
  if (settings.slots == total) {
    store_->preload();
  } else if (preloads_ram) {
    gpu_store_->preload_host();
  }
}

ExpertRunner::Tending::Tending(ExpertRunner& runner) : runner_(runner), job_([&runner] { runner.tend(); }) {
  runner.set_tending(runner.device_.info().memory == MemoryKind::kHost &&
                     !LoaderSettings{runner.threads_}.has_few_cores());
}

ExpertRunner::Tending::~Tending() { runner_.set_tending(false); }

void ExpertRunner::set_tending(bool is_tending) {
  is_tending_ = is_tending;
  unweighed_.reset();
  ram_store_->set_tended(is_tending);
}

void ExpertRunner::tend() {
  if (!is_tending_) return;
  weigh_prediction();
  ram_store_->tend();
}

ExpertRunner::Prefetch ExpertRunner::plan_prefetch(Path path, int rows) const {
  if (is_resident()) return Prefetch::kNothing;
  if (rows * shape_.per_token >= kChoicesToNeedAll * shape_.experts) return Prefetch::kWholeLayer;
  if (!is_disk_busy() || rows > kMostPredictedRows || (path == Path::kPrompt && rows > 1)) return Prefetch::kNothing;
  return gpu_store_ ? Prefetch::kWithRoutes : Prefetch::kBeforeMixer;
}

bool ExpertRunner::is_disk_busy() const { return guesser_.is_worthwhile() && !ram_store_->table().holds_everything(); }

// A pass that needs most experts would otherwise evict those of its later layers, which are the oldest, to make room
// for its first. Each layer's get their true heat back once it has been through.
void ExpertRunner::start_pass(int rows) {
  heat_.align_layers();
  if (!is_resident() && is_scan(rows)) store_->raise_heats(heat_.heat_after(0, rows));
}

void ExpertRunner::prefetch_whole_layer(int layer) { store_->prefetch(layer, current_heats(layer)); }

void ExpertRunner::prefetch_layer_after(int layer) {
  const std::vector<LayerSpec>& layers = source_.config().layers;
  if (layer + 1 < std::ssize(layers) && layers[layer + 1].routed)
    ram_store_->prefetch_early(layer + 1, current_heats(layer + 1));
}

void ExpertRunner::prefetch_predicted(int layer, int rows, Rows logits) {
  unweighed_ = {layer, rows, logits};
  if (!is_tending_) weigh_prediction();
}

void ExpertRunner::weigh_prediction() {
  if (!unweighed_) return;
  const auto [layer, rows, logits] = *unweighed_;
  unweighed_.reset();
  store_->expect(guesser_.guess(layer, rows, view_logits(logits)));
}

RouterLogits ExpertRunner::view_logits(Rows logits) {
  return {logits_readback_.view(logits), logits.count, shape_.experts, logits.stride};
}

std::vector<ExpertUse> ExpertRunner::current_heats(int layer) const {
  std::vector<ExpertUse> all(shape_.experts);
  for (int id = 0; id < shape_.experts; ++id) all[id] = heat_.current(layer, id);
  return all;
}

bool ExpertRunner::run_fetching_step(int rows, Ref<std::byte> memory, FunctionRef<void(int variant)> queue_step) {
  fetching_ =
      gpu_store_ && cpu_share_ == 0 ? gpu_store_->start_fetching_step(rows * shape_.per_token, memory) : nullptr;
  if (!fetching_) return false;
  try {
    queue_step(fetching_->victims());
    end_fetching_step(rows);
  } catch (...) {
    fetching_ = nullptr;
    gpu_store_->forget_victims();
    throw;
  }
  return true;
}

void ExpertRunner::end_fetching_step(int rows) {
  FetchDirectory& directory = *std::exchange(fetching_, nullptr);
  directory.read_log();
  heat_.align_layers();
  for (int layer = 0; layer < std::ssize(source_.config().layers); ++layer) {
    if (!source_.config().layers[layer].routed) continue;
    const FetchDirectory::Routes routes = directory.routes(layer, rows * shape_.per_token);
    if (timeline_) timeline_->note_routes(layer, routes.experts, shape_.per_token);
    gpu_store_->note_fetches(layer, routes, heat_.record(layer, routes.experts, {}));
  }
}

void ExpertRunner::fetch_and_compute(const Work& work) {
  const ExpertFetch fetch = fetching_->fetch_for(work.layer);
  device_.ops().fetch_experts(fetch, work.routing);
  Routing by_slot = work.routing;
  by_slot.experts = fetch.slots;
  compute({work.layer, work.path, by_slot, work.in, work.outputs},
          {.all = fetch.cache, .stride = fetch.slot_bytes, .shared = work.shared});
}

bool ExpertRunner::run(const Work& work, FunctionRef<bool()> is_cancelled) {
  if (fetching_) {
    fetch_and_compute(work);
    return true;
  }
  ExpertSet resident = store_->resident(work.layer);
  if (!resident.all) return stream(work, is_cancelled);
  resident.shared = work.shared;
  compute(work, resident);
  return true;
}

bool ExpertRunner::stream(const Work& work, FunctionRef<bool()> is_cancelled) {
  const Timeline::Span span(timeline_, Activity::kReadHandling, "streaming", work.layer);
  const std::span<const int32_t> choices = readback_.view(work.routing.experts, work.routing.choices());

  weigh_prediction();
  const int rows = work.in.count;
  guesser_.note_layer(work.layer, store_->counts().disk_bytes);
  // Misses that come from RAM cost less than fetching the logits from a GPU would.
  const int last_rows = gpu_store_ && !is_disk_busy() ? 0 : std::min(rows, ExpertHeat::kMostLogitRows);
  const RouterLogits logits =
      last_rows > 0 ? view_logits(work.routing.logits.slice(rows - last_rows, last_rows)) : RouterLogits{};
  const std::span<const ExpertUse> uses = record_routes(work.layer, choices, logits);

  // Until the GPU's cache is full every miss is copied, since only copies make later hits.
  const bool uses_cpu = cpu_share_ > 0 && work.path == Path::kDecode && work.in.count <= CpuExperts::kMostRows &&
                        !store_->has_empty_slot();
  const uint64_t earlier_misses = store_->counts().misses;
  ExpertRequest request(*store_, work.layer, uses,
                        uses_cpu ? CountLeftInRam([this](size_t misses) { return take_for_cpu(misses); }) : nullptr);
  guesser_.learn(work.layer, logits);
  if (!gpu_store_ && plan_prefetch(work.path, rows) == Prefetch::kWholeLayer) prefetch_layer_after(work.layer);
  if (uses_cpu && store_->counts().misses > earlier_misses) cpu_experts_->fetch_inputs(choices, work.in);
  // The shared expert is computed while the disk works. If reads are still to be started, the hits go first, since
  // their longer step hides that.
  const MlpWeights* shared = work.shared;
  const auto compute_shared = [&] {
    if (shared) compute(work, {.shared = std::exchange(shared, nullptr)});
  };
  if (!is_tending_ || !ram_store_->has_group_ready()) compute_shared();

  for (ExpertGroup group = request.wait_next(); !group.empty(); group = request.wait_next()) {
    if (is_cancelled()) return false;
    if (group.is_left_in_ram) {
      const Timeline::Span on_cpu(timeline_, Activity::kExperts, "experts on the CPU", work.layer);
      cpu_experts_->compute(source_.expert_layout(work.layer), group.experts, work.outputs);
      continue;
    }
    compute(work, {.some = group.experts});
    compute_shared();
    // A read from disk waits for no fence, and the next group may reuse these slots.
    if (!gpu_store_) device_.finish();
  }
  return true;
}

std::span<const ExpertUse> ExpertRunner::record_routes(int layer, std::span<const int32_t> choices,
                                                       RouterLogits last_logits) {
  const int rows = static_cast<int>(choices.size()) / shape_.per_token;
  const std::span<const ExpertUse> uses = heat_.record(layer, choices, last_logits);
  if (is_scan(rows)) {
    store_->set_heats(layer, current_heats(layer));
  } else {
    store_->set_heats(layer, heat_.near_misses());
  }
  if (timeline_) {
    std::vector<int32_t> near_misses;
    if (rows == 1) std::ranges::transform(heat_.near_misses(), std::back_inserter(near_misses), &ExpertUse::id);
    timeline_->note_routes(layer, choices, shape_.per_token, near_misses);
  }
  return uses;
}

void ExpertRunner::compute(const Work& work, const ExpertSet& set) {
  const Timeline::Span span(timeline_, Activity::kExperts, "experts", work.layer);
  device_.ops().experts(source_.expert_layout(work.layer), set, work.routing, work.in, work.outputs);
}

size_t ExpertRunner::take_for_cpu(size_t misses) {
  owed_to_cpu_ += cpu_share_ * static_cast<double>(misses);
  const size_t taken = std::min(misses, static_cast<size_t>(owed_to_cpu_));
  owed_to_cpu_ -= static_cast<double>(taken);
  left_to_cpu_ += taken;
  return taken;
}

bool ExpertRunner::warm(int index, uint32_t uses) {
  if (!store_->has_empty_slot()) return false;
  const int layer = index / shape_.experts;
  if (heat_.counts()[index] > 0 || !source_.config().layers[layer].routed) return true;
  if (!store_->has_empty_slot_for(layer)) return true;
  const StoreCounts before = store_->counts();
  const ExpertUse use = heat_.recall_earlier_runs(layer, index % shape_.experts, uses);
  ExpertRequest request(*store_, layer, {&use, 1});
  warming_.hits += store_->counts().hits - before.hits;
  warming_.misses += store_->counts().misses - before.misses;
  while (!request.wait_next().empty()) {
  }
  return true;
}

std::jthread ExpertRunner::touch_empty_cache() {
  if (gpu_store_ || ram_store_->table().holds_everything() || threads_.threads() == 1) return {};
  return std::jthread([&table = ram_store_->table()](const std::stop_token& stop) {
    for (int slot = 0; slot < table.size() && !stop.stop_requested(); ++slot)
      touch_pages(table.address(slot), table.sizes().of(slot), kDiskBlock);
  });
}

StoreCounts ExpertRunner::counts() const {
  const StoreCounts all = store_->counts();
  return {all.hits - warming_.hits, all.misses - warming_.misses, all.disk_bytes, left_to_cpu_};
}

}  // namespace sluice
