#include "base/os/machine_facts.h"

#include "base/os/os.h"

namespace sluice {

SystemFacts system_facts() { return os().system_facts(); }

MemoryFacts memory_facts() { return os().memory_facts(); }

StorageFacts storage_facts(const std::filesystem::path& folder) { return os().storage_facts(folder); }

std::vector<GpuCard> gpu_cards() { return os().gpu_cards(); }

}  // namespace sluice
