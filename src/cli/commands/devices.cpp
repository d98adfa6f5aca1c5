#include "base/thread_pool.h"
#include "cli/commands.h"
#include "cli/gpu_list.h"
#include "cli/report.h"
#include "engine/options.h"

namespace sluice::cli {
namespace {

int run_devices(bool as_json) {
  ThreadPool threads(EngineOptions().thread_count());
  const std::string cpu = open_device(kCpuBackend, {threads})->info().name;
  const std::vector<BackendGpus> gpus = list_gpus();
  as_json ? print_json(devices_json(cpu, gpus)) : print(describe_devices(cpu, gpus));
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
