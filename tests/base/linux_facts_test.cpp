#include "base/os/linux_facts.h"

#include "base/os/linux_limits.h"
#include "base/sizes.h"
#include "support/unit.h"

namespace sluice {
namespace {

class LinuxRoot : public testing::Test {
 protected:
  LinuxRoot() { root_.write("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 5 kB\nMemAvailable: 8388608 kB\n"); }

  // `rest` is the type, the source and the options.
  void mount(std::string_view point, std::string_view rest, std::string_view from = "/",
             std::string_view device = "0:30") {
    mounts_ += fmt::format("36 27 {} {} {} rw,relatime shared:9 - {}\n", device, from, point, rest);
    root_.write("proc/self/mountinfo", mounts_);
  }

  void join_version_2(std::string_view group) {
    mount("/sys/fs/cgroup", "cgroup2 cgroup2 rw,nsdelegate");
    root_.write("proc/self/cgroup", fmt::format("0::{}\n", group));
  }

  void set(const std::string& file, size_t number) {
    root_.write("sys/fs/cgroup/" + file, fmt::format("{}\n", number));
  }

  void set_arc(size_t size, size_t least, size_t evictable) {
    root_.write("proc/spl/kstat/zfs/arcstats",
                fmt::format("9 1 0x01 147 39984 1 2\nname type data\nc 4 {}\nc_min 4 {}\nsize 4 {}\ndata_size 4 7\n"
                            "mru_evictable_data 4 {}\nmru_ghost_evictable_data 4 {}\nmfu_evictable_data 4 {}\n",
                            15 * kGiB, least, size, evictable / 4, 9 * kGiB, evictable / 4 * 3));
  }

  void link(const std::string& name, const std::string& target) {
    std::filesystem::create_directories((root_.path() / name).parent_path());
    std::filesystem::create_directories(root_.path() / target);
    std::filesystem::create_symlink(root_.path() / target, root_.path() / name);
  }

  // Returns the folder of its first partition.
  std::string add_disk(const std::string& path, bool rotates) {
    const std::string disk = "sys/devices/" + path;
    root_.write(disk + "/queue/rotational", rotates ? "1\n" : "0\n");
    root_.write(disk + "/device/model", fmt::format("Model of {}   \n", path.substr(path.rfind('/') + 1)));
    root_.write(disk + "/part1/partition", "1\n");
    return disk + "/part1";
  }

  MemoryFacts memory() const { return memory_facts(root_.path()); }
  StorageFacts storage(const char* folder) const { return storage_facts(folder, root_.path()); }

  ScratchFolder root_;
  std::string mounts_;
};

TEST_F(LinuxRoot, MemoryFollowsTheTightestCgroup) {
  join_version_2("/user/job");
  root_.write("sys/fs/cgroup/user/job/memory.max", "max\n");
  EXPECT_EQ(memory().total_bytes, 16 * kGiB);
  EXPECT_EQ(memory().available_bytes, 8 * kGiB);
  EXPECT_FALSE(memory().cgroup);

  // The parent's limit is the higher, but its other children have used most of it.
  set("user/job/memory.max", 3 * kGiB);
  set("user/memory.max", 6 * kGiB);
  set("user/memory.current", 5 * kGiB);
  EXPECT_EQ(memory().available_bytes, kGiB);
  EXPECT_EQ(memory().cgroup.value_or(CgroupLimit()).file, root_.path() / "sys/fs/cgroup/user/memory.max");
  set("user/memory.current", kGiB);
  EXPECT_EQ(memory().available_bytes, 3 * kGiB);
  set("user/job/memory.high", 2 * kGiB);
  EXPECT_EQ(memory().available_bytes, 2 * kGiB);
  EXPECT_EQ(memory().cgroup.value_or(CgroupLimit()).file, root_.path() / "sys/fs/cgroup/user/job/memory.high");
  set("user/job/memory.current", 2 * kGiB + 1);
  EXPECT_EQ(memory().available_bytes, 0);
}

TEST_F(LinuxRoot, ACgroupsCachesAreAvailableButNotItsSharedMemory) {
  join_version_2("/");
  set("memory.max", 6 * kGiB);
  set("memory.current", 6 * kGiB);
  root_.write("sys/fs/cgroup/memory.stat",
              fmt::format("file {}\nshmem {}\ninactive_file {}\nactive_file {}\nslab_reclaimable {}\n", 4 * kGiB, kGiB,
                          2 * kGiB, kGiB, kGiB / 2));
  EXPECT_EQ(memory().available_bytes, 3 * kGiB + kGiB / 2);
}

TEST_F(LinuxRoot, AContainerSeesOnlyItsPartOfVersion1) {
  mount("/sys/fs/cgroup/memory", "cgroup cgroup rw,memory", "/docker/abc");
  mount("/sys/fs/cgroup/cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct", "/docker/abc");
  root_.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc/job\n0::/\n");
  set("memory/memory.limit_in_bytes", 4 * kGiB);
  set("memory/memory.usage_in_bytes", 3 * kGiB);
  root_.write("sys/fs/cgroup/memory/memory.stat", fmt::format("inactive_file 1\ntotal_inactive_file {}\n", 2 * kGiB));
  EXPECT_EQ(memory().available_bytes, 3 * kGiB);
  set("memory/job/memory.limit_in_bytes", 2 * kGiB);
  EXPECT_EQ(memory().available_bytes, 2 * kGiB);

  set("cpu,cpuacct/cpu.cfs_quota_us", 300000);
  set("cpu,cpuacct/cpu.cfs_period_us", 100000);
  EXPECT_EQ(cpu_quota(root_.path()), 3);
}

TEST_F(LinuxRoot, Version1TellsTheLimitOfAHiddenParent) {
  mount("/sys/fs/cgroup/memory", "cgroup cgroup rw,memory", "/pod/abc");
  root_.write("proc/self/cgroup", "4:memory:/pod/abc\n");
  set("memory/memory.limit_in_bytes", 9223372036854771712U);
  set("memory/memory.usage_in_bytes", kGiB / 2);
  EXPECT_FALSE(memory().cgroup);
  root_.write("sys/fs/cgroup/memory/memory.stat", fmt::format("hierarchical_memory_limit {}\n", 2 * kGiB));
  EXPECT_EQ(memory().available_bytes, 1536 * kMiB);
}

TEST_F(LinuxRoot, AnotherGroupsLimitDoesNotApply) {
  join_version_2("/../outside");
  set("memory.max", kGiB);
  EXPECT_EQ(memory().available_bytes, 8 * kGiB);
}

TEST_F(LinuxRoot, ZfsGivesBackItsEvictableDataDownToItsMinimum) {
  set_arc(6 * kGiB, kGiB, 4 * kGiB);
  EXPECT_EQ(memory().zfs_cache_bytes, 4 * kGiB);
  EXPECT_EQ(memory().available_bytes, 12 * kGiB);
  set_arc(6 * kGiB, 5 * kGiB, 4 * kGiB);
  EXPECT_EQ(memory().available_bytes, 9 * kGiB);
  set_arc(kGiB / 2, kGiB, kGiB / 4);
  EXPECT_EQ(memory().available_bytes, 8 * kGiB);
}

TEST_F(LinuxRoot, ZfsLiftsNoContainersLimit) {
  set_arc(6 * kGiB, kGiB, 4 * kGiB);
  join_version_2("/");
  set("memory.max", 10 * kGiB);
  EXPECT_EQ(memory().available_bytes, 10 * kGiB);
  mount("/proc/meminfo", "fuse.lxcfs lxcfs rw", "/proc/meminfo");
  EXPECT_EQ(memory().available_bytes, 8 * kGiB);
}

TEST_F(LinuxRoot, OnlyAnOldZfsCachesDirectReads) {
  mount("/", "ext4 /dev/root rw");
  mount("/tank", "zfs tank rw");
  EXPECT_FALSE(storage("/home").caches_direct_reads);
  for (const auto& [version, caches] : {std::pair{"2.2.7-1", true}, {"2.3.0-1", false}, {"2.10.1", false}}) {
    root_.write("sys/module/zfs/version", fmt::format("{}\n", version));
    EXPECT_EQ(storage("/tank/models").caches_direct_reads, caches) << version;
  }
}

TEST_F(LinuxRoot, TheCpuQuotaIsWholeCpus) {
  join_version_2("/job");
  root_.write("sys/fs/cgroup/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root_.path()), std::nullopt);
  root_.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota(root_.path()), 2);
}

TEST_F(LinuxRoot, AFolderIsOnTheLastMountAboveIt) {
  mount("/", "ext4 /dev/root rw");
  mount("/mnt/c", R"(9p C:\134 rw,aname=drvfs;path=C:\;uid=1000)");
  mount(R"(/mnt/my\040nas)", "nfs4 nas:/models rw");
  mount("/mnt/ram", "xfs /dev/sdz rw");
  mount("/mnt/ram", "tmpfs tmpfs rw");
  mount("/mnt/host", "virtiofs share rw");
  mount("/mnt/ntfs", "fuseblk /dev/sdy rw");
  EXPECT_EQ(storage("/mnt/c/Users").kind, StorageKind::kWindowsDrive);
  EXPECT_EQ(storage("/mnt/cache").file_system, "ext4");
  EXPECT_EQ(storage("/mnt/my nas/a").kind, StorageKind::kNetwork);
  EXPECT_EQ(storage("/mnt/ram").kind, StorageKind::kMemory);
  EXPECT_EQ(storage("/mnt/host").kind, StorageKind::kHostShare);
  EXPECT_TRUE(storage("/mnt/ntfs").is_fuse);
  EXPECT_FALSE(storage("/").is_fuse);
}

TEST_F(LinuxRoot, TheDiskIsFoundUnderEncryptionAndBtrfs) {
  link("sys/devices/virtual/block/dm-0/slaves/nvme0n1p1", add_disk("pci0/nvme/nvme0n1", false));
  root_.write("sys/devices/virtual/block/dm-0/dm/uuid", "CRYPT-LUKS2-12\n");
  link("sys/class/block/dm-0", "sys/devices/virtual/block/dm-0");
  link("dev/mapper/luks", "dev/dm-0");
  mount("/home", "btrfs /dev/mapper/luks rw,compress=zstd:1,ssd");
  const StorageFacts home = storage("/home/a");
  EXPECT_EQ(home.kind, StorageKind::kNvme);
  EXPECT_EQ(home.disk_model, "Model of nvme0n1");
  EXPECT_TRUE(home.is_encrypted && home.is_compressed);
  EXPECT_FALSE(home.forces_compression);
  mount("/home", "btrfs /dev/mapper/luks rw,compress-force=zstd:3");
  EXPECT_TRUE(storage("/home/a").forces_compression);
}

TEST_F(LinuxRoot, OnlyARealDiskIsBelievedToRotate) {
  const std::string ssd = add_disk("pci0/ata1/block/sda", false), hard = add_disk("pci0/ata2/block/sdb", true);
  link("sys/dev/block/8:1", ssd);
  link("sys/dev/block/8:33", add_disk("pci0/usb2/block/sdc", true));
  link("sys/dev/block/9:0", "sys/devices/virtual/block/md0");
  link("sys/devices/virtual/block/md0/slaves/sda1", ssd);
  link("sys/devices/virtual/block/md0/slaves/sdb1", hard);
  mount("/ssd", "ext4 /dev/sda1 rw", "/", "8:1");
  mount("/usb", "ext4 /dev/sdc1 rw", "/", "8:33");
  mount("/raid", "ext4 /dev/md0 rw", "/", "9:0");
  EXPECT_EQ(storage("/ssd").kind, StorageKind::kSsd);
  EXPECT_EQ(storage("/usb").kind, StorageKind::kUsbDisk);
  EXPECT_EQ(storage("/raid").kind, StorageKind::kHardDisk);
  root_.write("proc/cpuinfo", "flags\t\t: fpu hypervisor avx2\n");
  EXPECT_EQ(storage("/raid").kind, StorageKind::kVirtualDisk);
}

TEST_F(LinuxRoot, GpusAreFoundOnTheBusWithOrWithoutADriver) {
  const auto add = [&](const std::string& slot, const char* vendor, const char* kind, const std::string& driver) {
    const std::string folder = "sys/bus/pci/devices/" + slot;
    root_.write(folder + "/vendor", vendor);
    root_.write(folder + "/device", "0x2684\n");
    root_.write(folder + "/class", kind);
    if (!driver.empty()) link(folder + "/driver", "sys/bus/pci/drivers/" + driver);
  };
  add("0", "0x8086\n", "0x030000\n", "i915");
  add("1", "0x10de\n", "0x030200\n", "nvidia");
  add("2", "0x10de\n", "0x040300\n", "snd_hda_intel");
  add("3", "0x1002\n", "0x038000\n", "");
  add("4", "0x1a03\n", "0x030000\n", "ast");
  root_.write("sys/bus/pci/devices/0/drm/card0/dev", "");
  root_.write("sys/bus/pci/devices/0/drm/renderD128/dev", "");
  root_.write("dev/dri/renderD128", "");
  root_.write("sys/module/nvidia/version", "550.163.01\n");

  const std::vector<GpuCard> cards = gpu_cards(root_.path());
  ASSERT_EQ(cards.size(), 3);
  EXPECT_EQ(cards[0].device_file, "/dev/dri/renderD128");
  EXPECT_EQ(cards[0].access, GpuCard::Access::kGranted);
  EXPECT_EQ(cards[1].pci_id, "10de:2684");
  EXPECT_EQ(cards[1].driver_version, "550.163.01");
  EXPECT_EQ(cards[1].access, GpuCard::Access::kMissing);
  EXPECT_EQ(cards[2].vendor, GpuVendor::kAmd);
  EXPECT_EQ(cards[2].kernel_driver, "");
}

TEST_F(LinuxRoot, TheSystemIsNamed) {
  root_.write("etc/os-release", "NAME=\"Debian\"\nPRETTY_NAME=\"Debian GNU/Linux 13\"\n");
  root_.write("proc/cpuinfo", "model\t\t: 7\nmodel name\t: Some CPU @ 2GHz\n");
  root_.write("sys/firmware/acpi/platform_profile", "balanced\n");
  root_.write("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n");
  const SystemFacts plain = system_facts({.kernel = "Linux 6.12.0"}, root_.path());
  EXPECT_EQ(plain.name, "Debian GNU/Linux 13");
  EXPECT_EQ(plain.processor, "Some CPU @ 2GHz");
  EXPECT_FALSE(plain.is_wsl || plain.is_container || plain.saves_power || plain.refuses_huge_pages);

  root_.write(".dockerenv", "");
  root_.write("sys/firmware/acpi/platform_profile", "low-power\n");
  root_.write("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n");
  const SystemFacts other = system_facts({.kernel = "Linux 6.6.87.2-microsoft-standard-WSL2"}, root_.path());
  EXPECT_TRUE(other.is_wsl && other.is_container && other.saves_power && other.refuses_huge_pages);
}

}  // namespace
}  // namespace sluice
