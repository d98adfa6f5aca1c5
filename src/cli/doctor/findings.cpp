#include "cli/doctor/findings.h"

#include "backend/cuda/cuda_backend.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/encoding/ascii.h"
#include "cli/doctor/names.h"
#include "store/suggestions.h"

namespace sluice::cli {
namespace {

// Between the best that SATA gives and the least that NVMe does, in bytes a second.
constexpr double kSlowDisk = 0.8e9;
constexpr const char* kMoveStore = "Set SLUICE_HOME to a folder on an internal SSD, best an NVMe one.";

class Diagnosis {
 public:
  explicit Diagnosis(const Checkup& checkup)
      : checkup_(checkup), system_(checkup.system), store_(checkup.store), config_(checkup.config) {
    check_cpu();
    check_memory();
    check_store();
    check_reads();
    check_gpus();
    check_installation();
  }

  std::vector<Finding> findings;

 private:
  void add(std::string id, std::string problem, std::string way_out) {
    findings.push_back({std::move(id), std::move(problem), std::move(way_out)});
  }

  bool is_set_to(const std::string& variable, std::string_view value) const {
    const auto found = checkup_.variables.find(variable);
    return found != checkup_.variables.end() && lowercase(found->second) == value;
  }

  void check_cpu() {
    const CpuCheckup& cpu = checkup_.cpu;
    if (!cpu.problem.empty()) add("isa-variable", cpu.problem + ".", "Unset SLUICE_ISA.");
    if (cpu.instruction_set != cpu.best_instruction_set) {
      add("isa-variable",
          fmt::format("SLUICE_ISA holds the processor to {}, though it has {}.", cpu.instruction_set,
                      cpu.best_instruction_set),
          "Unset SLUICE_ISA.");
    }
    if (cpu.best_instruction_set == "scalar") {
      add("no-simd", "The processor offers neither AVX2 nor NEON's dot products, so it computes many times slower.",
          system_.is_virtual ? "Set the virtual machine's CPU type to that of its host."
                             : "Use a GPU, or a machine with a newer processor.");
    }
    if (cpu.threads < system_.cores) {
      add("cpu-quota", fmt::format("A cgroup's quota allows only {} of the {} cores.", cpu.threads, system_.cores),
          "Raise it with Docker's --cpus or systemd's CPUQuota.");
    }
    if (const int threads = config_.threads.value_or(cpu.threads); threads < cpu.threads) {
      add("config-threads", fmt::format("The config file allows only {} of the {} cores.", threads, cpu.threads),
          fmt::format("Remove `threads` from {}.", config_.file));
    }
    if (system_.saves_power)
      add("power-saving", "The machine is in a power-saving mode.", "Choose the balanced or the performance mode.");
  }

  void check_memory() {
    const MemoryFacts& memory = checkup_.memory;
    const std::string budget = describe_size(checkup_.budget_bytes);
    if (memory.cgroup) {
      add("memory-cgroup",
          fmt::format("A cgroup limits memory to {} of the machine's {}, so fewer experts stay cached.",
                      describe_size(memory.cgroup->bytes), describe_size(memory.total_bytes)),
          "Raise it with Docker's --memory, or systemd's MemoryMax and MemoryHigh.");
    } else if (memory.available_bytes < memory.total_bytes / 2) {
      add("memory-in-use",
          fmt::format("Other programs hold more than half of the memory, which leaves {}.",
                      describe_size(memory.available_bytes)),
          checkup_.has_background_server ? "See `sluice ps` for the models of the background server, or close others."
                                         : "Close those that you do not need, so that more experts stay cached.");
    }
    if (const FirstChoice model = first_choice(); checkup_.budget_bytes < model.budget_bytes) {
      add("memory-small",
          fmt::format("A budget of {} is too small for {}, which needs {}.", budget, model.name,
                      describe_size(model.budget_bytes)),
          config_.memory_bytes ? fmt::format("Raise `memory` in {}, or run a smaller model.", config_.file)
          : system_.is_wsl     ? "Raise `memory` in Windows's .wslconfig, and run `wsl --shutdown`."
                               : "Free some memory, or run a smaller model.");
    }
    if (config_.memory_bytes > memory.total_bytes) {
      add("config-memory", fmt::format("The config file's budget of {} is more than the machine has.", budget),
          fmt::format("Lower `memory` in {}, or remove it.", config_.file));
    }
    if (system_.refuses_huge_pages) {
      add("no-huge-pages", "Transparent huge pages are off, which makes reading weights from memory slower.",
          "As root, write madvise to /sys/kernel/mm/transparent_hugepage/enabled.");
    }
  }

  void check_store() {
    if (!store_.problem.empty()) {
      add("store-unwritable", fmt::format("No model can be stored: {}.", store_.problem),
          "Set SLUICE_HOME to a folder that you can write to.");
    }
    if (const FirstChoice model = first_choice();
        store_.models == 0 && store_.free_bytes.value_or(UINT64_MAX) < model.download_bytes) {
      add("disk-full",
          fmt::format("The store's disk has {} free, and {} takes {}.", describe_size(store_.free_bytes.value_or(0)),
                      model.name, describe_size(model.download_bytes)),
          "Make room, or set SLUICE_HOME to a folder on another SSD.");
    }
    check_disk();
    if (store_.storage.caches_direct_reads) {
      add("zfs", "Unless a dataset is set otherwise, ZFS before 2.3 keeps a second copy of the experts in its cache.",
          "Give the store a dataset of its own, with primarycache=metadata and compression=off.");
    }
    if (store_.storage.forces_compression) {
      add("compression", "The file system compresses every file, so a model that is copied there reads slowly.",
          "Mount it with compress in place of compress-force, or fetch models with `sluice pull`.");
    }
  }

  void check_disk() {
    const StorageFacts& storage = store_.storage;
    const std::string place = fmt::format("The store is on a {}", storage_name(storage.kind));
    const std::string slow = place + ", where reading an expert takes far longer than on an SSD.";
    switch (storage.kind) {
      case StorageKind::kHardDisk:
      case StorageKind::kMemoryCard: return add("slow-disk", slow, kMoveStore);
      case StorageKind::kNetwork: return add("network-drive", slow, kMoveStore);
      case StorageKind::kWindowsDrive:
        return add("windows-drive", slow, "Set SLUICE_HOME to a folder in WSL's own file system, such as ~/sluice.");
      case StorageKind::kHostShare:
        return add("shared-folder", slow,
                   "Set SLUICE_HOME to a folder on the guest's own disk, or on a Docker volume.");
      case StorageKind::kMemory:
        return add("ram-disk", place + ", so a model takes its whole size in memory beside the budget.", kMoveStore);
      default: break;
    }
    if (storage.is_fuse) {
      return add("fuse", "The store's file system runs through FUSE, which passes every read to another program.",
                 "Set SLUICE_HOME to a folder on ext4, XFS or Btrfs. For NTFS, mount with the kernel's ntfs3.");
    }
    if (const double speed = checkup_.speeds.disk.value_or(kSlowDisk); speed < kSlowDisk) {
      add("slow-disk",
          fmt::format("The store's disk reads at {:.2f} GB/s, which bounds a model that does not fit in memory.",
                      speed / 1e9),
          storage.kind == StorageKind::kNvme ? "Measure again while no other program uses the disk." : kMoveStore);
    }
  }

  void check_reads() {
    if (is_set_to("SLUICE_OS", "posix")) {
      return add("os-variable", "SLUICE_OS=posix turns off direct reads and all else that is special to this system.",
                 "Unset SLUICE_OS.");
    }
    if (store_.reads_directly == false) {
      add("no-direct-reads", "The store's file system refuses direct reads, so experts pass through the page cache.",
          "Set SLUICE_HOME to a folder on ext4, XFS or Btrfs.");
    }
    if (!store_.has_io_uring && system_.kernel.starts_with("Linux")) {
      add("no-io-uring", "io_uring is not in use, so threads read the experts and take time from the computation.",
          is_set_to("SLUICE_IO", "pool") ? "Unset SLUICE_IO."
          : system_.is_container         ? "Give the container a seccomp profile that allows io_uring's three calls."
                                 : "It needs Linux 5.6 or later, with the sysctl kernel.io_uring_disabled at 0.");
    }
  }

  const BackendGpus* find_backend(const Backend& backend) const {
    const auto found = std::ranges::find(checkup_.gpus.backends, backend.name, &BackendGpus::backend);
    return found == checkup_.gpus.backends.end() ? nullptr : &*found;
  }

  bool is_listed(const GpuCard& card, const Backend& backend) const {
    const BackendGpus* found = find_backend(backend);
    return found && std::ranges::any_of(found->gpus, [&](const ListedGpu& gpu) {
             return &backend == &kCudaBackend || card.pci_id.starts_with(fmt::format("{:04x}:", gpu.vendor));
           });
  }

  // The first of the steps from the bus to a back end that fails.
  void check_card(const GpuCard& card) {
    const bool is_nvidia = card.vendor == GpuVendor::kNvidia;
    const Backend& backend = is_nvidia ? kCudaBackend : kVulkanBackend;
    if (is_listed(card, backend)) return;
    const std::string gpu = fmt::format("The {} GPU {}", vendor_name(card.vendor), card.pci_id);
    const std::string& driver = card.kernel_driver;
    if (driver == "vfio-pci") {
      add("gpu-driver", gpu + " is set aside for a virtual machine.",
          "Bind it to its own driver in place of vfio-pci.");
    } else if (is_nvidia && driver != "nvidia") {
      add("gpu-driver", gpu + " lacks NVIDIA's own driver, which CUDA needs.",
          "Install it (nvidia-driver on Debian) and restart. With Secure Boot, its key must be enrolled.");
    } else if (driver.empty()) {
      add("gpu-driver", gpu + " has no kernel driver.", "Install a newer kernel and the GPU's firmware package.");
    } else if (driver == "radeon") {
      add("gpu-driver", gpu + " runs on the radeon driver, which has no Vulkan.",
          "Switch it to amdgpu, if that supports the card.");
    } else if (card.access == GpuCard::Access::kDenied && !system_.is_container) {
      add("gpu-permission", fmt::format("{} is closed to you: {} cannot be opened.", gpu, card.device_file.string()),
          "Join the group that owns that file, usually render or video, and log in again.");
    } else if (card.access != GpuCard::Access::kGranted && system_.is_container) {
      add("gpu-container", gpu + " is not open to this container.",
          is_nvidia ? "Start the container with --gpus all."
                    : "Start the container with --device /dev/dri, and with --group-add for that file's group.");
    } else if (is_nvidia && checkup_.variables.contains("CUDA_VISIBLE_DEVICES")) {
      add("gpu-variable", gpu + " may be hidden by CUDA_VISIBLE_DEVICES.", "Unset CUDA_VISIBLE_DEVICES.");
    } else if (const BackendGpus* found = find_backend(backend); found && !found->problem.empty()) {
      add("gpu-back-end", fmt::format("{} cannot be used with {}.", gpu, backend.name), as_cause(found->problem));
    } else {
      add("gpu-back-end", gpu + " is not among those that Vulkan lists.",
          "Install its Vulkan driver (mesa-vulkan-drivers on Debian).");
    }
  }

  void check_configured_device() {
    const std::string way_out = fmt::format("Remove `device` from {}.", config_.file);
    if (config_.device == kCpuBackend && checkup_.gpus.automatic != kCpuBackend)
      add("config-device", "The config file keeps Sluice off a GPU that it could use.", way_out);
    for (const BackendGpus& found : checkup_.gpus.backends) {
      if (config_.device.starts_with(found.backend) && found.gpus.empty())
        add("config-device", fmt::format("The config file asks for {}, which finds no GPU.", found.backend), way_out);
    }
  }

  void check_gpus() {
    const GpuCheckup& gpus = checkup_.gpus;
    check_configured_device();
    const bool wants_vulkan = config_.device.starts_with(kVulkanBackend.name);
    if (gpus.automatic == kCudaBackend.name && !wants_vulkan) return;  // No other GPU would be taken.
    for (const GpuCard& card : gpus.cards) check_card(card);
    bool has_usable = false;
    for (const BackendGpus& found : gpus.backends) {
      for (const ListedGpu& gpu : found.gpus) {
        if (gpu.kind == GpuKind::kSoftware) continue;
        has_usable |= gpu.problem.empty();
        if (gpu.problem.empty()) continue;
        add("gpu-unusable", fmt::format("{} cannot be used with {}: {}.", gpu.name, found.backend, gpu.problem),
            "Update its driver. If the GPU itself is too old, Sluice runs without it.");
      }
    }
    if (has_usable && gpus.automatic == kCpuBackend && !gpus.refusal.empty() && !gpus.is_cpu_quicker)
      add("gpu-passed-over", "Sluice runs on the CPU although there is a GPU.", as_cause(gpus.refusal));
    // WSL shows no GPU on the PCI bus.
    if (const BackendGpus* cuda = find_backend(kCudaBackend); system_.is_wsl && !has_usable && cuda) {
      add("gpu-wsl", fmt::format("No GPU can be used in WSL: {}.", cuda->problem),
          "For an NVIDIA GPU, use WSL 2 and a build with CUDA, and install the driver in Windows only.");
    }
  }

  void check_installation() {
    if (!config_.is_valid) {
      add("config", fmt::format("{} has an error, which stops every command that reads it.", config_.file),
          "Run `sluice info demo` to see the error, and correct the file.");
    }
    if (!checkup_.reads_pdfs)
      add("no-pdf", "This installation lacks PDFium, so it cannot read PDFs.",
          "docs/documents.md tells how to add it.");
  }

  // An error's message, which holds its own way out.
  static std::string as_cause(const std::string& message) { return fmt::format("The cause: {}.", message); }

  const Checkup& checkup_;
  const SystemFacts& system_;
  const StoreCheckup& store_;
  const ConfigCheckup& config_;
};

}  // namespace

std::vector<Finding> diagnose(const Checkup& checkup) { return Diagnosis(checkup).findings; }

}  // namespace sluice::cli
