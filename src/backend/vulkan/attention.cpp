#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/vulkan/mixers.h"

namespace sluice::vulkan {
namespace {

// A decode step has too few queries to fill a GPU, so it also deals out the context. A prompt is one span.
constexpr int kDecodeSpans = 64;
// The rows of a decode step whose spans' results are held at once.
constexpr int kMostSpannedRows = 8;
// The index scores at least so many blocks between two rankings.
constexpr int kBlocksPerRanking = 1024;
// Any GPU with cooperative matrices multiplies on them far quicker than the slowest GPU does without.
constexpr double kMatrixWorkShare = 1.0 / 8;

PagesAt pages_of(const Attention& attention, const SegmentRows& one, size_t offset) {
  return {one.segment, static_cast<int>(attention.page_bytes), static_cast<int>(offset)};
}

IndexKeysArguments index_keys(const Attention& attention, const SegmentRows& one, Rows projected, Rows rotation) {
  const IndexShape& shape = attention.shape.index;
  return {resolve(one.of(projected).columns(attention.index.k_start, shape.head_size)),
          resolve(one.of(rotation)),
          pages_of(attention, one, attention.index.pooled_offset),
          resolve(attention.index.k_norm),
          static_cast<int>(attention.index.ring_offset),
          one.rows,
          shape.block};
}

void store_heads(Dispatcher& dispatcher, const Attention& attention, const SegmentRows& one, Rows projected,
                 Rows rotation, Queries queries) {
  const AttentionShape& shape = attention.shape;
  const IndexShape& index = shape.index;
  const bool has_queries = queries == Queries::kPrepared;
  dispatcher.run({"store_heads"},
                 StoreHeadsArguments{.projected = resolve(one.of(projected).columns(0, shape.head_size)),
                                     .rotation = resolve(one.of(rotation)),
                                     .pages = pages_of(attention, one, attention.kv_offset),
                                     .q_norm = shape.qk_norm ? resolve(attention.q_norm) : NormAt{},
                                     .k_norm = shape.qk_norm ? resolve(attention.k_norm) : NormAt{},
                                     .first_row = one.skipped,
                                     .kv_heads = shape.kv_heads,
                                     .query_stride = shape.query_width() / shape.heads,
                                     .k_start = attention.k_start,
                                     .v_start = attention.v_start,
                                     .head_bytes = static_cast<int>(attention.head_bytes),
                                     .stores_bytes = attention.kv_type == KvType::kInt8},
                 {shape.kv_heads + (has_queries ? shape.heads : 0), one.rows});
  if (index.heads == 0) return;
  dispatcher.run({"pool_blocks"}, index_keys(attention, one, projected, rotation), {divide_up(one.rows, index.block)});
  if (!has_queries) return;
  dispatcher.run({"store_heads"},
                 StoreHeadsArguments{.projected = resolve(one.of(projected).columns(0, index.head_size)),
                                     .rotation = resolve(one.of(rotation)),
                                     .q_norm = resolve(attention.index.q_norm),
                                     .q_start = attention.index.q_start,
                                     .query_stride = index.head_size},
                 {index.heads, one.rows});
}

Address chosen_blocks_of(const AttentionShape& shape, const AttentionScratch& scratch, const SegmentRows& one) {
  return shape.index.heads == 0 ? 0 : address_of(scratch.chosen + one.first_row * (shape.index.chosen_blocks + 1));
}

void choose_blocks(Dispatcher& dispatcher, const Attention& attention, const SegmentRows& one, Rows projected,
                   const AttentionScratch& scratch) {
  const IndexShape& index = attention.shape.index;
  // Each score has a thread to itself, which makes a multiplication several times as slow as in a tile.
  const double row_work = 8.0 * divide_up(one.position + one.rows, index.block) * index.heads * index.head_size;
  dispatcher.run({"choose_blocks", {divide_up(index.chosen_blocks + kBlocksPerRanking, kRankingThreads)}},
                 ChooseBlocksArguments{resolve(one.of(projected).columns(attention.index.q_start, index.head_size)),
                                       pages_of(attention, one, attention.index.pooled_offset),
                                       chosen_blocks_of(attention.shape, scratch, one), one.skipped, index.heads,
                                       index.block, index.chosen_blocks},
                 {1, one.rows, 1, one.rows * row_work});
}

// Keys of 8 bits and those that an index picks do not lie as a cooperative matrix loads them.
bool uses_matrices(const Context& context, const Attention& attention) {
  return context.level == Level::kMatrices && attention.kv_type == KvType::kF16 && attention.shape.index.heads == 0;
}

// With `partials`, it leaves each span's result there for merge_spans.
void attend_rows(Dispatcher& dispatcher, const Attention& attention, const SegmentRows& one, int visible_rows,
                 Rows projected, Address chosen, Address partials, Rows out) {
  const AttentionShape& shape = attention.shape;
  const Context& gpu = dispatcher.context();
  const bool has_matrices = !partials && uses_matrices(gpu, attention);
  const int spans = partials ? kDecodeSpans : 1;
  const int queries = has_matrices ? kMatrixQueries : kFloatQueries;
  const int sharing = shape.heads / shape.kv_heads;
  const int row_slots = chosen ? round_up(sharing, queries) : sharing;
  const int tiles = divide_up(one.rows * row_slots, queries);
  int context = one.position + std::max(visible_rows, one.skipped + one.rows);
  if (chosen) context = std::min(context, (shape.index.chosen_blocks + 1) * shape.index.block);
  const double work = 2.0 * tiles * queries * shape.kv_heads * attention.padded_size * context;
  const auto size = static_cast<unsigned>(attention.padded_size);
  const int key_lanes = std::min<int>(8, std::bit_floor(size / 16)),
            value_lanes = static_cast<int>(std::bit_ceil(size / 4));
  const Kernel kernel{has_matrices ? "matrix_attend" : "attend",
                      {attention.padded_size, attention.kv_type == KvType::kInt8, spans, key_lanes, value_lanes,
                       sharing, row_slots, chosen ? shape.index.block : 0}};
  dispatcher.run(
      has_matrices ? with_matrix_shape(kernel, gpu.adapter.matrices.value()) : kernel,
      AttendArguments{.queries = resolve(one.of(projected).columns(0, shape.head_size)),
                      .outputs = resolve(one.of(out)),
                      .pages = pages_of(attention, one, attention.kv_offset),
                      .partials = partials,
                      .chosen = chosen,
                      .first_row = one.skipped,
                      .rows = one.rows,
                      .heads = shape.heads,
                      .is_gated = shape.gated,
                      .head_bytes = static_cast<int>(attention.head_bytes),
                      .window = shape.window,
                      .visible_rows = shape.causal ? 0 : visible_rows,
                      .chosen_blocks = shape.index.chosen_blocks,
                      .scale = shape.scale != 0 ? shape.scale : 1 / std::sqrt(static_cast<float>(shape.head_size))},
      {spans, tiles, shape.kv_heads, has_matrices ? work * kMatrixWorkShare : work});
}

}  // namespace

AttentionScratch AttentionScratch::take(Arena& arena, const AttentionShape& shape, int rows) {
  const int width = shape.heads * kDecodeSpans * (round_up(shape.head_size, kPanelRows) + kPartialTail);
  static_assert(kDecodeSpans * kPartialTail % kBlockColumns == 0, "kernels take a row's width for its stride");
  return {arena.rows(std::min(rows, kMostSpannedRows), width),
          arena.take<int32_t>(shape.index.heads > 0 ? rows * (shape.index.chosen_blocks + 1) : 0)};
}

void store_keys(Dispatcher& dispatcher, const Attention& attention, Segments segments, Rows projected, Rows rotation,
                Queries queries) {
  dispatcher.together([&] {
    for (const SegmentRows& one : segments) store_heads(dispatcher, attention, one, projected, rotation, queries);
  });
  if (attention.shape.index.heads == 0) return;
  // After the pooling, which reads the ring.
  dispatcher.together([&] {
    for (const SegmentRows& one : segments) {
      dispatcher.run({"keep_index_keys"}, index_keys(attention, one, projected, rotation),
                     Grid::columns(attention.shape.index.head_size, std::min(one.rows, kIndexRingRows)));
    }
  });
}

void attend(Dispatcher& dispatcher, Path path, const Attention& attention, Segments segments, Rows projected,
            const AttentionScratch& scratch, Rows out, int all_rows) {
  const AttentionShape& shape = attention.shape;
  dispatcher.together([&] {
    for (const SegmentRows& one : segments) {
      if (shape.index.heads > 0) choose_blocks(dispatcher, attention, one, projected, scratch);
    }
  });
  const bool has_spans = path == Path::kDecode;
  const int step = has_spans ? kMostSpannedRows : out.count;
  for (int first = 0; first < out.count; first += step) {
    const int end = std::min(out.count, first + step);
    dispatcher.together([&] {
      for (const SegmentRows& whole : segments) {
        SegmentRows part = whole;
        part.first_row = std::max(first, whole.first_row);
        part.rows = std::min(end, whole.first_row + whole.rows) - part.first_row;
        part.skipped += part.first_row - whole.first_row;
        if (part.rows <= 0) continue;
        attend_rows(dispatcher, attention, part, all_rows > 0 ? all_rows : whole.rows, projected,
                    chosen_blocks_of(shape, scratch, part),
                    has_spans ? address_of(scratch.partials.row(part.first_row - first)) : 0, out);
      }
    });
    if (!has_spans) continue;
    dispatcher.run({"merge_spans", {kDecodeSpans}},
                   MergeSpansArguments{resolve(projected.slice(first, end - first).columns(0, shape.head_size)),
                                       resolve(out.slice(first, end - first)), address_of(scratch.partials.values),
                                       shape.heads, shape.gated},
                   {shape.heads, end - first});
  }
}

}  // namespace sluice::vulkan
