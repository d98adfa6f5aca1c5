#include "model/sequence.h"

namespace sluice {

StateLayout::StateLayout(const ModelConfig& config) {
  const DeltaNetShape& delta = config.delta_net;
  const size_t delta_layers = config.count_layers(&LayerKind::delta_net);
  state_tiles = divide_up(delta.value_size, kStateColumns);
  padded_head_size = round_up(config.attention.head_size, kPanelRows);
  delta_state_bytes = sizeof(float) * delta.value_heads * state_tiles * delta.key_size * kStateColumns;
  delta_layer_bytes = round_up(delta_state_bytes + sizeof(float) * delta.channels * (delta.conv_taps - 1), 256);
  recurrent_bytes = delta_layers * delta_layer_bytes;
  kv_layer_bytes = sizeof(uint16_t) * 2 * kPagePositions * padded_head_size * config.attention.kv_heads;
  page_bytes = (config.layers.size() - delta_layers) * kv_layer_bytes;
}

Sequence::Sequence(Backend& backend, const StateLayout& layout, int max_length)
    : backend_(backend),
      layout_(layout),
      recurrent_(backend.reserve(layout.recurrent_bytes)),
      kv_(backend.reserve(layout.kv_bytes(max_length))) {
  recurrent_->resize(layout.recurrent_bytes);
  reset();
}

void Sequence::reset() {
  backend_.clear(recurrent_->data(), layout_.recurrent_bytes);
  hold_positions(length_ = 0);
  intact_ = true;
}

Snapshot Sequence::save() const {
  if (!intact_) throw std::logic_error("a sequence was saved after an unfinished pass");
  Snapshot snapshot{length_, std::vector<std::byte>(layout_.recurrent_bytes)};
  backend_.read(snapshot.recurrent, recurrent_->data());
  return snapshot;
}

void Sequence::restore(const Snapshot& snapshot) {
  if (snapshot.length > length_ || snapshot.recurrent.size() != layout_.recurrent_bytes) {
    throw std::logic_error("a snapshot was restored into a sequence that it is not a prefix of");
  }
  backend_.write(recurrent_->data(), snapshot.recurrent);
  hold_positions(length_ = snapshot.length);
  intact_ = true;
}

void Sequence::hold_positions(int positions) {
  const size_t bytes = layout_.kv_bytes(positions);
  kv_->resize(bytes);
  if (bytes > kv_bytes_) backend_.clear(kv_->data() + kv_bytes_, bytes - kv_bytes_);
  kv_bytes_ = bytes;
}

}  // namespace sluice
