#include "formats/layout/stored_rows.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/thread_pool.h"

namespace sluice {
namespace {

// That several threads move aside and rearrange at once.
constexpr size_t kSharedStretchBytes = kMiB;

// In their order in a slot.
std::array<StoredRows::Array, 3> arrays_of(const StoredRows& rows) { return {rows.scales, rows.biases, rows.weights}; }

// Enough for an array that starts anywhere in a disk block.
size_t room_for(const StoredRows::Array& array, int rows) {
  return array.file ? round_up(rows * array.row_bytes, kDiskBlock) + kDiskBlock : 0;
}

}  // namespace

StoredExpertRows::StoredExpertRows(const ExpertLayout& layout, std::array<StoredRows, 3> parts)
    : layout_(layout), parts_(std::move(parts)) {}

bool StoredExpertRows::can_be_read_directly() const {
  return std::ranges::all_of(parts_, [](const StoredRows& part) {
    return std::ranges::all_of(arrays_of(part), [](const StoredRows::Array& array) {
      const auto* on_disk = dynamic_cast<const InputFile*>(array.file);
      return !array.file || (on_disk && on_disk->is_direct());
    });
  });
}

// No panel may reach rows that are still to be rearranged. A panel is at least as large as its rows' weights, so it is
// enough that each matrix ends no later than its weights did.
size_t StoredExpertRows::slot_bytes() const {
  size_t unread = part_bytes(0) + part_bytes(1) + part_bytes(2);
  size_t bytes = unread;
  for (size_t part = 0, written = 0; part < parts_.size(); ++part) {
    const StoredRows::Array& weights = parts_[part].weights;
    const int rows = matrix(part).rows;
    written += matrix(part).bytes;
    unread -= part_bytes(part);
    bytes = std::max(bytes, written + (room_for(weights, rows) - rows * weights.row_bytes) + unread);
  }
  return round_up(bytes, kDiskBlock);
}

std::vector<SlotRead> StoredExpertRows::reads() const {
  std::vector<SlotRead> reads;
  for (size_t part = 0, at = first_read(); part < parts_.size(); ++part) {
    for (const StoredRows::Array& array : arrays_of(parts_[part])) {
      if (!array.file) continue;
      const size_t skipped = array.offset % kDiskBlock;
      const size_t bytes = round_up(skipped + matrix(part).rows * array.row_bytes, kDiskBlock);
      reads.push_back({{dynamic_cast<const InputFile*>(array.file), array.offset - skipped, bytes}, at});
      at += room_for(array, matrix(part).rows);
    }
  }
  return reads;
}

void StoredExpertRows::rearrange(std::byte* slot, ThreadPool* helpers) const {
  thread_local std::vector<std::byte> buffer;
  const std::byte* read = slot + first_read();
  std::byte* out = slot;
  for (size_t part = 0; part < parts_.size(); ++part) {
    const StoredRows& stored = parts_[part];
    const Matrix& target = matrix(part);
    const auto next_array = [&](const StoredRows::Array& array) {
      return std::exchange(read, read + room_for(array, target.rows)) + array.offset % kDiskBlock;
    };
    // The first panels take the place of the scales and biases, and each takes that of its own rows. So those are moved
    // aside, which also brings them into the cache in one quick sweep.
    const size_t scale_bytes = target.rows * stored.scales.row_bytes,
                 bias_bytes = target.rows * stored.biases.row_bytes;
    const size_t row_bytes = stored.weights.row_bytes;
    const int stretch = helpers ? static_cast<int>(divide_up(kSharedStretchBytes, kPanelRows * row_bytes)) : 1;
    buffer.resize(std::max(buffer.size(), stretch * kPanelRows * row_bytes + scale_bytes + bias_bytes));
    std::byte* own_rows = buffer.data();
    std::byte* scales = own_rows + stretch * kPanelRows * row_bytes;
    std::byte* biases = scales + scale_bytes;
    const std::byte *stored_scales = next_array(stored.scales), *stored_biases = next_array(stored.biases);
    const std::byte* weights = next_array(stored.weights);
    const auto move_floats_aside = [&](int row, int end) {
      const size_t scale_row = stored.scales.row_bytes, bias_row = stored.biases.row_bytes;
      std::memcpy(scales + row * scale_row, stored_scales + row * scale_row, (end - row) * scale_row);
      std::memcpy(biases + row * bias_row, stored_biases + row * bias_row, (end - row) * bias_row);
    };
    const bool is_one_stretch = stretch >= target.panels;
    if (!is_one_stretch) move_floats_aside(0, target.rows);
    for (int first = 0; first < target.panels; first += stretch) {
      const int panels = std::min(stretch, target.panels - first);
      // Calls step(row, count, aside) for each panel of the stretch.
      const auto for_each_panel = [&](const auto& step) {
        const int tasks = helpers ? std::min(panels, helpers->threads()) : 1;
        const auto run = [&](int task) {
          for (int i = task * panels / tasks; i < (task + 1) * panels / tasks; ++i) {
            const int row = (first + i) * kPanelRows;
            step(row, std::min(kPanelRows, target.rows - row), own_rows + i * kPanelRows * row_bytes);
          }
        };
        helpers ? helpers->run(tasks, run) : run(0);
      };
      for_each_panel([&](int row, int count, std::byte* aside) {
        if (is_one_stretch) move_floats_aside(row, row + count);
        std::memcpy(aside, weights + row * row_bytes, count * row_bytes);
      });
      for_each_panel([&](int row, int count, const std::byte* aside) {
        stored.arrange({aside, scales + row * stored.scales.row_bytes, biases + row * stored.biases.row_bytes}, count,
                       out + row / kPanelRows * target.panel_bytes);
      });
    }
    out += target.bytes;
  }
  std::fill(out, slot + layout_.bytes, std::byte{0});
}

const Matrix& StoredExpertRows::matrix(size_t part) const {
  return part == 0 ? layout_.matrices.gate : part == 1 ? layout_.matrices.up : layout_.matrices.down;
}

size_t StoredExpertRows::part_bytes(size_t part) const {
  size_t bytes = 0;
  for (const StoredRows::Array& array : arrays_of(parts_[part])) bytes += room_for(array, matrix(part).rows);
  return bytes;
}

size_t StoredExpertRows::first_read() const { return slot_bytes() - part_bytes(0) - part_bytes(1) - part_bytes(2); }

}  // namespace sluice
