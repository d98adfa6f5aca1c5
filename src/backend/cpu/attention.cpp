#include <algorithm>
#include <cmath>

#include "backend/cpu/operations.h"
#include "formats/floats.h"

namespace sluice::cpu {
namespace {

// A row's context is cut into spans that threads take apart. The cuts depend on its position alone.
constexpr int kMaxSpans = 16;
constexpr int kMinSpanPages = 2;
// Rows that attend together, and so share the pages that they bring into the cache.
constexpr int kGroupRows = 16;

int span_positions(int context) {
  return kPagePositions * std::max(kMinSpanPages, divide_up(divide_up(context, kPagePositions), kMaxSpans));
}

class SegmentAttention {
 public:
  SegmentAttention(const Machine& machine, const Attention& attention, const Segment& segment, Rows projected,
                   Rows rotation, AttentionScratch scratch, Rows out)
      : machine_(machine),
        kernels_(machine.kernels),
        attention_(attention),
        shape_(attention.shape),
        segment_(segment),
        projected_(projected.slice(segment.first_row, segment.rows)),
        rotation_(rotation.slice(segment.first_row, segment.rows)),
        out_(out.slice(segment.first_row, segment.rows)),
        scratch_(scratch),
        size_(attention.padded_size),
        sharing_(shape_.heads / shape_.kv_heads) {}

  void run() const {
    machine_.for_each_row(segment_.rows, [&](int row) { prepare(row); });
    for (int first = 0; first < segment_.rows; first += kGroupRows) {
      const int rows = std::min(kGroupRows, segment_.rows - first);
      const int spans = std::min(kMaxSpans, divide_up(context(first + rows - 1), kMinSpanPages * kPagePositions));
      machine_.pool.run(spans * shape_.kv_heads * rows, [&](int task) {
        attend(first + task % rows, task / rows % shape_.kv_heads, task / rows / shape_.kv_heads);
      });
      machine_.pool.run(rows * shape_.kv_heads, [&](int task) {
        for (int i = 0; i < sharing_; ++i) merge(first + task / shape_.kv_heads, task % shape_.kv_heads * sharing_ + i);
      });
    }
  }

 private:
  int context(int row) const { return segment_.position + row + 1; }

  float* query(int row, int head) const {
    return scratch_.queries + (static_cast<size_t>(row) * shape_.heads + head) * size_;
  }

  float* projected_query(int row, int head) const {
    return projected_.row(row) + head * shape_.head_size * (shape_.gated ? 2 : 1);
  }

  float* partial(int row, int span, int head) const {
    return scratch_.partials +
           ((row % kGroupRows * kMaxSpans + span) * shape_.heads + head) * static_cast<size_t>(size_ + kPartialExtra);
  }

  std::byte* page(int position, int kv_head) const {
    return segment_.kv + position / kPagePositions * attention_.page_bytes + attention_.kv_offset +
           sizeof(uint16_t) * 2 * kPagePositions * size_ * kv_head;
  }

  void norm_and_rotate(const Norm& norm, int row, float* head) const {
    if (shape_.qk_norm) {
      kernels_.scale(head, inverse_rms(kernels_, head, shape_.head_size, norm.epsilon), norm.gain, shape_.head_size,
                     head);
    }
    const int pairs = rotation_.width / 2;
    const float* cosines = rotation_.row(row);
    const float* sines = cosines + pairs;
    for (int i = 0; i < pairs; ++i) {
      const float first = head[i];
      const float second = head[i + pairs];
      head[i] = first * cosines[i] - second * sines[i];
      head[i + pairs] = second * cosines[i] + first * sines[i];
    }
  }

  void prepare(int row) const {
    const int size = shape_.head_size;
    for (int head = 0; head < shape_.heads; ++head) {
      norm_and_rotate(attention_.q_norm, row, projected_query(row, head));
      kernels_.scale(projected_query(row, head), 1 / std::sqrt(static_cast<float>(size)), nullptr, size,
                     query(row, head));
      std::fill(query(row, head) + size, query(row, head) + size_, 0.0F);
    }
    const int position = segment_.position + row;
    const int place = position % kPagePositions;
    for (int head = 0; head < shape_.kv_heads; ++head) {
      float* key = projected_.row(row) + attention_.k_start + head * size;
      const float* value = projected_.row(row) + attention_.v_start + head * size;
      norm_and_rotate(attention_.k_norm, row, key);
      auto* keys = reinterpret_cast<uint16_t*>(page(position, head));
      uint16_t* values = keys + (kPagePositions + place) * size_;
      for (int i = 0; i < size; ++i) {
        keys[i * kPagePositions + place] = to_f16(key[i]);
        values[i] = to_f16(value[i]);
      }
    }
  }

  void attend(int row, int kv_head, int span) const {
    const int length = span_positions(context(row));
    const int start = span * length;
    if (start >= context(row)) return;
    kernels_.attend({.queries = query(row, kv_head * sharing_),
                     .count = sharing_,
                     .padded_size = size_,
                     .pages = page(start, kv_head),
                     .page_bytes = attention_.page_bytes,
                     .positions = std::min(length, context(row) - start),
                     .partials = partial(row, span, kv_head * sharing_)});
  }

  void merge(int row, int head) const {
    const int size = shape_.head_size;
    const int spans = divide_up(context(row), span_positions(context(row)));
    float peak = partial(row, 0, head)[size_];
    for (int span = 1; span < spans; ++span) peak = std::max(peak, partial(row, span, head)[size_]);
    float* out = out_.row(row) + head * size;
    std::fill_n(out, size, 0.0F);
    float total = 0;
    for (int span = 0; span < spans; ++span) {
      const float* part = partial(row, span, head);
      const float weight = std::exp(part[size_] - peak);
      kernels_.add_scaled(part, weight, size, out);
      total += weight * part[size_ + 1];
    }
    kernels_.scale(out, 1 / total, nullptr, size, out);
    if (shape_.gated) kernels_.gate_sigmoid(out, projected_query(row, head) + size, size, out);
  }

  const Machine& machine_;
  const Kernels& kernels_;
  const Attention& attention_;
  const AttentionShape& shape_;
  const Segment& segment_;
  Rows projected_;
  Rows rotation_;
  Rows out_;
  AttentionScratch scratch_;
  int size_;     // Of a padded head.
  int sharing_;  // Query heads for each KV head.
};

}  // namespace

AttentionScratch AttentionScratch::take(Arena& arena, const AttentionShape& shape, int rows) {
  const size_t size = round_up(shape.head_size, kPanelRows);
  return {arena.take<float>(size * shape.heads * rows),
          arena.take<float>((size + kPartialExtra) * shape.heads * kMaxSpans * std::min(rows, kGroupRows))};
}

void run_attention(const Machine& machine, const Attention& attention, std::span<const Segment> segments,
                   Rows projected, Rows rotation, AttentionScratch scratch, Rows out) {
  for (const Segment& segment : segments) {
    SegmentAttention(machine, attention, segment, projected, rotation, scratch, out).run();
  }
  machine.quantize(out);
}

}  // namespace sluice::cpu
