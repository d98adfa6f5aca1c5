#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "backend/registry.h"
#include "base/os/system.h"
#include "model/picture.h"

namespace sluice {

class InputRecorder;
class MemoryPool;
class ModelSource;

enum class DraftChoice : uint8_t { kAuto, kOff, kMtp, kNgram, kGiven };

// Whether the CPU computes experts that miss a GPU's cache.
enum class CpuExpertsChoice : uint8_t { kAuto, kOn, kOff };

// Whatever is left out is chosen to suit the machine.
struct EngineOptions {
  std::optional<size_t> memory_bytes;
  std::optional<size_t> gpu_memory_bytes;
  std::optional<size_t> expert_cache_bytes;
  std::string device = kAutoDevice;  // One of device_names().
  CpuExpertsChoice cpu_experts = CpuExpertsChoice::kOff;
  std::optional<int> threads;
  std::optional<int> max_context;
  int needed_context = 0;  // What the budget must hold, if the work is known beforehand.
  std::optional<int> chunk_rows;
  std::optional<int> experts_per_token;  // Fewer than the model asks for, which changes its output.
  std::optional<float> yarn_factor;      // Changes the output too.
  int kv_bits = 16;                      // So does 8.
  DraftChoice draft = DraftChoice::kAuto;
  std::shared_ptr<const ModelSource> given_drafter;
  std::optional<int> draft_tokens;  // The same number in every pass.
  std::optional<std::string> trace_file;
  int sequences = 1;
  // Load all experts at start-up if they fit in RAM. A GPU with room for them always does.
  bool preload = false;
  // For calibration, on the CPU only.
  InputRecorder* recorder = nullptr;
  size_t reserved_bytes = 0;  // Of the host's budget, for what the caller will allocate later.
  std::function<EncodingMemory(Device&)> image_memory;  // The most that an image takes, if there are images.
  bool is_embedded = false;  // In another program, whose earlier peak is no concern of the budget.
  bool has_prefix_cache = false;
  std::optional<size_t> prefix_cache_bytes;
  // The memory that it shares with other models. It is planned, loaded and dropped in the pool's turn.
  std::shared_ptr<MemoryPool> pool;
  bool expects_other_models = false;
  // Asks that another model be unloaded, and must not block. False if none will be.
  std::function<bool()> make_way;

  KvType kv_type() const { return kv_bits == 8 ? KvType::kInt8 : KvType::kF16; }
  int thread_count() const { return threads.value_or(usable_cores()); }
};

// Before anything reads the model's config: some options change it.
void adjust_model(ModelSource& source, const EngineOptions& options);

}  // namespace sluice
