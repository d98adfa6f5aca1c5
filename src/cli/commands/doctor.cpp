#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/doctor/findings.h"
#include "cli/doctor/names.h"
#include "cli/report.h"

namespace sluice::cli {
namespace {

#ifdef __clang__
constexpr const char* kCompiler = __VERSION__;
#else
constexpr const char* kCompiler = "GCC " __VERSION__;
#endif

// Leaves out the empty ones.
std::string joined_facts(std::vector<std::string> facts, std::string_view separator = "; ") {
  std::erase(facts, "");
  return fmt::format("{}", fmt::join(facts, separator));
}

std::string fact_line(std::string_view label, std::vector<std::string> facts) {
  return fmt::format("{:<10}{}\n", label, joined_facts(std::move(facts)));
}

std::string read_speed(std::optional<double> bytes_per_second) {
  return bytes_per_second ? fmt::format("reads at {:.1f} GB/s", *bytes_per_second / 1e9) : "";
}

template <class Value>
Json value_or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

int threads_of(const Checkup& checkup) { return checkup.config.threads.value_or(checkup.cpu.threads); }

std::string describe_budget(const Checkup& checkup) {
  const MemoryFacts& memory = checkup.memory;
  std::string source = "by the system's count";
  if (memory.zfs_cache_bytes > 0) source = fmt::format("with {} of ZFS's cache", describe_size(memory.zfs_cache_bytes));
  if (memory.cgroup) {
    source = fmt::format("under a cgroup's limit of {} in {}", describe_size(memory.cgroup->bytes),
                         memory.cgroup->file.string());
  }
  return fmt::format("{}{}, out of {} that is available {}", describe_size(checkup.budget_bytes),
                     checkup.config.memory_bytes ? " by the config file" : "", describe_size(memory.available_bytes),
                     source);
}

std::string describe_machine(const Checkup& checkup) {
  const SystemFacts& system = checkup.system;
  const StoreCheckup& store = checkup.store;
  const StorageFacts& storage = store.storage;
  const ConfigCheckup& config = checkup.config;
  std::vector<std::string> variables;
  variables.reserve(checkup.variables.size());
  for (const auto& [name, value] : checkup.variables) variables.push_back(fmt::format("{}={}", name, value));
  const char* direct = !store.reads_directly ? "" : *store.reads_directly ? "direct reads" : "no direct reads";
  return fact_line("sluice", {SLUICE_VERSION, fmt::format("built with {}", kCompiler),
                              checkup.reads_pdfs ? "reads PDFs" : "no PDFium",
                              checkup.has_background_server ? "a background server runs" : ""}) +
         fact_line("system", {system.name, system.kernel, system.architecture, system.c_library,
                              system.is_wsl       ? "WSL"
                              : system.is_virtual ? "virtual machine"
                                                  : "",
                              system.is_container ? "container" : ""}) +
         fact_line("processor", {system.processor, checkup.cpu.instruction_set,
                                 fmt::format("threads on {} of {} CPUs", threads_of(checkup), system.logical_cpus)}) +
         fact_line("memory", {describe_size(checkup.memory.total_bytes), read_speed(checkup.speeds.memory)}) +
         fact_line("budget", {describe_budget(checkup)}) +
         fact_line("store", {store.folder, fmt::format("{} model{}", store.models, store.models == 1 ? "" : "s"),
                             store.free_bytes ? describe_size(*store.free_bytes) + " free" : ""}) +
         fact_line("disk", {joined_facts({storage_name(storage.kind), storage.disk_model}, ", "),
                            joined_facts({storage.file_system, storage.is_compressed ? "compressed" : "",
                                          storage.is_encrypted ? "encrypted" : ""},
                                         ", "),
                            direct, store.has_io_uring ? "io_uring" : "no io_uring", read_speed(checkup.speeds.disk)}) +
         fact_line("config", {config.file.empty() ? "none" : config.file,
                              config.device == kAutoDevice ? "" : "device " + config.device}) +
         fact_line("variables", {variables.empty() ? "none" : joined_facts(variables, " ")});
}

std::string cpu_device_name(const CpuCheckup& cpu) { return fmt::format("CPU ({})", cpu.instruction_set); }

std::string describe_gpus(const Checkup& checkup) {
  std::string text = "\n";
  for (const GpuCard& card : checkup.gpus.cards) {
    const std::string driver = joined_facts({card.kernel_driver, card.driver_version}, " ");
    text += fact_line("card", {fmt::format("{} {}", vendor_name(card.vendor), card.pci_id),
                               driver.empty() ? "no driver" : "driver " + driver});
  }
  return text + describe_devices(cpu_device_name(checkup.cpu), checkup.gpus.backends) +
         fact_line("auto", {"takes " + checkup.gpus.automatic, checkup.gpus.refusal});
}

std::string describe_findings(const std::vector<Finding>& findings) {
  std::string text = findings.empty() ? "\nNothing holds this machine back.\n" : "\nWhat holds this machine back:\n";
  for (const Finding& finding : findings) text += fmt::format("\n- {}\n  {}\n", finding.problem, finding.way_out);
  return text;
}

Json memory_json(const Checkup& checkup) {
  const MemoryFacts& memory = checkup.memory;
  return {{"total_bytes", memory.total_bytes},
          {"available_bytes", memory.available_bytes},
          {"zfs_cache_bytes", memory.zfs_cache_bytes},
          {"cgroup", memory.cgroup ? Json{{"file", memory.cgroup->file.string()}, {"limit_bytes", memory.cgroup->bytes}}
                                   : Json()},
          {"budget_bytes", checkup.budget_bytes},
          {"read_bytes_per_second", value_or_null(checkup.speeds.memory)}};
}

Json store_json(const Checkup& checkup) {
  const StoreCheckup& store = checkup.store;
  return {{"folder", store.folder},
          {"models", store.models},
          {"free_bytes", value_or_null(store.free_bytes)},
          {"disk", storage_name(store.storage.kind)},
          {"disk_model", store.storage.disk_model},
          {"file_system", store.storage.file_system},
          {"compressed", store.storage.is_compressed},
          {"encrypted", store.storage.is_encrypted},
          {"direct_reads", value_or_null(store.reads_directly)},
          {"io_uring", store.has_io_uring},
          {"read_bytes_per_second", value_or_null(checkup.speeds.disk)}};
}

Json gpus_json(const Checkup& checkup) {
  Json gpus = devices_json(cpu_device_name(checkup.cpu), checkup.gpus.backends);
  gpus["auto"] = checkup.gpus.automatic;
  gpus["auto_refusal"] = checkup.gpus.refusal;
  gpus["cards"] = Json::array();
  for (const GpuCard& card : checkup.gpus.cards) {
    gpus["cards"].push_back({{"vendor", vendor_name(card.vendor)},
                             {"pci_id", card.pci_id},
                             {"driver", card.kernel_driver},
                             {"driver_version", card.driver_version},
                             {"access", access_name(card.access)}});
  }
  return gpus;
}

Json checkup_json(const Checkup& checkup) {
  const SystemFacts& system = checkup.system;
  Json findings = Json::array();
  for (const Finding& finding : diagnose(checkup))
    findings.push_back({{"id", finding.id}, {"problem", finding.problem}, {"way_out", finding.way_out}});
  return {{"version", SLUICE_VERSION},
          {"compiler", kCompiler},
          {"reads_pdfs", checkup.reads_pdfs},
          {"background_server", checkup.has_background_server},
          {"system",
           {{"name", system.name},
            {"kernel", system.kernel},
            {"architecture", system.architecture},
            {"c_library", system.c_library},
            {"wsl", system.is_wsl},
            {"virtual_machine", system.is_virtual},
            {"container", system.is_container}}},
          {"processor",
           {{"name", system.processor},
            {"instruction_set", checkup.cpu.instruction_set},
            {"threads", threads_of(checkup)},
            {"logical_cpus", system.logical_cpus},
            {"cpu_quota", value_or_null(system.cpu_quota)}}},
          {"memory", memory_json(checkup)},
          {"store", store_json(checkup)},
          {"config", checkup.config.file},
          {"config_device", checkup.config.device},
          {"variables", checkup.variables},
          {"gpus", gpus_json(checkup)},
          {"findings", findings}};
}

int run_doctor(bool as_json) {
  Checkup checkup = examine_machine();
  // Before the GPUs' drivers start, since a broken one can hang or crash the program.
  if (!as_json) print(describe_machine(checkup));
  checkup.gpus = examine_gpus(checkup.config);
  as_json ? print_json(checkup_json(checkup)) : print(describe_gpus(checkup) + describe_findings(diagnose(checkup)));
  return 0;
}

}  // namespace

Command doctor_command() {
  const auto as_json = std::make_shared<bool>(false);
  Command command{"doctor", "What a bug report needs, and what holds this machine back",
                  [as_json] { return run_doctor(*as_json); }};
  command.add_json(*as_json);
  return command;
}

}  // namespace sluice::cli
