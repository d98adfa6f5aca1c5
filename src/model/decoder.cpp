#include "model/decoder.h"

#include <algorithm>
#include <cmath>

#include "base/ranking.h"

namespace sluice {
namespace {

constexpr size_t kStagingFloats = kMiB / sizeof(float);
// With this many choices for each expert, a pass needs nearly all of them.
constexpr int kChoicesToNeedAll = 8;
// A wrong guess delays the reads that follow it, and a mixer lasts only as long as about three.
constexpr int kGuessReads = 3;

}  // namespace

struct Decoder::Pass {
  const Batch& batch;
  Workspace buffers;
  Slicing slicing;

  bool is_cancelled() const { return batch.is_cancelled && batch.is_cancelled(); }

  // Decode steps repeat with the same shape, so a back end may replay them.
  bool is_replayable() const {
    return batch.path == Path::kDecode && slicing.parts.size() == 1 && slicing.parts[0].snapshots.empty();
  }

  std::vector<int> replay_key(int stage) const {
    std::vector<int> key{stage};
    for (const Segment& segment : slicing.segments) key.push_back(segment.rows);
    return key;
  }
};

Decoder::Decoder(const ModelSource& source, Backend& backend, ExpertStore* store, EmbeddingPlace embedding_place,
                 Timeline& timeline)
    : source_(source),
      config_(source.config()),
      backend_(backend),
      store_(store),
      timeline_(timeline),
      state_layout_(config_),
      weights_(source, backend),
      embedding_(source, embedding_place, weights_.lm_head.matrices[0].data),
      heat_(static_cast<int>(config_.layers.size()), config_.moe.experts),
      rotary_(config_),
      staging_(kStagingFloats) {}

bool Decoder::forward(const Batch& batch, const EmbeddedPictures& embedded, std::byte* workspace) {
  const Timeline::Span span(&timeline_, Activity::kDense, batch.path == Path::kPrompt ? "prompt pass" : "decode step");
  const Workspace buffers(config_, backend_, batch.rows(), workspace);
  const Pass pass{batch, buffers, Slicing(batch, open_sequences(batch), buffers.size.slice_rows)};
  backend_.begin(batch.path, pass.slicing.segments, config_, buffers.size, buffers.scratch);
  write_inputs(pass, embedded);
  if (pass.is_replayable() && is_resident()) {
    if (pass.is_cancelled()) return false;
    backend_.replay(pass.replay_key(-1), [&] { run_resident_layers(pass); });
  } else {
    for (const Layer& layer : weights_.layers) {
      if (!run_layer(pass, layer)) return false;
      if (batch.on_progress) batch.on_progress((layer.index + 1.0) / static_cast<double>(weights_.layers.size()));
    }
  }
  for (const BatchEntry& entry : batch.entries) {
    entry.sequence->length_ += static_cast<int>(entry.tokens.size());
    entry.sequence->intact_ = true;
  }
  emit_logits(pass);
  return true;
}

std::vector<Segment> Decoder::open_sequences(const Batch& batch) {
  std::vector<Segment> segments;
  for (const BatchEntry& entry : batch.entries) {
    Sequence& sequence = *entry.sequence;
    if (!sequence.intact_) throw std::logic_error("a sequence was used twice in a batch, or after an unfinished pass");
    const int rows = static_cast<int>(entry.tokens.size());
    for (const SavePoint& point : entry.save_points) {
      if (point.length <= sequence.length_ || point.length > sequence.length_ + rows) continue;
      point.snapshot->length = point.length;
      point.snapshot->recurrent.resize(state_layout_.recurrent_bytes);
    }
    sequence.hold_positions(sequence.length_ + rows);
    sequence.intact_ = false;
    segments.push_back({sequence.recurrent_->data(), sequence.kv_->data(), sequence.length_, 0, rows});
  }
  return segments;
}

void Decoder::write_inputs(const Pass& pass, const EmbeddedPictures& embedded) {
  const Timeline::Span span(&timeline_, Activity::kDense, "embeddings");
  const auto write_rows = [&](Rows target, FunctionRef<void(int, float*)> fill) {
    const int step = static_cast<int>(staging_.size()) / std::max(1, target.stride);
    for (int first = 0; first < target.count; first += step) {
      const int count = std::min(step, target.count - first);
      for (int i = 0; i < count; ++i) fill(first + i, staging_.data() + i * target.stride);
      backend_.write(target.row(first), std::as_bytes(std::span(staging_).first(count * target.stride)));
    }
  };
  int first_row = 0;
  for (const BatchEntry& entry : pass.batch.entries) {
    const int rows = static_cast<int>(entry.tokens.size());
    const int start = entry.sequence->length_;
    write_rows(pass.buffers.residual.slice(first_row, rows), [&](int row, float* out) {
      const Picture* picture = picture_at(start + row, entry.pictures);
      if (!picture) return embedding_.look_up(entry.tokens[row], out);
      const std::span<std::byte> cell = std::as_writable_bytes(std::span(out, config_.hidden_size));
      embedded.at(picture)->read((start + row - picture->start) * cell.size(), cell);
    });
    write_rows(pass.buffers.rotation.slice(first_row, rows),
               [&](int row, float* out) { rotary_.fill(position_of(start + row, entry.pictures), out); });
    first_row += rows;
  }
}

bool Decoder::is_resident() const { return !store_ || store_->resident(0).all; }

// Nothing can miss, so the host need not see the routes and the whole step is queued at once.
void Decoder::run_resident_layers(const Pass& pass) {
  for (const Layer& layer : weights_.layers) {
    mix(pass, layer, pass.slicing.parts[0].slice);
    start_feed_forward(pass, layer);
    if (layer.routed) mix_experts(pass, layer);
  }
}

bool Decoder::run_layer(const Pass& pass, const Layer& layer) {
  if (layer.routed && store_->gains_from_prefetch()) prefetch_experts(pass, layer);
  if (pass.is_replayable()) {
    if (pass.is_cancelled()) return false;
    backend_.replay(pass.replay_key(layer.index), [&] {
      mix(pass, layer, pass.slicing.parts[0].slice);
      start_feed_forward(pass, layer);
    });
  } else {
    for (const Slicing::Part& part : pass.slicing.parts) {
      // Work that is already queued could not be taken back.
      if (pass.batch.is_cancelled) backend_.finish();
      if (pass.is_cancelled()) return false;
      mix(pass, layer, part.slice);
      if (layer.delta_net) save_states(pass, layer, part);
    }
    start_feed_forward(pass, layer);
  }
  return !layer.routed || mix_experts(pass, layer);
}

void Decoder::mix(const Pass& pass, const Layer& layer, Slice slice) {
  const Timeline::Span span(&timeline_, Activity::kDense, layer.delta_net ? "delta net" : "attention", layer.index);
  const Workspace& buffers = pass.buffers;
  const Rows residual = buffers.residual.slice(slice.first_row, slice.rows);
  const Rows normed = buffers.normed.slice(0, slice.rows).with(layer.precision);
  const Rows projected = buffers.projected.slice(0, slice.rows);
  const Rows mixed =
      (layer.delta_net ? buffers.delta_net_out : buffers.attention_out).slice(0, slice.rows).with(layer.precision);
  backend_.rms_norm(layer.input_norm, residual, normed);
  backend_.linear(layer.in_proj, normed, projected, Write::kSet);
  if (layer.delta_net) {
    backend_.delta_net(*layer.delta_net, slice, projected, mixed);
  } else {
    backend_.attention(layer.attention, slice, projected, buffers.rotation.slice(slice.first_row, slice.rows), mixed);
  }
  backend_.linear(layer.out_proj, mixed, residual, Write::kAdd);
}

void Decoder::save_states(const Pass& pass, const Layer& layer, const Slicing::Part& part) {
  const Segment& segment = pass.slicing.segments[part.slice.first_segment + part.slice.segments - 1];
  const size_t offset = layer.delta_net.value().state_offset;
  for (Snapshot* snapshot : part.snapshots) {
    backend_.read(std::span(snapshot->recurrent).subspan(offset, state_layout_.delta_layer_bytes),
                  segment.recurrent + offset);
  }
}

// All of a dense layer's, and a routed layer's up to the choice of experts.
void Decoder::start_feed_forward(const Pass& pass, const Layer& layer) {
  const Timeline::Span span(&timeline_, Activity::kDense, layer.routed ? "router" : "MLP", layer.index);
  const Workspace& buffers = pass.buffers;
  backend_.rms_norm(layer.post_attention_norm, buffers.residual, buffers.normed);
  if (!layer.routed)
    return backend_.mlp(layer.mlp, buffers.normed.with(layer.precision), buffers.residual, Write::kAdd);
  backend_.linear(layer.router, buffers.normed, buffers.routing.logits, Write::kSet);
  backend_.route(buffers.routing);
}

bool Decoder::mix_experts(const Pass& pass, const Layer& layer) {
  const Workspace& buffers = pass.buffers;
  const Rows in = buffers.normed.with(layer.precision);
  const auto run_shared_expert = [&] {
    const Timeline::Span span(&timeline_, Activity::kDense, "shared expert", layer.index);
    if (config_.moe.shared_width > 0) backend_.mlp(layer.mlp, in, buffers.shared, Write::kSet);
  };
  const auto run_experts = [&](const ExpertSet& set) {
    const Timeline::Span span(&timeline_, Activity::kExperts, "experts", layer.index);
    backend_.experts(source_.expert_layout(layer.index), set, buffers.routing, in, buffers.parts);
  };
  if (const ExpertSet resident = store_->resident(layer.index); resident.all) {
    run_shared_expert();
    run_experts(resident);
  } else {
    const Timeline::Span span(&timeline_, Activity::kReadHandling, "streaming", layer.index);
    const size_t count = buffers.parts.count;
    const std::span choices(
        static_cast<const int32_t*>(backend_.view(buffers.routing.experts, count * sizeof(int32_t))), count);
    timeline_.note_routes(layer.index, choices, config_.moe.per_token);
    ExpertRequest request(*store_, layer.index, heat_.record(layer.index, choices, config_.moe.per_token));
    run_shared_expert();  // While the disk works.
    for (auto group = request.wait_next(); !group.empty(); group = request.wait_next()) {
      if (pass.is_cancelled()) return false;
      run_experts({.some = group});
    }
  }
  backend_.combine(buffers.routing, buffers.parts, buffers.shared, buffers.residual);
  return true;
}

// The disk would be idle during the mixer.
void Decoder::prefetch_experts(const Pass& pass, const Layer& layer) {
  const Timeline::Span span(&timeline_, Activity::kReadHandling, "prefetch", layer.index);
  const Workspace& buffers = pass.buffers;
  const int experts = config_.moe.experts;
  std::vector<ExpertUse> guesses;
  if (buffers.parts.count >= kChoicesToNeedAll * experts) {
    for (int id = 0; id < experts; ++id) guesses.push_back(heat_.current(layer.index, id));
    store_->prefetch(layer.index, guesses, experts);
  } else if (buffers.residual.count == 1) {
    // The mixer changes the residual stream little, so the router, asked early, names most of the experts.
    // Its last ranks are too often wrong to be worth a read.
    backend_.rms_norm(layer.post_attention_norm, buffers.residual, buffers.normed);
    backend_.linear(layer.router, buffers.normed, buffers.routing.logits, Write::kSet);
    const auto* logits =
        static_cast<const float*>(backend_.view(buffers.routing.logits.values, experts * sizeof(float)));
    for (const Ranked& guess : find_largest({logits, logits + experts}, divide_up(3 * config_.moe.per_token, 4))) {
      guesses.push_back(heat_.current(layer.index, guess.id));
    }
    store_->prefetch(layer.index, guesses, kGuessReads);
  }
}

void Decoder::emit_logits(const Pass& pass) {
  const Timeline::Span span(&timeline_, Activity::kDense, "head");
  struct Wanted {
    const BatchEntry* entry;
    int position;
  };
  const Workspace& buffers = pass.buffers;
  std::vector<Wanted> wanted;
  int end_row = 0;
  for (const BatchEntry& entry : pass.batch.entries) {
    end_row += static_cast<int>(entry.tokens.size());
    const int rows = std::min<int>(entry.logit_rows, entry.tokens.size());
    if (rows == 0) continue;
    backend_.rms_norm(weights_.norm, buffers.residual.slice(end_row - rows, rows),
                      buffers.normed.slice(wanted.size(), rows));
    for (int i = rows; i > 0; --i) wanted.push_back({&entry, entry.sequence->length_ - i});
  }
  for (int first = 0; first < std::ssize(wanted); first += buffers.logits.count) {
    const Rows logits = buffers.logits.slice(0, std::min<int>(buffers.logits.count, wanted.size() - first));
    backend_.linear(weights_.lm_head, buffers.normed.slice(first, logits.count), logits, Write::kSet);
    for (int i = 0; i < logits.count; ++i) {
      const auto* values = static_cast<const float*>(backend_.view(logits.row(i), logits.width * sizeof(float)));
      if (pass.batch.on_logits)
        pass.batch.on_logits(*wanted[first + i].entry, wanted[first + i].position, {values, values + logits.width});
    }
  }
}

}  // namespace sluice
