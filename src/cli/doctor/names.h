#pragma once

// The words for a machine's facts, which the report and the findings share.

#include "base/os/machine_facts.h"

namespace sluice::cli {

constexpr const char* storage_name(StorageKind kind) {
  switch (kind) {
    case StorageKind::kNvme: return "NVMe SSD";
    case StorageKind::kSsd: return "SSD";
    case StorageKind::kVirtualDisk: return "virtual disk";
    case StorageKind::kUsbDisk: return "USB disk";
    case StorageKind::kMemoryCard: return "memory card or eMMC";
    case StorageKind::kHardDisk: return "hard disk";
    case StorageKind::kMemory: return "RAM disk";
    case StorageKind::kNetwork: return "network drive";
    case StorageKind::kWindowsDrive: return "Windows drive";
    case StorageKind::kHostShare: return "folder shared by the host";
    case StorageKind::kUnknown: break;
  }
  return "disk of unknown kind";
}

constexpr const char* vendor_name(GpuVendor vendor) {
  return vendor == GpuVendor::kNvidia ? "NVIDIA" : vendor == GpuVendor::kAmd ? "AMD" : "Intel";
}

constexpr const char* access_name(GpuCard::Access access) {
  return access == GpuCard::Access::kGranted ? "granted" : access == GpuCard::Access::kDenied ? "denied" : "missing";
}

}  // namespace sluice::cli
