#include "model/sequence.h"

namespace sluice {

Sequence::Sequence(Device& device, const StateLayout& layout, int max_length)
    : device_(device),
      layout_(layout),
      recurrent_(device.create_buffer(layout.recurrent_bytes)),
      kv_(device.create_page_buffer(layout.kv_bytes(max_length), layout.page_bytes)) {}

size_t Sequence::bytes_at(int length) const {
  const size_t granule = device_.info().granule;
  return length == 0 ? 0 : round_up(layout_.recurrent_bytes, granule) + round_up(layout_.kv_bytes(length), granule);
}

void Sequence::reset() {
  hold_positions(length_ = 0);
  intact_ = true;
}

Snapshot Sequence::save() const {
  if (!intact_) throw std::logic_error("a sequence was saved after an unfinished pass");
  Snapshot snapshot{length_, std::vector<std::byte>(layout_.recurrent_bytes)};
  if (length_ > 0) device_.read(snapshot.recurrent, recurrent());
  return snapshot;
}

void Sequence::restore(int length, std::span<const std::byte> recurrent) {
  if (length > length_ || recurrent.size() != layout_.recurrent_bytes) {
    throw std::logic_error("a snapshot was restored into a sequence that it is not a prefix of");
  }
  hold_positions(length_ = length);
  if (length_ > 0) device_.write(this->recurrent(), recurrent);
  intact_ = true;
}

void Sequence::restore(std::span<const int32_t> tokens, std::span<const std::byte> recurrent) {
  restore(static_cast<int>(tokens.size()), recurrent);
  tokens_.assign(tokens.begin(), tokens.end());
}

void Sequence::read_page(int page, std::span<std::byte> out) const {
  device_.read(out, kv() + page * layout_.page_bytes);
}

void Sequence::write_page(int page, std::span<const std::byte> bytes) {
  device_.write(kv() + page * layout_.page_bytes, bytes);
}

void Sequence::hold_positions(int positions) {
  if ((positions == 0) != (held_positions_ == 0)) {
    recurrent_->resize(positions == 0 ? 0 : layout_.recurrent_bytes);
    if (positions > 0) device_.clear(recurrent(), layout_.recurrent_bytes);
  }
  const size_t held = layout_.kv_bytes(held_positions_);
  const size_t bytes = layout_.kv_bytes(positions);
  kv_->resize(bytes);
  if (bytes > held) device_.clear(kv() + held, bytes - held);
  held_positions_ = positions;
}

}  // namespace sluice
