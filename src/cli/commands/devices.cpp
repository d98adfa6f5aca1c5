#include "backend/registry.h"
#include "base/thread_pool.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "engine/options.h"

namespace sluice::cli {
namespace {

const char* name_of(GpuKind kind) {
  return kind == GpuKind::kDiscrete ? "discrete" : kind == GpuKind::kIntegrated ? "integrated" : "software";
}

std::string describe_gpu(const ListedGpu& gpu) {
  std::string text = fmt::format("{}; {}", gpu.name, name_of(gpu.kind));
  if (gpu.memory_bytes > 0) text += ", " + describe_size(gpu.memory_bytes);
  if (!gpu.driver.empty()) text += "; " + gpu.driver;
  return gpu.problem.empty() ? text : text + "; unusable: " + gpu.problem;
}

int run_devices(bool as_json) {
  ThreadPool threads(EngineOptions().thread_count());
  const std::string cpu = open_device(kCpuBackend, {threads})->info().name;
  Json devices = Json::array({{{"device", kCpuBackend}, {"name", cpu}, {"kind", "cpu"}}});
  Json unavailable = Json::object();
  std::string text = fmt::format("{:<10}{}\n", kCpuBackend, cpu);
  for (const Backend& backend : gpu_backends()) {
    if (!backend.list) continue;
    try {
      const std::vector<ListedGpu> gpus = backend.list();
      if (gpus.empty()) fail("it finds no GPU");
      for (size_t index = 0; index < gpus.size(); ++index) {
        const ListedGpu& gpu = gpus[index];
        const std::string name = fmt::format("{}:{}", backend.name, index);
        devices.push_back({{"device", name},
                           {"name", gpu.name},
                           {"kind", name_of(gpu.kind)},
                           {"memory_bytes", gpu.memory_bytes},
                           {"driver", gpu.driver},
                           {"problem", gpu.problem}});
        text += fmt::format("{:<10}{}\n", name, describe_gpu(gpu));
      }
    } catch (const Error& error) {
      unavailable[backend.name] = error.what();
      text += fmt::format("{:<10}none: {}\n", backend.name, error.what());
    }
  }
  as_json ? print_json({{"devices", devices}, {"unavailable", unavailable}}) : print(text);
  return 0;
}

}  // namespace

Command devices_command() {
  const auto as_json = std::make_shared<bool>(false);
  Command command{"devices", "The processors and GPUs that --device can name",
                  [as_json] { return run_devices(*as_json); }};
  command.add_json(*as_json);
  return command;
}

}  // namespace sluice::cli
