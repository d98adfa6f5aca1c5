#include "model/table_reader.h"

#include <algorithm>

namespace sluice {
namespace {

// A read takes about as long as waking a thread.
constexpr double kRowPollSeconds = 200e-6;
// Each submission is a system call, but the disk cannot begin before it.
constexpr size_t kRowsPerSubmission = 8;

std::array<const StoredRows::Array*, 3> arrays_of(const StoredRow& stored) {
  return {&stored.rows.weights, &stored.rows.scales, &stored.rows.biases};
}

// Of whole disk blocks around any array of a row.
size_t array_bytes_of(const ModelSource& source) {
  size_t bytes = 0;
  for (const Tensor& tensor : source.tensors()) {
    if (tensor.role == Tensor::Role::kNgrams)
      bytes = std::max(bytes, round_up(tensor.matrix.panel_bytes + sizeof(uint64_t), kDiskBlock) + kDiskBlock);
  }
  return bytes;
}

}  // namespace

TableReader::TableReader(const ModelSource& source, size_t depth, std::byte* buffers)
    : source_(source),
      array_bytes_(array_bytes_of(source)),
      buffers_(buffers),
      panel_(array_bytes_),
      requests_(depth),
      ring_(ReadRing::create(static_cast<int>(depth) * kArrays)) {
  for (const Tensor& tensor : source.tensors()) {
    if (tensor.role == Tensor::Role::kNgrams) parts_.push_back(&tensor);
  }
}

size_t TableReader::buffer_bytes(const ModelSource& source, size_t depth) {
  return depth * kArrays * array_bytes_of(source);
}

void TableReader::start(std::span<const int64_t> rows) {
  for (size_t slot = 0; slot < requests_.size(); ++slot) await(slot, nullptr);
  rows_ = rows;
  requested_ = 0;
  for (size_t end = 0; end < std::min(rows.size(), requests_.size());)
    request_up_to(end = std::min(end + kRowsPerSubmission, requests_.size()));
}

void TableReader::finish(std::span<float* const> targets, Timeline* timeline) {
  for (size_t index = 0; index < rows_.size(); ++index) {
    if (index == requested_ || index % kRowsPerSubmission == 0) request_up_to(index + requests_.size());
    await(index % requests_.size(), timeline);
    decode(rows_[index], index % requests_.size(), targets[index]);
  }
}

void TableReader::request_up_to(size_t end) {
  for (; requested_ < std::min(rows_.size(), end); ++requested_)
    request(rows_[requested_], requested_ % requests_.size());
  if (ring_) ring_->submit();
}

void TableReader::request(int64_t row, size_t slot) {
  Request& request = requests_[slot] = {};
  request.stored = source_.locate_row(*parts_[row / kTablePartRows], static_cast<int>(row % kTablePartRows));
  if (!request.stored || !ring_) return;
  for (int i = 0; i < kArrays; ++i) {
    const StoredRows::Array& array = *arrays_of(*request.stored)[i];
    const auto* file = dynamic_cast<const InputFile*>(array.file);
    if (!file || !file->is_direct()) continue;
    const size_t skipped = array.offset % kDiskBlock;
    ring_->start({file, array.offset - skipped, round_up(skipped + array.row_bytes, kDiskBlock)}, buffer(slot, i),
                 static_cast<int>(slot) * kArrays + i);
    ++request.reads_under_way;
  }
}

void TableReader::await(size_t slot, Timeline* timeline) {
  while (requests_[slot].reads_under_way > 0) {
    if (const std::optional<ReadRing::Completion> done = ring_->collect()) {
      Request& request = requests_[done->tag / kArrays];
      request.bytes_read[done->tag % kArrays] = done->bytes;
      --request.reads_under_way;
      continue;
    }
    const Timeline::Span span(timeline, Activity::kDiskWait, "waiting for n-gram rows");
    ring_->submit();
    ring_->wait(kRowPollSeconds);
  }
}

void TableReader::decode(int64_t row, size_t slot, float* out) {
  const Tensor& part = *parts_[row / kTablePartRows];
  const Request& request = requests_[slot];
  if (!request.stored) {
    source_.read_panel(part, static_cast<int>(row % kTablePartRows / kPanelRows), panel_.data());
    return decode_row(part.matrix, panel_.data(), static_cast<int>(row % kPanelRows), out);
  }
  std::array<const std::byte*, kArrays> bytes{};
  for (int i = 0; i < kArrays; ++i) {
    const StoredRows::Array& array = *arrays_of(*request.stored)[i];
    if (!array.file) continue;
    const size_t skipped = array.offset % kDiskBlock;
    bytes[i] = buffer(slot, i) + skipped;
    // What the ring has not read, or failed to, is read here, where an error gets its cause.
    if (request.bytes_read[i] < skipped + array.row_bytes)
      array.file->read(array.offset, {buffer(slot, i) + skipped, array.row_bytes});
  }
  request.stored->rows.arrange({bytes[0], bytes[1], bytes[2]}, 1, panel_.data());
  decode_row(part.matrix, panel_.data(), request.stored->lane, out);
}

}  // namespace sluice
