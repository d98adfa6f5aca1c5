#include "formats/checkpoint/stored_table.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "formats/layout/planes.h"

namespace sluice {
namespace {

// No format of a checkpoint has more in a block's header than floats.
void copy_lane(const Matrix& matrix, const std::byte* from, int from_lane, std::byte* to, int to_lane) {
  for (size_t at = 0; at < matrix.panel_bytes;) {
    const bool is_header = matrix.format.bits != 0 && std::cmp_less(at % matrix.block_bytes, matrix.header_bytes);
    const size_t item = is_header ? float_bytes(matrix.format.type) : kWordBytes;
    std::memcpy(to + at + to_lane * item, from + at + from_lane * item, item);
    at += kPanelRows * item;
  }
}

}  // namespace

StoredTable::StoredTable(TensorTable& tensors, const QuantizationConfig& quantization, const std::string& prefix,
                         const Tensor& part, const NgramHash& hash) {
  const auto is_stored = [&](const Spelling& spelling) { return tensors.holds(numbered(prefix + spelling.name, 0)); };
  const std::string pattern = prefix + choose_spelling(part.checkpoint, is_stored).name;
  // In FP8, all shards share the scale of the whole table.
  const StoredTensor* shared_scale = tensors.find(prefix + part.checkpoint.back().name + ".weight_scale");
  const int64_t rows = hash.rows();
  const auto has_next = [&] {
    return pattern != numbered(pattern, 0) && tensors.holds(numbered(pattern, shards_.size()));
  };
  int64_t first = 0;
  for (; first < rows || has_next(); first += shards_.back().rows) {
    const std::string name = numbered(pattern, shards_.size());
    const StoredTensor& weights = tensors.get(name + ".weight");
    if (weights.shape.size() != 2 || weights.shape[0] > INT32_MAX || (name == pattern && weights.shape[0] < rows))
      weights.expect_shape({rows, part.matrix.columns});
    if (shared_scale && !tensors.find(name + ".weight_scale")) {
      StoredTensor own_scale = *shared_scale;
      own_scale.name = name + ".weight_scale";
      tensors.add(std::move(own_scale));
    }
    const auto own_rows = static_cast<int>(weights.shape[0]);
    StoredMatrix stored = recognize_matrix(tensors, quantization, name, {own_rows}, part.matrix.columns);
    if (!shards_.empty() && stored.format != format()) weights.reject("has another type than the table's first shard");
    stored.runs = {{0, own_rows}};
    if (stored.coding == StoredMatrix::Coding::kFloat8 && stored.scale_coding == StoredMatrix::ScaleCoding::kFloat &&
        stored.scales->bytes == element_bytes(stored.scales->type))
      stored.only_scale = stored.scales->read_floats()[0];
    shards_.push_back({std::move(stored), first, own_rows});
  }
  // Spare rows in any shard but the last would move all that follow.
  if (std::ranges::count(hash.stored_rows, first) == 0) {
    shards_.back().stored.weights->reject(
        fmt::format("ends a table of {} rows, but the model's config calls for {}", first, hash.stored_rows.front()));
  }
}

std::optional<WeightError> StoredTable::convert(const Matrix& matrix, int64_t first, int count,
                                                std::byte* panels) const {
  std::optional<WeightError> total;
  std::vector<std::byte> piece(matrix.panel_bytes);
  for (int done = 0, taken = 0; done < count; done += taken) {
    const Shard& shard = shard_of(first + done);
    const auto own_first = static_cast<int>(first + done - shard.first_row);
    const int lane = done % kPanelRows;
    std::byte* panel = panels + done / kPanelRows * matrix.panel_bytes;
    // Where a shard has ended inside a panel, the next one fills that up.
    taken = std::min({count - done, shard.rows - own_first, lane == 0 ? count : kPanelRows - lane});
    if (const auto error = convert_panels(shard.stored, matrix, own_first, taken, lane == 0 ? panel : piece.data()))
      (total ? *total : total.emplace()) += *error;
    for (int i = 0; lane > 0 && i < taken; ++i) copy_lane(matrix, piece.data(), i, panel, lane + i);
  }
  return total;
}

std::optional<StoredRows> StoredTable::locate(const Matrix& matrix, int64_t row) const {
  const Shard& shard = shard_of(row);
  return locate_stored_row(shard.stored, matrix, static_cast<int>(row - shard.first_row));
}

const StoredTable::Shard& StoredTable::shard_of(int64_t row) const {
  return *std::prev(std::ranges::upper_bound(shards_, row, {}, &Shard::first_row));
}

}  // namespace sluice
