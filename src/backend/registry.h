#pragma once

// The back ends of this build. Nothing above this folder knows one by name, but for the CPU.

#include <filesystem>
#include <optional>
#include <vector>

#include "backend/device.h"

namespace sluice {

class InputRecorder;
class ThreadPool;

constexpr const char* kCpuBackend = "cpu";
constexpr const char* kAutoDevice = "auto";

struct DeviceSettings {
  ThreadPool& threads;                 // The host's, which must outlive the device.
  std::string highest_isa;             // A value of SLUICE_ISA, or empty for the best that the CPU has.
  InputRecorder* recorder = nullptr;   // For calibration, on the CPU only.
  std::filesystem::path notes_folder;  // For backend/device_notes.h. If empty, nothing is kept between runs.
  // The registry fills these in for a back end.
  std::optional<int> index;  // The N of a name such as vulkan:N.
  bool is_unasked = false;   // By --device auto.
};

// The best first.
enum class GpuKind : uint8_t { kDiscrete, kIntegrated, kSoftware };

struct ListedGpu {
  std::string name;
  GpuKind kind = GpuKind::kDiscrete;
  size_t memory_bytes = 0;  // 0 if unknown.
  std::string driver;
  std::string problem;  // Why it cannot be used, if so.
  uint32_t vendor = 0;  // Its maker's PCI number, where a back end serves several makers.
};

struct Backend {
  const char* name;
  // Whether the machine seems to have such a GPU, so that --device auto should try it. It must be quick.
  bool (*is_worth_trying)();
  // Fails with the reason, and the way out, if there is no device that it can use.
  std::unique_ptr<Device> (*open)(const DeviceSettings& settings);
  // Of the host's memory. Merely starting the driver could break a smaller ceiling.
  size_t least_budget_bytes = 0;
  // Its GPUs, by index. Fails as open() does without a driver. Null for a back end that has only one device.
  std::vector<ListedGpu> (*list)() = nullptr;
  // Whether --device auto first holds a device to backend/trial.h, since its GPUs and drivers are of all sorts.
  bool needs_trial = false;
};

// The GPUs', in the order that --device auto tries them.
const std::vector<Backend>& gpu_backends();
// For tests, before any thread starts.
void add_gpu_backend(const Backend& backend);

// What --device takes: auto, cpu, and then the GPUs'.
std::vector<std::string> device_names();
// Also true for one GPU of a back end, as in vulkan:1, whether or not the machine has it.
bool is_device_name(std::string_view name);
// Fails for a name that is no back end's.
std::unique_ptr<Device> open_device(std::string_view name, const DeviceSettings& settings);
// For --device auto. Fails with the reason if the back end has no GPU that is better than the CPU, or if
// the user's budget is too small for its driver.
std::unique_ptr<Device> open_unasked(const Backend& backend, const DeviceSettings& settings,
                                     std::optional<size_t> host_budget);

// For back ends: the index that the settings name, or else that of the best GPU. Fails if that one cannot be used.
int choose_gpu(const Backend& backend, std::span<const ListedGpu> gpus, const DeviceSettings& settings);

}  // namespace sluice
