#include "engine/memory/placement.h"

#include "backend/device_notes.h"
#include "backend/registry.h"
#include "base/error.h"
#include "base/os/system.h"
#include "draft/learned_drafter.h"
#include "experts/cpu_experts.h"
#include "model/workspace.h"

namespace sluice {
namespace {

// What the model's own drafter may take from the expert cache unasked. That share fewer slots costs about 1% of the
// speed.
constexpr double kSlotsForDrafter = 0.04;

// Its keys and values count too, at the length of an agent's conversation.
constexpr int kUsualContext = 16384;
constexpr double kContextBesideDrafter = 0.85;

int usual_slots(const ModelSource& source, const MemoryPlan& plan, int context, const ModelConfig* drafter) {
  return plan.slots_beside(
      round_up(StateLayout(source.config(), plan.kv_type, drafter).kv_bytes(context), plan.granule));
}

bool costs_little(const ModelSource& source, const MemoryPlan& plain, const MemoryPlan& plan,
                  const ModelConfig& drafter) {
  const int context = std::min(kUsualContext, plain.context / 2);
  const double kept = plain.max_slots == plain.total_experts ? 1 : 1 - kSlotsForDrafter;
  return plan.max_slots >= kept * plain.max_slots && plan.context >= kContextBesideDrafter * plain.context &&
         usual_slots(source, plan, context, &drafter) >=
             (1 - kSlotsForDrafter) * usual_slots(source, plain, context, nullptr);
}

void check_support(Device& device, const ModelSource& source, KvType kv_type) {
  std::vector<OpSpec> specs = operations_of(source.config());
  specs.emplace_back(kv_type);
  for (const Tensor& tensor : source.tensors()) {
    if (!tensor.is_vector && tensor.part == Tensor::Part::kCore) specs.emplace_back(tensor.matrix.format);
  }
  for (int layer = 0; layer < std::ssize(source.config().layers); ++layer) {
    if (!source.config().layers[layer].routed) continue;
    const Mlp& mlp = source.expert_layout(layer).matrices;
    specs.insert(specs.end(), {mlp.gate.format, mlp.up.format, mlp.down.format});
  }
  for (const OpSpec& spec : specs) {
    if (!device.ops().supports(spec))
      fail("{} does not support {}; pass --device cpu", device.info().name, describe(spec));
  }
}

std::shared_ptr<const ModelSource> open_own_drafter(const ModelSource& source, const EngineOptions& options) {
  std::unique_ptr<ModelSource> drafter = source.open_drafter();
  if (drafter && drafter->config().role == ModelRole::kMtpHead && options.yarn_factor)
    drafter->stretch_context(*options.yarn_factor);
  return drafter;
}

Drafting name_drafter(const ModelSource& source, const EngineOptions& options) {
  Drafting drafting{.looks_up = options.draft == DraftChoice::kNgram, .was_named = true};
  if (options.draft == DraftChoice::kGiven) drafting.learned = options.given_drafter;
  if (options.draft == DraftChoice::kMtp) {
    drafting.learned = open_own_drafter(source, options);
    if (!drafting.learned || drafting.learned->config().role != ModelRole::kMtpHead) {
      fail("{} has no MTP head; name a checkpoint that has it with --draft PATH, or pass --draft ngram",
           source.files().describe());
    }
  }
  if (drafting.learned) LearnedDrafter::check_fit(*drafting.learned, source.config());
  return drafting;
}

// Leaves the placement as it is unless the drafter is usable and fits in beside nearly as many experts.
void try_own_drafter(Placement& placement, const ModelSource& source, const EngineOptions& options) {
  try {
    std::shared_ptr<const ModelSource> drafter = open_own_drafter(source, options);
    if (!drafter) return;
    LearnedDrafter::check_fit(*drafter, source.config());
    check_support(*placement.device, *drafter, placement.plan.kv_type);
    const MemoryPlan& plain = placement.plan;
    const std::optional<MemoryPlan> plan = plan_beside_drafter(source, *placement.device, options, plain, *drafter);
    if (!plan || !costs_little(source, plain, *plan, drafter->config()))
      fail("the memory budget is too small to gain from it");
    placement.plan = *plan;
    placement.drafting.learned = std::move(drafter);
  } catch (const Error& error) {
    placement.drafting.note = error.what();
  }
}

DeviceSettings device_settings(ThreadPool& threads, const EngineOptions& options) {
  return {threads, environment("SLUICE_ISA"), options.recorder, device_notes_folder()};
}

Placement place_on(std::unique_ptr<Device> opened, const std::shared_ptr<ThreadPool>& threads,
                   const ModelSource& source, EngineOptions options) {
  Placement placement{.threads = threads, .device = std::move(opened)};
  Device& device = *placement.device;
  check_support(device, source, options.kv_type());
  if (device.info().has_own_memory() && options.cpu_experts != CpuExpertsChoice::kOff &&
      source.all_expert_bytes() > 0) {
    placement.cpu_beside_gpu = open_device(kCpuBackend, device_settings(*threads, options));
    options.reserved_bytes += CpuExperts::bytes(source.config(), *placement.cpu_beside_gpu);
  }

  const bool is_auto = options.draft == DraftChoice::kAuto;
  if (!is_auto) placement.drafting = name_drafter(source, options);
  if (placement.drafting.learned) check_support(device, *placement.drafting.learned, options.kv_type());
  placement.plan = plan_memory(source, device, options, HostMemory::measure(), placement.drafting.learned.get());
  placement.drafting.fixed_depth = options.draft_tokens;
  if (is_auto) {
    placement.drafting.looks_up = true;
    try_own_drafter(placement, source, options);
  }
  if (placement.plan.max_slots == placement.plan.total_experts) placement.cpu_beside_gpu = nullptr;
  return placement;
}

}  // namespace

void adjust_model(ModelSource& source, const EngineOptions& options) {
  if (source.config().role != ModelRole::kModel)
    fail("{} is a drafter, which cannot run alone; name it with --draft beside its model", source.files().describe());
  if (options.experts_per_token) source.lower_experts_per_token(*options.experts_per_token);
  if (options.yarn_factor) source.stretch_context(*options.yarn_factor);
}

Placement Placement::choose(const ModelSource& source, const EngineOptions& options) {
  const auto threads = std::make_shared<ThreadPool>(options.thread_count());
  const auto open = [&](std::string_view name) { return open_device(name, device_settings(*threads, options)); };
  if (options.device != kAutoDevice) return place_on(open(options.device), threads, source, options);

  // A GPU budget says that the user counts on a GPU, and wants to know why there is none.
  const bool counts_on_gpu = options.gpu_memory_bytes.has_value();
  std::string note;
  for (const Backend& gpu : gpu_backends()) {
    if (!counts_on_gpu && !gpu.is_worth_trying()) continue;
    bool has_opened = false;
    try {
      std::unique_ptr<Device> device =
          open_unasked(gpu, device_settings(*threads, options), counts_on_gpu ? std::nullopt : options.memory_bytes);
      has_opened = true;
      return place_on(std::move(device), threads, source, options);
    } catch (const Error& error) {
      if (counts_on_gpu && has_opened) throw;
      if (note.empty()) note = error.what();
    }
  }
  try {
    Placement placement = place_on(open(kCpuBackend), threads, source, options);
    placement.note = note;
    return placement;
  } catch (const Error& error) {
    if (note.empty()) throw;
    fail("not using the GPU: {}. On the CPU, {}", note, error.what());
  }
}

}  // namespace sluice
