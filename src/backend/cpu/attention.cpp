#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/cpu/block_index.h"
#include "backend/cpu/cpu_device.h"
#include "formats/layout/floats.h"

namespace sluice::cpu {
namespace {

// A row's context is cut into spans that threads take apart. The cuts depend on its position alone.
constexpr int kMaxSpans = 16;
constexpr int kMinSpanPages = 2;
// Keys lie by column, so these share their cache lines, and one thread stores them all.
constexpr int kLinePositions = kLineBytes / sizeof(uint16_t);

int span_positions(int context) {
  return kPagePositions * std::max(kMinSpanPages, divide_up(divide_up(context, kPagePositions), kMaxSpans));
}

// Writes every `stride`th code, and returns the scale.
float round_to_bytes(const float* values, int count, int8_t* codes, int stride) {
  float largest = 0;
  for (int i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
  const float inverse = largest > 1e-30F ? INT8_MAX / largest : 0;
  for (int i = 0; i < count; ++i) codes[i * stride] = static_cast<int8_t>(std::lrint(values[i] * inverse));
  return largest / INT8_MAX;
}

void store_in_page(const Attention& attention, const float* key, const float* value, int place, std::byte* page) {
  const int size = attention.shape.head_size;
  const int value_start = (kPagePositions + place) * attention.padded_size;
  if (attention.kv_type == KvType::kF16) {
    auto* halves = reinterpret_cast<uint16_t*>(page);
    for (int i = 0; i < size; ++i) {
      halves[i * kPagePositions + place] = to_f16(key[i]);
      halves[value_start + i] = to_f16(value[i]);
    }
    return;
  }
  auto* codes = reinterpret_cast<int8_t*>(page);
  float* scale = reinterpret_cast<float*>(page + 2 * kPagePositions * attention.padded_size) + place;
  *scale = round_to_bytes(value, size, codes + value_start, 1);
  for (int i = 0; i < size; i += kKeyGroupColumns) {
    *(scale += kPagePositions) = round_to_bytes(key + i, std::min(kKeyGroupColumns, size - i),
                                                codes + i * kPagePositions + place, kPagePositions);
  }
}

// Copies the same few bytes of each of many rows. Their count is a power of two, and as a constant it is one move.
template <int kBytes = 2>
void copy_strips(const std::byte* from, std::byte* to, int bytes, int rows, int row_bytes) {
  if constexpr (kBytes < static_cast<int>(sizeof(float)) * kMaxIndexBlock) {
    if (bytes > kBytes) return copy_strips<2 * kBytes>(from, to, bytes, rows, row_bytes);
  }
  for (int at = 0; at < rows * row_bytes; at += row_bytes) std::memcpy(to + at, from + at, kBytes);
}

// Copies a block's keys and values from its place in one KV head's page to a place in another.
void copy_block(const Attention& attention, const std::byte* from, int from_place, std::byte* to, int to_place) {
  const int block = attention.shape.index.block, size = attention.padded_size;
  const int element = attention.kv_type == KvType::kF16 ? 2 : 1;
  const int half = element * kPagePositions * size;
  copy_strips(from + element * from_place, to + element * to_place, element * block, size, element * kPagePositions);
  std::memcpy(to + half + element * to_place * size, from + half + element * from_place * size, element * block * size);
  if (attention.kv_type == KvType::kF16) return;
  constexpr int kScaleBytes = sizeof(float);
  copy_strips(from + 2 * half + kScaleBytes * from_place, to + 2 * half + kScaleBytes * to_place, kScaleBytes * block,
              1 + divide_up(size, kKeyGroupColumns), kScaleBytes * kPagePositions);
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
        index_(machine, attention, segment, projected_, rotation_),
        size_(attention.padded_size),
        sharing_(shape_.heads / shape_.kv_heads) {}

  void store_keys() const {
    const int skipped = segment_.position % kLinePositions;
    machine_.pool.run(divide_up(skipped + segment_.rows, kLinePositions) * shape_.kv_heads, [&](int task) {
      const int first = task / shape_.kv_heads * kLinePositions - skipped;
      for (int row = std::max(0, first); row < std::min(segment_.rows, first + kLinePositions); ++row)
        store_key(row, task % shape_.kv_heads);
    });
    index_.store_keys();
  }

  void run() {
    machine_.for_each_row(segment_.rows, [&](int row) { prepare_queries(row); });
    store_keys();
    for (int first = 0; first < segment_.rows; first += kCpuAttentionRows) {
      const int rows = std::min(kCpuAttentionRows, segment_.rows - first);
      index_.choose(first, rows);
      const int spans = std::min(
          kMaxSpans, divide_up(end(first + rows - 1) - first_page_start(first), kMinSpanPages * kPagePositions));
      machine_.pool.run(spans * shape_.kv_heads * rows, [&](int task) {
        attend(first + task % rows, task / rows % shape_.kv_heads, task / rows / shape_.kv_heads);
      });
      machine_.pool.run(rows * shape_.kv_heads, [&](int task) {
        for (int i = 0; i < sharing_; ++i) merge(first + task / shape_.kv_heads, task % shape_.kv_heads * sharing_ + i);
      });
    }
  }

 private:
  // The positions that a row sees.
  int start(int row) const { return shape_.window ? std::max(0, segment_.position + row + 1 - shape_.window) : 0; }
  int end(int row) const { return segment_.position + (shape_.causal ? row + 1 : segment_.rows); }
  int first_page_start(int row) const { return start(row) / kPagePositions * kPagePositions; }
  int context(int row) const {
    return index_.is_sparse(row) ? index_.positions(row) : end(row) - first_page_start(row);
  }

  float* query(int row, int head) const {
    return scratch_.queries + (static_cast<size_t>(row) * shape_.heads + head) * size_;
  }

  float* projected_query(int row, int head) const {
    return projected_.row(row) + head * shape_.head_size * (shape_.gated ? 2 : 1);
  }

  float* partial(int row, int span, int head) const {
    return scratch_.partials + ((row % kCpuAttentionRows * kMaxSpans + span) * shape_.heads + head) *
                                   static_cast<size_t>(size_ + kPartialExtra);
  }

  std::byte* page(int position, int kv_head) const {
    return segment_.kv + position / kPagePositions * attention_.page_bytes + attention_.kv_offset +
           attention_.head_bytes * kv_head;
  }

  void norm_and_rotate(const Norm& norm, int row, float* head) const {
    if (shape_.qk_norm) normalize(kernels_, norm, head, shape_.head_size, head);
    rotate(rotation_.row(row), rotation_.width / 2, head);
  }

  void prepare_queries(int row) const {
    const int size = shape_.head_size;
    const float scale = shape_.scale != 0 ? shape_.scale : 1 / std::sqrt(static_cast<float>(size));
    for (int head = 0; head < shape_.heads; ++head) {
      norm_and_rotate(attention_.q_norm, row, projected_query(row, head));
      kernels_.scale(projected_query(row, head), scale, nullptr, size, query(row, head));
      std::fill(query(row, head) + size, query(row, head) + size_, 0.0F);
    }
  }

  void store_key(int row, int head) const {
    const int position = segment_.position + row;
    float* key = projected_.row(row) + attention_.k_start + head * shape_.head_size;
    const float* value = projected_.row(row) + attention_.v_start + head * shape_.head_size;
    norm_and_rotate(attention_.k_norm, row, key);
    store_in_page(attention_, key, value, position % kPagePositions, page(position, head));
  }

  void attend(int row, int kv_head, int span) const {
    const int length = span_positions(context(row));
    if (span * length >= context(row)) return;
    const int first = first_page_start(row) + span * length;
    const AttentionSpan job{.queries = query(row, kv_head * sharing_),
                            .count = sharing_,
                            .padded_size = size_,
                            .pages = page(first, kv_head),
                            .page_bytes = attention_.page_bytes,
                            .type = attention_.kv_type,
                            .hidden = std::max(0, start(row) - first),
                            .positions = std::min(length, context(row) - span * length),
                            .partials = partial(row, span, kv_head * sharing_)};
    if (!index_.is_sparse(row)) return kernels_.attend(job);
    attend_to_blocks(job, kv_head, index_.blocks(row).subspan(first / shape_.index.block));
  }

  // Gathers the blocks into a page of its own, one page after another.
  void attend_to_blocks(AttentionSpan job, int kv_head, std::span<const int> blocks) const {
    alignas(64) std::byte gathered[kv_head_bytes(KvType::kF16, kMaxHeadSize)];
    const int block = shape_.index.block;
    job.pages = gathered;
    job.page_bytes = 0;
    for (int done = 0, positions = job.positions; done < positions; done += kPagePositions, job.continues = true) {
      job.positions = std::min(kPagePositions, positions - done);
      if (job.positions < kPagePositions) std::memset(gathered, 0, attention_.head_bytes);
      for (int place = 0; place < job.positions; place += block) {
        const int position = blocks[(done + place) / block] * block;
        copy_block(attention_, page(position, kv_head), position % kPagePositions, gathered, place);
      }
      kernels_.attend(job);
    }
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
  BlockIndex index_;
  int size_;     // Of a padded head.
  int sharing_;  // Query heads for each KV head.
};

}  // namespace

AttentionScratch AttentionScratch::take(Arena& arena, const AttentionShape& shape, int rows) {
  const size_t size = round_up(shape.head_size, kPanelRows);
  return {arena.take<float>(size * shape.heads * rows),
          arena.take<float>((size + kPartialExtra) * shape.heads * kMaxSpans * std::min(rows, kCpuAttentionRows))};
}

void run_attention(const Machine& machine, const Attention& attention, std::span<const Segment> segments,
                   Rows projected, Rows rotation, AttentionScratch scratch, Rows out) {
  for (const Segment& segment : segments) {
    SegmentAttention(machine, attention, segment, projected, rotation, scratch, out).run();
  }
  machine.quantize(out);
}

void store_keys(const Machine& machine, const Attention& attention, std::span<const Segment> segments, Rows projected,
                Rows rotation) {
  for (const Segment& segment : segments) {
    SegmentAttention(machine, attention, segment, projected, rotation, {}, {}).store_keys();
  }
}

}  // namespace sluice::cpu
