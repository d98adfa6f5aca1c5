#pragma once

// All that `sluice doctor` learns about this machine. People paste it in public, so it holds no token or key.

#include <map>

#include "base/os/machine_facts.h"
#include "cli/gpu_list.h"
#include "engine/memory/machine_limits.h"

namespace sluice::cli {

struct CpuCheckup {
  std::string instruction_set, best_instruction_set;  // They differ under SLUICE_ISA.
  int threads = 0;
  std::string problem;  // With SLUICE_ISA.
};

struct StoreCheckup {
  std::string folder;
  StorageFacts storage;
  std::optional<uint64_t> free_bytes;
  std::optional<bool> reads_directly;
  bool has_io_uring = false;
  int models = 0;
  std::string problem;  // Why nothing can be written there.
};

struct GpuCheckup {
  std::vector<GpuCard> cards;
  std::vector<BackendGpus> backends;
  std::string automatic = kCpuBackend;  // The back end that --device auto takes.
  std::string refusal;                  // Why it passes over the first GPU that it tries.
  bool is_cpu_quicker = false;          // Than that one.
};

// With the settings that it makes for every model.
struct ConfigCheckup {
  std::string file;  // Empty if there is none.
  bool is_valid = true;
  std::optional<size_t> memory_bytes;
  std::optional<int> threads;
  std::string device = kAutoDevice;
};

struct Checkup {
  SystemFacts system;
  CpuCheckup cpu;
  MemoryFacts memory;
  size_t budget_bytes = 0;  // The config file's, or else the automatic one.
  StoreCheckup store;
  MachineLimits speeds;
  ConfigCheckup config;
  bool reads_pdfs = false;
  bool has_background_server = false;
  std::map<std::string, std::string> variables;  // Those that are set.
  GpuCheckup gpus;
};

// All but the GPUs. A fault of the set-up is noted, not thrown.
Checkup examine_machine();
GpuCheckup examine_gpus(const ConfigCheckup& config);

// With ~ for the home folder, whose name is usually the user's.
std::string without_home(std::string text);

}  // namespace sluice::cli
