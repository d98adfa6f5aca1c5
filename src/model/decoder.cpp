#include "model/decoder.h"

#include <algorithm>

#include "base/error.h"

namespace sluice {
namespace {

[[noreturn]] void refuse_to_predict(const ModelSource& source) {
  fail("{} {}, and predicts no tokens; `sluice serve` runs it", source.files().describe(),
       source.config().retrieval.value().reranks ? "is a reranker" : "is an embedding model");
}

const LayerContext& of_a_decoder(const LayerContext& context) {
  if (context.source.config().encoder) refuse_to_predict(context.source);
  return context;
}

const std::byte* head_on_host(const Projection& head) {
  return head.count > 0 ? head.matrices[0].at.on_host() : nullptr;
}

}  // namespace

Decoder::Decoder(const LayerContext& context, ThreadPool& threads, EmbeddingPlace embedding_place)
    : layers_(of_a_decoder(context)),
      embedding_(context.source, kEmbeddingName, embedding_place, head_on_host(layers_.network->head)),
      ngram_table_(
          layers_.config.ngrams.heads.empty()
              ? nullptr
              : std::make_unique<NgramTable>(context.source, context.device.info().memory, threads, context.timeline)),
      rotary_(layers_.config.rope),
      writer_(context.device),
      readback_(context.device) {}

const float* Decoder::run_head(Path path, Rows normed, Rows out) {
  return readback_.linear(path, layers_.network->head, normed, out);
}

bool Decoder::forward(const Batch& batch, const EmbeddedPictures& embedded, PassObserver* observer,
                      Ref<std::byte> workspace) {
  const Timeline::Span span(&layers_.timeline, Activity::kDense,
                            batch.path == Path::kPrompt ? "prompt pass" : "decode step");
  const Workspace buffers(layers_.config, layers_.device, batch.shape(), workspace);
  std::vector<Segment> segments = open_sequences(batch);
  if (ngram_table_) start_reading_ngrams(batch);
  Pass pass(layers_, batch, buffers, segments, batch.path == Path::kDecode);
  write_inputs(pass, embedded);
  if (observer) {
    observer->start(pass, workspace + buffers.bytes);
    observer->tap(PassObserver::kEmbeddings, pass);
  }
  const auto write_ngrams = [&] {
    const Timeline::Span reading(&layers_.timeline, Activity::kReadHandling, "n-gram rows");
    writer_.write_batches(buffers.ngrams,
                          [&](int, int count, float* out) { ngram_table_->take(count, buffers.ngrams.stride, out); });
    read_upcoming_ngrams(batch.entries[0]);
  };
  if (!pass.run(observer, write_ngrams)) return false;
  for (const BatchEntry& entry : batch.entries) entry.sequence->length_ += static_cast<int>(entry.tokens.size());
  emit_logits(pass);
  if (buffers.checks_drafts) drop_rejected_tokens(pass, segments);
  if (observer) observer->finish(pass, segments);
  for (const BatchEntry& entry : batch.entries) entry.sequence->intact_ = true;
  return true;
}

std::vector<Segment> Decoder::open_sequences(const Batch& batch) const {
  std::vector<Segment> segments;
  for (int first_row = 0; const BatchEntry& entry : batch.entries) {
    Sequence& sequence = *entry.sequence;
    if (!sequence.intact_) throw std::logic_error("a sequence was used twice in a batch, or after an unfinished pass");
    const int rows = static_cast<int>(entry.tokens.size());
    for (const SavePoint& point : entry.save_points) {
      if (point.length <= sequence.length_ || point.length > sequence.length_ + rows) continue;
      point.snapshot->length = point.length;
      point.snapshot->recurrent.resize(layers_.layout.recurrent_bytes);
    }
    sequence.hold_positions(sequence.length_ + rows);
    sequence.intact_ = false;
    sequence.tokens_.resize(sequence.length_);
    sequence.tokens_.insert(sequence.tokens_.end(), entry.tokens.begin(), entry.tokens.end());
    segments.push_back({sequence.recurrent(), sequence.kv(), sequence.length_, first_row, rows, entry.draft_tokens});
    first_row += rows;
  }
  return segments;
}

void Decoder::start_reading_ngrams(const Batch& batch) {
  const Timeline::Span span(&layers_.timeline, Activity::kReadHandling, "n-gram rows");
  std::vector<int64_t> rows;
  for (const BatchEntry& entry : batch.entries)
    layers_.config.ngrams.append_rows(std::span(entry.sequence->tokens_).first(entry.sequence->length_), entry.tokens,
                                      rows);
  ngram_table_->start(std::move(rows));
}

// The next chunk of a prompt is usually as long as this one.
void Decoder::read_upcoming_ngrams(const BatchEntry& entry) {
  const size_t count = std::min({entry.upcoming.size(), entry.tokens.size(), ngram_table_->most_tokens_ahead()});
  if (count == 0) return;
  std::vector<int64_t> rows;
  layers_.config.ngrams.append_rows(entry.sequence->tokens_, entry.upcoming.first(count), rows);
  ngram_table_->read_ahead(std::move(rows));
}

void Decoder::write_inputs(const Pass& pass, const EmbeddedPictures& embedded) {
  const Timeline::Span span(&layers_.timeline, Activity::kDense, "embeddings");
  // All entries' rows go together, as each copy to a GPU takes some microseconds.
  const auto write = [&](Rows target, FunctionRef<void(const BatchEntry&, int index, float* out)> fill) {
    const BatchEntry* entry = pass.batch().entries.data();
    int first_row = 0;
    writer_.write(target, [&](int row, float* out) {
      for (; row - first_row >= std::ssize(entry->tokens); ++entry) first_row += static_cast<int>(entry->tokens.size());
      fill(*entry, row - first_row, out);
    });
  };
  const Workspace& buffers = pass.buffers();
  const bool has_streams = layers_.config.has_streams();
  write(has_streams ? buffers.branch : buffers.residual, [&](const BatchEntry& entry, int index, float* out) {
    const int position = entry.sequence->length_ + index;
    const Picture* picture = picture_at(position, entry.pictures);
    if (!picture) return embedding_.look_up(entry.tokens[index], out);
    const std::span<std::byte> cell = std::as_writable_bytes(std::span(out, layers_.config.hidden_size));
    embedded.at(picture)->read((position - picture->start) * cell.size(), cell);
  });
  for (int first = 0; has_streams && first < buffers.residual.width; first += buffers.branch.width)
    layers_.device.ops().copy(buffers.branch, buffers.residual.columns(first, buffers.branch.width));
  write(buffers.rotation, [&](const BatchEntry& entry, int index, float* out) {
    rotary_.fill(position_of(entry.sequence->length_ + index, entry.pictures), out);
  });
}

// Their keys and values are simply left behind the sequence's end, and the delta nets have not taken them in.
void Decoder::drop_rejected_tokens(Pass& pass, std::span<Segment> segments) {
  std::vector<Segment> kept;
  for (size_t i = 0; i < segments.size(); ++i) {
    const BatchEntry& entry = pass.batch().entries[i];
    Segment& segment = segments[i];
    if (entry.draft_tokens == 0) continue;
    const int accepted = pass.batch().count_accepted(entry);
    segment.rows = 1 + accepted;
    segment.draft_tokens = 0;
    entry.sequence->hold_positions(entry.sequence->length_ = segment.position + segment.rows);
    if (accepted > 0)
      kept.push_back({segment.recurrent, segment.kv, segment.position + 1, segment.first_row + 1, accepted});
  }
  if (!kept.empty()) pass.keep_draft_tokens(kept);
}

void Decoder::emit_logits(const Pass& pass) {
  const Timeline::Span span(&layers_.timeline, Activity::kDense, "head");
  struct Wanted {
    const BatchEntry* entry;
    int position;
  };
  const Workspace& buffers = pass.buffers();
  std::vector<Wanted> wanted;
  // Wanted rows that follow each other are normed together.
  int end_row = 0, unnormed = 0;
  const auto norm_last_rows = [&] {
    if (unnormed == 0) return;
    layers_.network->read_output(layers_.device.ops(), buffers.residual.slice(end_row - unnormed, unnormed),
                                 buffers.stream_gates.slice(0, unnormed),
                                 buffers.normed.slice(wanted.size() - unnormed, unnormed), layers_.config.logit_scale);
    unnormed = 0;
  };
  for (const BatchEntry& entry : pass.batch().entries) {
    const int rows = std::min<int>(entry.logit_rows, entry.tokens.size());
    if (rows < std::ssize(entry.tokens)) norm_last_rows();
    end_row += static_cast<int>(entry.tokens.size());
    unnormed += rows;
    for (int i = rows; i > 0; --i) wanted.push_back({&entry, entry.sequence->length_ - i});
  }
  norm_last_rows();
  if (pass.batch().gives_hidden_states) {
    std::vector<float> hidden(layers_.config.hidden_size);
    for (int row = 0; row < std::ssize(wanted); ++row) {
      layers_.device.read(std::as_writable_bytes(std::span(hidden)), buffers.normed.row(row));
      pass.batch().on_logits(*wanted[row].entry, wanted[row].position, hidden);
    }
    return;
  }
  if (layers_.config.retrieval) {
    if (pass.batch().on_logits && !wanted.empty()) refuse_to_predict(layers_.source);
    return;
  }
  for (int first = 0; first < std::ssize(wanted); first += buffers.logits.count) {
    const Rows logits = buffers.logits.slice(0, std::min<int>(buffers.logits.count, wanted.size() - first));
    const float* values = run_head(pass.batch().path, buffers.normed.slice(first, logits.count), logits);
    for (int i = 0; pass.batch().on_logits && i < logits.count; ++i, values += logits.stride)
      pass.batch().on_logits(*wanted[first + i].entry, wanted[first + i].position, {values, values + logits.width});
  }
}

}  // namespace sluice
