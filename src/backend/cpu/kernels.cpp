#include "backend/cpu/kernels.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "base/error.h"

namespace sluice::cpu {

std::vector<const Kernels*> supported_kernels(std::string_view highest) {
  std::string limit(highest);
  std::ranges::transform(limit, limit.begin(), [](unsigned char c) { return std::tolower(c); });
  if (!limit.empty() && limit != "scalar" && limit != "avx2" && limit != "avx512" && limit != "amx" &&
      limit != "neon") {
    fail("SLUICE_ISA is '{}', but must be scalar, avx2, avx512, amx or neon", highest);
  }
  std::vector<const Kernels*> tables;
#if defined(__x86_64__)
  const bool avx2 =
      limit != "scalar" && limit != "neon" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (avx2 && limit != "avx2" && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    tables.push_back(&kAvx512Kernels);
  }
  if (avx2) tables.push_back(&kAvx2Kernels);
#endif
  tables.push_back(&kScalarKernels);
  return tables;
}

}  // namespace sluice::cpu
