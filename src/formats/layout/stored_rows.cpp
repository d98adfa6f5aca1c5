#include "formats/layout/stored_rows.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <utility>

#include "base/thread_pool.h"

namespace sluice {
namespace {

// That a thread moves aside and rearranges at once. They stay in its core's cache.
constexpr size_t kStretchBytes = 128 * kKiB;

// In their order in a slot.
std::array<StoredRows::Array, 3> arrays_of(const StoredRows& rows) { return {rows.scales, rows.biases, rows.weights}; }

// Enough for an array that starts anywhere in a disk block.
size_t room_for(const StoredRows::Array& array, int rows) {
  return array.file ? round_up(rows * array.row_bytes, kDiskBlock) + kDiskBlock : 0;
}

// Whole panels of a matrix. Without `stored`, its scales or biases, which are only moved aside to `out`.
struct Stretch {
  std::span<const std::byte> input;
  std::byte* out;
  const StoredRows* stored = nullptr;
  size_t panel_bytes = 0;
  const std::byte *scales = nullptr, *biases = nullptr;
};

// `moved` counts the stretches that have moved their input aside. A pool starts its tasks in order, so the wait ends.
void rearrange_stretch(const Stretch& stretch, int index, std::atomic<int>& moved) {
  thread_local std::vector<std::byte> own;
  const auto take_turn = [&] {
    while (moved.load(std::memory_order_acquire) != index) std::this_thread::yield();
    moved.store(index + 1, std::memory_order_release);
  };
  try {
    own.resize(std::max(own.size(), stretch.input.size()));
  } catch (...) {
    take_turn();
    throw;
  }
  std::memcpy(stretch.stored ? own.data() : stretch.out, stretch.input.data(), stretch.input.size());
  take_turn();
  if (!stretch.stored) return;
  const StoredRows& stored = *stretch.stored;
  const auto rows = static_cast<int>(stretch.input.size() / stored.weights.row_bytes);
  for (int row = 0; row < rows; row += kPanelRows) {
    stored.arrange({&own[row * stored.weights.row_bytes], stretch.scales + row * stored.scales.row_bytes,
                    stretch.biases + row * stored.biases.row_bytes},
                   std::min(kPanelRows, rows - row), stretch.out + row / kPanelRows * stretch.panel_bytes);
  }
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

// A panel takes the place of its own rows, of earlier ones, and of its matrix's scales and biases. So the work is cut
// into stretches, of which each moves its input aside, and writes once all before it have done so.
void StoredExpertRows::rearrange(std::byte* slot, ThreadPool* helpers) const {
  size_t floats_bytes = 0;
  for (size_t part = 0; part < parts_.size(); ++part)
    floats_bytes += matrix(part).rows * (parts_[part].scales.row_bytes + parts_[part].biases.row_bytes);
  thread_local std::vector<std::byte> floats;
  floats.resize(std::max(floats.size(), floats_bytes));

  std::vector<Stretch> stretches;
  const std::byte* read = slot + first_read();
  std::byte *aside = floats.data(), *out = slot;
  for (size_t part = 0; part < parts_.size(); ++part) {
    const StoredRows& stored = parts_[part];
    const Matrix& target = matrix(part);
    const auto next_array = [&](const StoredRows::Array& array) {
      return std::exchange(read, read + room_for(array, target.rows)) + array.offset % kDiskBlock;
    };
    const auto next_floats = [&](const StoredRows::Array& array) {
      const size_t bytes = target.rows * array.row_bytes;
      if (array.file) stretches.push_back({{next_array(array), bytes}, aside});
      return std::exchange(aside, aside + bytes);
    };
    const std::byte *scales = next_floats(stored.scales), *biases = next_floats(stored.biases);
    const std::byte* weights = next_array(stored.weights);
    const int panels = std::clamp<int>(kStretchBytes / target.panel_bytes, 1,
                                       helpers ? divide_up(target.panels, helpers->threads()) : 1);
    for (int row = 0; row < target.rows; row += panels * kPanelRows) {
      const int count = std::min(panels * kPanelRows, target.rows - row);
      stretches.push_back({{weights + row * stored.weights.row_bytes, count * stored.weights.row_bytes},
                           out + row / kPanelRows * target.panel_bytes,
                           &stored,
                           target.panel_bytes,
                           scales + row * stored.scales.row_bytes,
                           biases + row * stored.biases.row_bytes});
    }
    out += target.bytes;
  }

  std::atomic<int> moved = 0;
  const auto run = [&](int index) { rearrange_stretch(stretches[index], index, moved); };
  if (helpers) helpers->run(static_cast<int>(stretches.size()), run);
  for (int index = 0; !helpers && index < std::ssize(stretches); ++index) run(index);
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
