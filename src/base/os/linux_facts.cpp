#include "base/os/linux_facts.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>

#include "base/encoding/ascii.h"
#include "base/io/descriptor.h"
#include "base/os/linux_files.h"
#include "base/os/linux_limits.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

bool is_there(const fs::path& path) {
  std::error_code missing;
  return fs::exists(path, missing);
}

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Sorted.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code missing;
  std::vector<fs::path> entries(fs::directory_iterator(folder, missing), {});
  std::ranges::sort(entries);
  return entries;
}

// From a line such as `key : value` or `key="value"`.
std::string read_value(const fs::path& path, std::string_view key, char separator) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t end = line.find(separator);
    if (end == std::string::npos || trimmed(line.substr(0, end)) != key) continue;
    std::erase(line, '"');
    return trimmed(line.substr(end + 1));
  }
  return "";
}

bool runs_under_hypervisor(const fs::path& root) {
  return mentions(read_value(root / "proc/cpuinfo", "flags", ':'), "hypervisor");
}

// Where the files are, if that is no disk of this machine.
StorageKind kind_without_disk(const proc::Mount& mount) {
  if (proc::lists("tmpfs,ramfs", mount.type)) return StorageKind::kMemory;
  if (mount.type == "drvfs" || mentions(mount.options, "aname=drvfs") || mount.source.starts_with("drvfs"))
    return StorageKind::kWindowsDrive;
  if (proc::lists("9p,virtiofs,vboxsf,prl_fs,fakeowner,fuse.vmhgfs-fuse,fuse.grpcfuse", mount.type))
    return StorageKind::kHostShare;
  constexpr std::string_view kNetworkTypes =
      "nfs,nfs4,cifs,smb3,ceph,lustre,gpfs,beegfs,afs,fuse.sshfs,fuse.glusterfs,fuse.rclone,fuse.s3fs,fuse.gcsfuse";
  return proc::lists(kNetworkTypes, mount.type) ? StorageKind::kNetwork : StorageKind::kUnknown;
}

StorageKind kind_of_disk(const fs::path& disk, const fs::path& root) {
  const std::string name = disk.filename();
  if (name.starts_with("nvme")) return StorageKind::kNvme;
  if (name.starts_with("mmcblk")) return StorageKind::kMemoryCard;
  if (name.starts_with("zram")) return StorageKind::kMemory;
  if (name.starts_with("nbd") || name.starts_with("rbd")) return StorageKind::kNetwork;
  if (name.starts_with("loop")) return StorageKind::kUnknown;
  // USB cases and hypervisors say that a disk rotates whether or not it does.
  if (mentions(disk.lexically_relative(root).string(), "/usb")) return StorageKind::kUsbDisk;
  if (name.starts_with("vd") || name.starts_with("xvd") || runs_under_hypervisor(root))
    return StorageKind::kVirtualDisk;
  const std::optional<size_t> rotates = proc::read_number(disk / "queue/rotational");
  return !rotates ? StorageKind::kUnknown : *rotates != 0 ? StorageKind::kHardDisk : StorageKind::kSsd;
}

// Goes down through partitions, encryption, LVM and RAID. Of several disks the slowest counts.
void add_block_device(const fs::path& link, const fs::path& root, StorageFacts& facts) {
  std::error_code missing;
  fs::path device = fs::canonical(link, missing);
  if (missing) return;
  if (is_there(device / "partition")) device = device.parent_path();
  if (proc::read_line(device / "dm/uuid").starts_with("CRYPT-")) facts.is_encrypted = true;
  const std::vector<fs::path> lower = entries_of(device / "slaves");
  for (const fs::path& one : lower) add_block_device(one, root, facts);
  if (const StorageKind kind = kind_of_disk(device, root); lower.empty() && kind > facts.kind) {
    facts.kind = kind;
    facts.disk_model = proc::read_line(device / "device/model");
  }
}

fs::path block_device_of(const proc::Mount& mount, const fs::path& root) {
  fs::path by_number = root / "sys/dev/block" / mount.device;
  if (is_there(by_number) || !mount.source.starts_with("/dev/")) return by_number;
  // Btrfs makes up its device numbers.
  std::error_code missing;
  return root / "sys/class/block" / fs::weakly_canonical(root / mount.source.substr(1), missing).filename();
}

fs::path device_file_of(const fs::path& card, const std::string& driver) {
  if (driver == "nvidia") return "/dev/nvidiactl";
  for (const fs::path& node : entries_of(card / "drm")) {
    if (node.filename().string().starts_with("renderD")) return "/dev/dri" / node.filename();
  }
  return {};
}

// By opening it, since a container's rules for devices do not show in the file's permissions.
GpuCard::Access access_to(const fs::path& file) {
  if (Descriptor(open(file.c_str(), O_RDWR | O_CLOEXEC))) return GpuCard::Access::kGranted;
  return errno == EACCES || errno == EPERM ? GpuCard::Access::kDenied : GpuCard::Access::kMissing;
}

}  // namespace

SystemFacts system_facts(SystemFacts portable, const fs::path& root) {
  SystemFacts facts = std::move(portable);
  facts.name = read_value(root / "etc/os-release", "PRETTY_NAME", '=');
  facts.processor = read_value(root / "proc/cpuinfo", "model name", ':');
  facts.cpu_quota = cpu_quota(root);
  facts.is_wsl = mentions(lowercase(facts.kernel), "microsoft");
  facts.is_virtual = runs_under_hypervisor(root);
  facts.is_container = is_there(root / ".dockerenv") || is_there(root / "run/.containerenv") ||
                       (!facts.is_wsl && is_there(root / "run/systemd/container"));
  facts.saves_power = proc::lists("low-power,quiet,cool", proc::read_line(root / "sys/firmware/acpi/platform_profile"));
  facts.refuses_huge_pages = mentions(proc::read_line(root / "sys/kernel/mm/transparent_hugepage/enabled"), "[never]");
  return facts;
}

StorageFacts storage_facts(const fs::path& folder, const fs::path& root) {
  std::optional<proc::Mount> mount;
  for (const proc::Mount& next : proc::read_mounts(root)) {
    if (proc::path_within(folder, next.point) && (!mount || proc::path_within(next.point, mount->point))) mount = next;
  }
  if (!mount) return {};
  StorageFacts facts{mount->type, kind_without_disk(*mount)};
  facts.is_fuse = mount->type.starts_with("fuse");
  facts.is_compressed = mentions("," + mount->options, ",compress") && !proc::lists(mount->options, "compress=no");
  facts.forces_compression = mentions(mount->options, "compress-force");
  facts.is_encrypted = mount->type == "ecryptfs";
  facts.caches_direct_reads =
      mount->type == "zfs" && strverscmp(proc::read_line(root / "sys/module/zfs/version").c_str(), "2.3") < 0;
  if (facts.kind == StorageKind::kUnknown) add_block_device(block_device_of(*mount, root), root, facts);
  return facts;
}

std::vector<GpuCard> gpu_cards(const fs::path& root) {
  // Other makers' display controllers are those of servers' consoles and of virtual machines.
  const std::map<std::string, GpuVendor> vendors{
      {"0x10de", GpuVendor::kNvidia}, {"0x1002", GpuVendor::kAmd}, {"0x8086", GpuVendor::kIntel}};
  constexpr std::string_view kDisplayClass = "0x03";
  std::vector<GpuCard> cards;
  for (const fs::path& folder : entries_of(root / "sys/bus/pci/devices")) {
    const auto vendor = vendors.find(proc::read_line(folder / "vendor"));
    const std::string device = proc::read_line(folder / "device");
    if (vendor == vendors.end() || !device.starts_with("0x")) continue;
    if (!proc::read_line(folder / "class").starts_with(kDisplayClass)) continue;
    GpuCard card{vendor->second, fmt::format("{}:{}", vendor->first.substr(2), device.substr(2))};
    std::error_code unbound;
    card.kernel_driver = fs::read_symlink(folder / "driver", unbound).filename();
    if (!unbound) card.driver_version = proc::read_line(root / "sys/module" / card.kernel_driver / "version");
    card.device_file = device_file_of(folder, card.kernel_driver);
    if (!card.device_file.empty()) card.access = access_to(root / card.device_file.relative_path());
    cards.push_back(std::move(card));
  }
  return cards;
}

}  // namespace sluice
