#include "model/sequence.h"

namespace sluice {

StateLayout::StateLayout(const ModelConfig& config, KvType type, const ModelConfig* drafter) : kv_type(type) {
  const DeltaNetShape& delta = config.delta_net;
  const size_t delta_layers = config.count_layers(&LayerKind::delta_net);
  state_tiles = divide_up(delta.value_size, kStateColumns);

  delta_state_bytes = sizeof(float) * delta.value_heads * state_tiles * delta.key_size * kStateColumns;
  delta_layer_bytes = round_up(delta_state_bytes + sizeof(float) * delta.channels * (delta.conv_taps - 1), 256);
  recurrent_bytes = drafter_state_offset = delta_layers * delta_layer_bytes;
  page_bytes = drafter_kv_offset =
      (config.layers.size() - delta_layers) * config.attention.kv_heads * head_bytes(config.attention);
  if (!drafter) return;
  if (drafter->role == ModelRole::kMtpHead) recurrent_bytes += round_up(sizeof(float) * config.hidden_size, 256);
  page_bytes += drafter->layers.size() * drafter->attention.kv_heads * head_bytes(drafter->attention);
}

Sequence::Sequence(Backend& backend, const StateLayout& layout, int max_length)
    : backend_(backend),
      layout_(layout),
      recurrent_(backend.reserve(layout.recurrent_bytes)),
      kv_(backend.reserve(layout.kv_bytes(max_length))) {}

size_t Sequence::bytes_at(int length) const {
  const size_t granule = backend_.device().granule;
  return length == 0 ? 0 : round_up(layout_.recurrent_bytes, granule) + round_up(layout_.kv_bytes(length), granule);
}

void Sequence::reset() {
  hold_positions(length_ = 0);
  intact_ = true;
}

Snapshot Sequence::save() const {
  if (!intact_) throw std::logic_error("a sequence was saved after an unfinished pass");
  Snapshot snapshot{length_, std::vector<std::byte>(layout_.recurrent_bytes)};
  if (length_ > 0) backend_.read(snapshot.recurrent, recurrent_->data());
  return snapshot;
}

void Sequence::restore(int length, std::span<const std::byte> recurrent) {
  if (length > length_ || recurrent.size() != layout_.recurrent_bytes) {
    throw std::logic_error("a snapshot was restored into a sequence that it is not a prefix of");
  }
  hold_positions(length_ = length);
  if (length_ > 0) backend_.write(recurrent_->data(), recurrent);
  intact_ = true;
}

void Sequence::read_page(int page, std::span<std::byte> out) const {
  backend_.read(out, kv_->data() + page * layout_.page_bytes);
}

void Sequence::write_page(int page, std::span<const std::byte> bytes) {
  backend_.write(kv_->data() + page * layout_.page_bytes, bytes);
}

void Sequence::hold_positions(int positions) {
  if ((positions == 0) != (held_positions_ == 0)) {
    recurrent_->resize(positions == 0 ? 0 : layout_.recurrent_bytes);
    if (positions > 0) backend_.clear(recurrent_->data(), layout_.recurrent_bytes);
  }
  const size_t held = layout_.kv_bytes(held_positions_);
  const size_t bytes = layout_.kv_bytes(positions);
  kv_->resize(bytes);
  if (bytes > held) backend_.clear(kv_->data() + held, bytes - held);
  held_positions_ = positions;
}

}  // namespace sluice
