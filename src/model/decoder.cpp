#include "model/decoder.h"

#include <algorithm>

namespace sluice {

Decoder::Decoder(const ModelSource& source, Backend& backend, const StateLayout& layout, ExpertStore* store,
                 EmbeddingPlace embedding_place, Timeline& timeline)
    : config_(source.config()),
      backend_(backend),
      timeline_(timeline),
      recurrent_bytes_(layout.recurrent_bytes),
      layers_(source, backend, layout, store, timeline),
      embedding_(source, kEmbeddingName, embedding_place, weights().lm_head.matrices[0].data),
      rotary_(config_),
      writer_(backend) {}

bool Decoder::forward(const Batch& batch, const EmbeddedPictures& embedded, Follower* follower, std::byte* workspace) {
  const Timeline::Span span(&timeline_, Activity::kDense, batch.path == Path::kPrompt ? "prompt pass" : "decode step");
  const Workspace buffers(config_, backend_, batch.shape(), workspace);
  std::vector<Segment> segments = open_sequences(batch);
  const Pass pass{batch, buffers, Slicing(batch, segments, buffers.size.slice_rows), batch.path == Path::kDecode};
  backend_.begin(batch.path, pass.slicing.segments, config_, buffers.size, buffers.scratch);
  write_inputs(pass, embedded);
  if (follower) {
    follower->start(pass, workspace + buffers.bytes);
    follower->tap(Follower::kEmbeddings, pass);
  }
  if (!run_layers(pass, follower)) return false;
  for (const BatchEntry& entry : batch.entries) entry.sequence->length_ += static_cast<int>(entry.tokens.size());
  emit_logits(pass);
  if (buffers.checks_guesses) drop_wrong_guesses(pass, segments);
  if (follower) follower->finish(pass, segments);
  for (const BatchEntry& entry : batch.entries) entry.sequence->intact_ = true;
  return true;
}

std::vector<Segment> Decoder::open_sequences(const Batch& batch) {
  std::vector<Segment> segments;
  for (int first_row = 0; const BatchEntry& entry : batch.entries) {
    Sequence& sequence = *entry.sequence;
    if (!sequence.intact_) throw std::logic_error("a sequence was used twice in a batch, or after an unfinished pass");
    const int rows = static_cast<int>(entry.tokens.size());
    for (const SavePoint& point : entry.save_points) {
      if (point.length <= sequence.length_ || point.length > sequence.length_ + rows) continue;
      point.snapshot->length = point.length;
      point.snapshot->recurrent.resize(recurrent_bytes_);
    }
    sequence.hold_positions(sequence.length_ + rows);
    sequence.intact_ = false;
    segments.push_back({sequence.recurrent(), sequence.kv(), sequence.length_, first_row, rows, entry.guesses});
    first_row += rows;
  }
  return segments;
}

void Decoder::write_inputs(const Pass& pass, const EmbeddedPictures& embedded) {
  const Timeline::Span span(&timeline_, Activity::kDense, "embeddings");
  // All entries' rows go together, as each copy to a GPU takes some microseconds.
  const auto write = [&](Rows target, FunctionRef<void(const BatchEntry&, int index, float* out)> fill) {
    const BatchEntry* entry = pass.batch.entries.data();
    int first_row = 0;
    writer_.write(target, [&](int row, float* out) {
      for (; row - first_row >= std::ssize(entry->tokens); ++entry) first_row += static_cast<int>(entry->tokens.size());
      fill(*entry, row - first_row, out);
    });
  };
  write(pass.buffers.residual, [&](const BatchEntry& entry, int index, float* out) {
    const int position = entry.sequence->length_ + index;
    const Picture* picture = picture_at(position, entry.pictures);
    if (!picture) return embedding_.look_up(entry.tokens[index], out);
    const std::span<std::byte> cell = std::as_writable_bytes(std::span(out, config_.hidden_size));
    embedded.at(picture)->read((position - picture->start) * cell.size(), cell);
  });
  write(pass.buffers.rotation, [&](const BatchEntry& entry, int index, float* out) {
    rotary_.fill(position_of(entry.sequence->length_ + index, entry.pictures), out);
  });
}

bool Decoder::run_layers(const Pass& pass, Follower* follower) {
  const std::vector<Layer>& layers = weights().layers;
  if (pass.is_replayable() && layers_.are_resident()) {
    if (pass.is_cancelled()) return false;
    backend_.replay(pass.replay_key(-1), [&] { layers_.run_resident(pass, follower); });
    return true;
  }
  for (const Layer& layer : layers) {
    if (!layers_.run(pass, layer)) return false;
    if (follower) follower->tap(layer.index, pass);
    if (pass.batch.on_progress) pass.batch.on_progress((layer.index + 1.0) / static_cast<double>(layers.size()));
  }
  return true;
}

// Their keys and values are simply left behind the sequence's end, and the delta nets have not taken them in.
void Decoder::drop_wrong_guesses(const Pass& pass, std::span<Segment> segments) {
  std::vector<Segment> right_guesses;
  for (size_t i = 0; i < segments.size(); ++i) {
    const BatchEntry& entry = pass.batch.entries[i];
    Segment& segment = segments[i];
    if (entry.guesses == 0) continue;
    const int right = pass.batch.count_right_guesses(entry);
    segment.rows = 1 + right;
    segment.guesses = 0;
    entry.sequence->hold_positions(entry.sequence->length_ = segment.position + segment.rows);
    if (right > 0)
      right_guesses.push_back({segment.recurrent, segment.kv, segment.position + 1, segment.first_row + 1, right});
  }
  if (!right_guesses.empty()) layers_.keep_guesses(pass, right_guesses);
}

void Decoder::emit_logits(const Pass& pass) {
  const Timeline::Span span(&timeline_, Activity::kDense, "head");
  struct Wanted {
    const BatchEntry* entry;
    int position;
  };
  const Workspace& buffers = pass.buffers;
  std::vector<Wanted> wanted;
  // Wanted rows that follow each other are normed together.
  int end_row = 0, unnormed = 0;
  const auto norm_last_rows = [&] {
    if (unnormed == 0) return;
    backend_.rms_norm(weights().norm, buffers.residual.slice(end_row - unnormed, unnormed),
                      buffers.normed.slice(wanted.size() - unnormed, unnormed));
    unnormed = 0;
  };
  for (const BatchEntry& entry : pass.batch.entries) {
    const int rows = std::min<int>(entry.logit_rows, entry.tokens.size());
    if (rows < std::ssize(entry.tokens)) norm_last_rows();
    end_row += static_cast<int>(entry.tokens.size());
    unnormed += rows;
    for (int i = rows; i > 0; --i) wanted.push_back({&entry, entry.sequence->length_ - i});
  }
  norm_last_rows();
  for (int first = 0; first < std::ssize(wanted); first += buffers.logits.count) {
    const Rows logits = buffers.logits.slice(0, std::min<int>(buffers.logits.count, wanted.size() - first));
    const float* values =
        backend_.linear_and_view(weights().lm_head, buffers.normed.slice(first, logits.count), logits);
    for (int i = 0; pass.batch.on_logits && i < logits.count; ++i, values += logits.stride)
      pass.batch.on_logits(*wanted[first + i].entry, wanted[first + i].position, {values, values + logits.width});
  }
}

}  // namespace sluice
