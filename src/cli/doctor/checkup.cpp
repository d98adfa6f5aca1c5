#include "cli/doctor/checkup.h"

#include <cstdlib>

#include "backend/cpu/kernels.h"
#include "backend/device_notes.h"
#include "backend/trial.h"
#include "base/io/file.h"
#include "base/io/read_ring.h"
#include "base/os/program.h"
#include "base/os/system.h"
#include "base/os/termination.h"
#include "base/thread_pool.h"
#include "cli/background.h"
#include "store/config.h"
#include "store/stored_models.h"

namespace sluice::cli {
namespace fs = std::filesystem;
namespace {

constexpr std::array kShownVariables{"SLUICE_HOME",           "SLUICE_IO",       "SLUICE_ISA",      "SLUICE_OS",
                                     "SLUICE_VULKAN_KERNELS", "HF_HOME",         "HF_HUB_CACHE",    "HF_HUB_OFFLINE",
                                     "CUDA_VISIBLE_DEVICES",  "VK_DRIVER_FILES", "VK_ICD_FILENAMES"};
// An address can hold a password.
constexpr std::array kSecretVariables{"SLUICE_API_KEY", "HF_TOKEN",   "HF_ENDPOINT", "HTTPS_PROXY", "https_proxy",
                                      "HTTP_PROXY",     "http_proxy", "ALL_PROXY",   "all_proxy"};

// Empty if it succeeds.
std::string failure_of(FunctionRef<void()> probe) try {
  probe();
  return "";
} catch (const std::runtime_error& error) {
  return without_home(error.what());
}

CpuCheckup examine_cpu() {
  CpuCheckup cpu{.best_instruction_set = cpu::supported_kernels("").front()->name, .threads = usable_cores()};
  cpu.instruction_set = cpu.best_instruction_set;
  cpu.problem =
      failure_of([&] { cpu.instruction_set = cpu::supported_kernels(environment("SLUICE_ISA")).front()->name; });
  return cpu;
}

// A store that does not exist yet will be made there.
fs::path nearest_existing(fs::path folder) {
  for (std::error_code missing; folder.has_relative_path() && !fs::exists(folder, missing);)
    folder = folder.parent_path();
  return folder;
}

bool try_direct_reads(const fs::path& folder) {
  const fs::path file = folder / fmt::format(".sluice-doctor-{}", process_id());
  bool is_direct = false;
  const std::string failure = failure_of([&] {
    write_new_file(file, std::string(kDiskBlock, '.'));
    is_direct = InputFile(file).is_direct();
  });
  std::error_code missing;
  fs::remove(file, missing);
  if (!failure.empty()) throw Error(failure);
  return is_direct;
}

// Returns the folder that it has looked at.
fs::path examine_store(StoreCheckup& store) {
  fs::path place;
  store.has_io_uring = ReadRing::create(1) != nullptr;
  store.problem = failure_of([&] {
    store.folder = without_home(store_folder());
    place = nearest_existing(fs::absolute(store_folder()));
    store.storage = storage_facts(place);
    store.free_bytes = fs::space(place).available;
    store.models = static_cast<int>(std::ranges::count_if(list_stored_models(), &StoredModel::complete));
    store.reads_directly = try_direct_reads(place);
  });
  return place;
}

ConfigCheckup examine_config() {
  std::error_code missing;
  if (!fs::exists(Config::path(), missing)) return {};
  ModelOptions options;
  const auto read = [&] { set_options(configurable_options(options), Config::load().general_options()); };
  // The error itself would quote the file, in which someone may have put a key.
  const bool is_valid = failure_of(read).empty();
  return {without_home(Config::path()), is_valid, options.engine.memory_bytes, options.engine.threads,
          options.engine.device};
}

std::map<std::string, std::string> read_variables() {
  std::map<std::string, std::string> variables;
  for (const char* name : kShownVariables) {
    // An empty CUDA_VISIBLE_DEVICES hides every card.
    if (const char* value = std::getenv(name)) variables[name] = without_home(value);
  }
  for (const char* name : kSecretVariables) {
    if (!environment(name).empty()) variables[name] = "(hidden)";
  }
  return variables;
}

}  // namespace

std::string without_home(std::string text) {
  const std::string home = (fs::path(environment("HOME")) / "").parent_path().string();
  if (home.size() < 2 || !home.starts_with('/')) return text;
  const auto is_edge = [&](size_t at, std::string_view marks) {
    return at >= text.size() || marks.find(text[at]) != std::string_view::npos;
  };
  for (size_t at = 0; (at = text.find(home, at)) != std::string::npos; ++at) {
    if ((at == 0 || is_edge(at - 1, " :['")) && is_edge(at + home.size(), "/ :]'")) text.replace(at, home.size(), "~");
  }
  return text;
}

Checkup examine_machine() {
  Checkup checkup{.system = system_facts(), .cpu = examine_cpu(), .memory = memory_facts(), .config = examine_config()};
  checkup.budget_bytes = host_budget(checkup.config.memory_bytes, 0).bytes;
  if (const fs::path place = examine_store(checkup.store); !place.empty() && checkup.cpu.problem.empty())
    checkup.speeds = MachineLimits::measure(place);
  checkup.reads_pdfs = !bundled_program("sluice-pdf").empty() &&
                       !(bundled_program("libpdfium.so").empty() && bundled_program("libpdfium.dylib").empty());
  checkup.has_background_server = find_background().has_value();
  checkup.variables = read_variables();
  return checkup;
}

GpuCheckup examine_gpus(const ConfigCheckup& config) {
  GpuCheckup gpus{gpu_cards(), list_gpus()};
  ThreadPool threads(usable_cores());
  for (const Backend& backend : gpu_backends()) {
    if (!backend.is_worth_trying()) continue;
    const std::string refusal = failure_of([&] {
      try {
        open_unasked(backend, {.threads = threads, .notes_folder = device_notes_folder()}, config.memory_bytes);
      } catch (const NoQuickerThanCpu&) {
        gpus.is_cpu_quicker = gpus.refusal.empty();
        throw;
      }
    });
    if (refusal.empty()) {
      gpus.automatic = backend.name;
      break;
    }
    if (gpus.refusal.empty()) gpus.refusal = refusal;
  }
  return gpus;
}

}  // namespace sluice::cli
