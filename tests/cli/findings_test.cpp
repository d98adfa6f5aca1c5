#include "cli/doctor/findings.h"

#include <fmt/ranges.h>

#include "support/unit.h"

namespace sluice::cli {
namespace {

class Findings : public testing::Test {
 protected:
  std::string ids() const {
    std::vector<std::string> ids;
    for (const Finding& finding : diagnose(laptop_)) ids.push_back(finding.id);
    return fmt::format("{}", fmt::join(ids, " "));
  }

  testing::AssertionResult finds(std::string_view id, std::string_view way_out) const {
    if (ids() != id) return testing::AssertionFailure() << "the findings are: " << ids();
    const std::string actual = diagnose(laptop_).front().way_out;
    return testing::AssertionResult(actual.find(way_out) != std::string::npos) << "the way out is: " << actual;
  }

  Checkup laptop_{.system = {.kernel = "Linux 6.12", .logical_cpus = 16, .cores = 8},
                  .cpu = {"avx2", "avx2", 8},
                  .memory = {16 * kGiB, 12 * kGiB},
                  .budget_bytes = 10 * kGiB,
                  .store = {"~/models", {"ext4", StorageKind::kNvme}, 100 * kGiB, true, true},
                  .speeds = {40e9, 3e9},
                  .reads_pdfs = true,
                  .gpus = {.backends = {{"cuda", {}, "this build has no CUDA"}, {"vulkan", {}, "no loader"}}}};
  std::vector<GpuCard>& cards_ = laptop_.gpus.cards;
  BackendGpus& cuda_ = laptop_.gpus.backends[0];
  BackendGpus& vulkan_ = laptop_.gpus.backends[1];
};

TEST_F(Findings, AGoodLaptopWithoutAGpuHasNone) { EXPECT_EQ(ids(), ""); }

TEST_F(Findings, AVirtualMachineMayHideInstructions) {
  laptop_.cpu = {"scalar", "scalar", 8};
  EXPECT_TRUE(finds("no-simd", "newer processor"));
  laptop_.system.is_virtual = true;
  EXPECT_TRUE(finds("no-simd", "CPU type"));
}

TEST_F(Findings, AQuotaCountsOnlyIfItCostsThreads) {
  laptop_.system.cpu_quota = 8;
  EXPECT_EQ(ids(), "");
  laptop_.system.cpu_quota = laptop_.cpu.threads = 2;
  EXPECT_TRUE(finds("cpu-quota", "--cpus"));
}

TEST_F(Findings, LittleMemoryIsBlamedOnItsCause) {
  laptop_.memory.available_bytes = 4 * kGiB;
  EXPECT_TRUE(finds("memory-in-use", "Close"));
  laptop_.has_background_server = true;
  EXPECT_TRUE(finds("memory-in-use", "sluice ps"));
  laptop_.memory.cgroup = {"memory.max", 4 * kGiB};
  EXPECT_TRUE(finds("memory-cgroup", "MemoryMax"));
  laptop_.budget_bytes = kGiB;
  EXPECT_EQ(ids(), "memory-cgroup memory-small");
}

TEST_F(Findings, ASlowPlaceIsNamedOnce) {
  laptop_.speeds.disk = 0.1e9;
  EXPECT_TRUE(finds("slow-disk", "Measure again"));
  laptop_.store.storage.is_fuse = true;
  EXPECT_TRUE(finds("fuse", "ntfs3"));
  for (const auto& [kind, id] : {std::pair(StorageKind::kHardDisk, "slow-disk"),
                                 {StorageKind::kNetwork, "network-drive"},
                                 {StorageKind::kWindowsDrive, "windows-drive"},
                                 {StorageKind::kHostShare, "shared-folder"},
                                 {StorageKind::kMemory, "ram-disk"}}) {
    laptop_.store.storage.kind = kind;
    EXPECT_TRUE(finds(id, "SLUICE_HOME"));
  }
}

TEST_F(Findings, FileSystemsHaveTheirOwnWaysOut) {
  laptop_.store.storage = {.file_system = "zfs"};
  EXPECT_EQ(ids(), "");
  laptop_.store.storage.caches_direct_reads = true;
  EXPECT_TRUE(finds("zfs", "primarycache"));
  laptop_.store.storage = {.file_system = "btrfs", .is_compressed = true};
  EXPECT_EQ(ids(), "");
  laptop_.store.storage.forces_compression = true;
  laptop_.store.reads_directly = false;
  EXPECT_EQ(ids(), "compression no-direct-reads");
}

TEST_F(Findings, AFullDiskMattersUntilAModelIsStored) {
  laptop_.store.free_bytes = 10 * kGiB;
  EXPECT_EQ(ids(), "disk-full");
  laptop_.store.models = 1;
  EXPECT_EQ(ids(), "");
}

TEST_F(Findings, OnlyLinuxCanLackIoUring) {
  laptop_.store.has_io_uring = false;
  EXPECT_TRUE(finds("no-io-uring", "io_uring_disabled"));
  laptop_.system.is_container = true;
  EXPECT_TRUE(finds("no-io-uring", "seccomp"));
  laptop_.system.kernel = "Darwin 24.0";
  EXPECT_EQ(ids(), "");
}

TEST_F(Findings, AnAmdCardIsLedStepByStepToVulkan) {
  cards_ = {{GpuVendor::kAmd, "1002:73df"}};
  EXPECT_TRUE(finds("gpu-driver", "firmware"));
  cards_[0] = {GpuVendor::kAmd, "1002:73df", "amdgpu", "", "/dev/dri/renderD128", GpuCard::Access::kDenied};
  EXPECT_TRUE(finds("gpu-permission", "render"));
  cards_[0].access = GpuCard::Access::kGranted;
  EXPECT_TRUE(finds("gpu-back-end", "no loader"));
  vulkan_ = {"vulkan", {{"llvmpipe", GpuKind::kSoftware}}};
  EXPECT_TRUE(finds("gpu-back-end", "mesa-vulkan-drivers"));
  vulkan_.gpus.push_back({"Radeon RX 6700 XT", GpuKind::kDiscrete, 0, "radv", "it lacks Vulkan 1.3", 0x1002});
  EXPECT_TRUE(finds("gpu-unusable", "Update"));
  vulkan_.gpus[1].problem = "";
  laptop_.gpus.refusal = "it gave wrong results";
  EXPECT_TRUE(finds("gpu-passed-over", "wrong results"));
  laptop_.gpus.is_cpu_quicker = true;
  EXPECT_EQ(ids(), "");
  laptop_.gpus.is_cpu_quicker = false;
  laptop_.gpus.automatic = "vulkan";
  EXPECT_EQ(ids(), "");
}

TEST_F(Findings, AnNvidiaCardIsLedToCudaAlsoBesideAWorkingGpu) {
  vulkan_ = {"vulkan", {{"Intel(R) Iris(R) Xe Graphics", GpuKind::kIntegrated, 0, "", "", 0x8086}}};
  cards_ = {{GpuVendor::kIntel, "8086:9a49", "i915"}, {GpuVendor::kNvidia, "10de:25a2", "nouveau"}};
  EXPECT_TRUE(finds("gpu-driver", "nvidia-driver"));
  cards_[1].kernel_driver = "nvidia";
  laptop_.system.is_container = true;
  EXPECT_TRUE(finds("gpu-container", "--gpus all"));
  cards_[1].access = GpuCard::Access::kGranted;
  EXPECT_TRUE(finds("gpu-back-end", "this build has no CUDA"));
  laptop_.variables["CUDA_VISIBLE_DEVICES"] = "";
  EXPECT_TRUE(finds("gpu-variable", "Unset"));
  cuda_ = {"cuda", {{"Tesla T4"}}};
  EXPECT_EQ(ids(), "");
}

TEST_F(Findings, OtherGpusDoNotMatterOnceCudaWorks) {
  cards_ = {{GpuVendor::kIntel, "8086:9a49", "i915"}};
  EXPECT_EQ(ids(), "gpu-back-end");
  laptop_.gpus.automatic = "cuda";
  EXPECT_EQ(ids(), "");
}

TEST_F(Findings, TheConfigFileCanHoldAMachineBack) {
  laptop_.config = {.file = "config.toml", .threads = 2, .device = "cpu"};
  EXPECT_TRUE(finds("config-threads", "`threads` from config.toml"));
  laptop_.config.threads = 8;
  laptop_.gpus.automatic = "cuda";
  EXPECT_TRUE(finds("config-device", "`device` from config.toml"));
  laptop_.config.device = "vulkan:1";
  EXPECT_TRUE(finds("config-device", "`device` from config.toml"));
  laptop_.config.device = "auto";
  laptop_.config.memory_bytes = laptop_.budget_bytes = 17 * kGiB;
  EXPECT_TRUE(finds("config-memory", "Lower `memory`"));
  laptop_.config.memory_bytes = laptop_.budget_bytes = kGiB;
  EXPECT_TRUE(finds("memory-small", "`memory` in config.toml"));
}

TEST_F(Findings, WslHasNoCardToSee) {
  laptop_.system.is_wsl = true;
  EXPECT_TRUE(finds("gpu-wsl", "in Windows"));
  cuda_ = {"cuda", {{"NVIDIA GeForce RTX 4060"}}};
  EXPECT_EQ(ids(), "");
}

}  // namespace
}  // namespace sluice::cli
