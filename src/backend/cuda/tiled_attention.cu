// Flash attention on the tensor cores. A query is one head of one row, and a block takes 64 that share a KV head.
// Lane 4g + t of a warp holds queries g and g + 8, and of each 8 positions or columns those at 2t and 2t + 1.
// Steps start at multiples of their length, and one that a query cannot see leaves its sums as they are, so a
// row's result does not depend on its tile.

#include <type_traits>

#include "backend/cuda/attention.cuh"

namespace sluice::cuda {
namespace {

constexpr int kTileWarps = 4;
constexpr int kTileThreads = kTileWarps * kWarp;
constexpr int kWarpQueries = 16;
constexpr int kTileQueries = kTileWarps * kWarpQueries;
constexpr int kQuadHalves = 8;

template <class Scale>
__device__ inline uint4 widen_codes(const std::byte* codes, Scale scale_of) {
  const uint2 words = *reinterpret_cast<const uint2*>(codes);
  const auto value = [&](int i) { return static_cast<int8_t>((i < 4 ? words.x : words.y) >> i % 4 * 8) * scale_of(i); };
  const auto pair = [&](int i) { return pack_finite_halves(value(i), value(i + 1)); };
  return {pair(0), pair(2), pair(4), pair(6)};
}

// The right side of a product, as halves in shared memory. The spare quad spreads 8 rows over all banks.
template <int kRows, int kColumns>
struct Operand {
  static constexpr int kQuads = kColumns / kQuadHalves;

  uint4 quads[kRows][kQuads + 1];

  // From a page's elements, which are `stride` to a row. What lies past `rows` or `columns` is zero.
  template <class Scale>
  __device__ void fetch(KvType type, const std::byte* page, int first, int stride, int rows, int columns,
                        Scale scale_of) {
    if constexpr (kTileThreads % kQuads == 0) {
      if (type == KvType::kF16 && rows >= kRows && columns >= kColumns)
        return fetch_whole(reinterpret_cast<const __half*>(page) + first, stride);
    }
#pragma unroll 2
    for (int i = threadIdx.x; i < kRows * kQuads; i += kTileThreads) {
      const int row = i / kQuads;
      const int column = i % kQuads * kQuadHalves;
      const int element = first + row * stride + column;
      uint4& quad = quads[row][i % kQuads];
      if (row >= rows || column >= columns) {
        quad = {};
      } else if (type == KvType::kF16) {
        copy_to_shared(&quad, reinterpret_cast<const uint4*>(page + sizeof(__half) * element));
      } else {
        quad = widen_codes(page + element, [&](int offset) { return scale_of(row, column + offset); });
      }
    }
  }

  __device__ void fetch_whole(const __half* elements, int stride) {
    const int first_row = threadIdx.x / kQuads, quad = threadIdx.x % kQuads;
    elements += first_row * stride + quad * kQuadHalves;
#pragma unroll
    for (int row = 0; row < kRows; row += kTileThreads / kQuads)
      copy_to_shared(&quads[first_row + row][quad], reinterpret_cast<const uint4*>(elements + row * stride));
  }

  __device__ void multiply(const uint32_t (&left)[kRows / 16][4], float (&sums)[kQuads][4]) const {
#pragma unroll
    for (int depth = 0; depth < kRows / 16; ++depth) {
#pragma unroll
      for (int quad = 0; quad < kQuads; quad += 2) {
        uint32_t right[4];
        load_transposed(&quads[16 * depth + lane_index() % 16][quad + lane_index() / 16], right);
        multiply_16_halves(left[depth], right[0], right[1], sums[quad]);
        multiply_16_halves(left[depth], right[2], right[3], sums[quad + 1]);
      }
    }
  }
};

// A bit for each position of the step that lies in the block.
__device__ inline uint32_t bits_in_step(const IndexShape& shape, int block, int position) {
  const int place = block * shape.block - position;
  return place >= 0 && place < kStepPositions ? ((1U << shape.block) - 1) << place : 0;
}

// Walks through the blocks that an index has chosen for one row of a prompt, step by step. The four lanes that share a
// query do so together.
class ChosenBlocks {
 public:
  __device__ void start(const AttentionJob& job, const Segment& segment, int row) {
    list_ = job.is_sparse(segment, row) ? job.chosen_of(row) : nullptr;
    unfinished_ = job.whole_blocks(segment, row);
  }

  // A bit for each position of the step, which is set in chosen blocks and in the unfinished one.
  __device__ uint32_t take_step(const IndexShape& shape, int position) {
    uint32_t bits = 0;
    int taken = 0;
    for (int i = lane_index() % 4; list_ && i * shape.block < kStepPositions && next_ + i < shape.chosen_blocks;
         i += 4) {
      const uint32_t own = bits_in_step(shape, list_[next_ + i], position);
      bits |= own, taken += own != 0;
    }
    bits = lanes_sum<4>(bits);
    next_ += lanes_sum<4>(taken);
    return list_ ? bits | bits_in_step(shape, unfinished_, position) : ~0U;
  }

 private:
  const int* list_ = nullptr;  // Null for a row that sees everything.
  int unfinished_ = 0;
  int next_ = 0;
};

// A span's steps lie far apart. A search for them would wait for one load after another, so the whole warp looks
// through all that a sparse row sees.
template <class Visit>
__device__ inline void visit_chosen(const AttentionJob& job, const Segment& segment, int row, Visit visit) {
  constexpr int kTogether = 16;
  const int count = job.attention.shape.index.chosen_blocks, unfinished = job.whole_blocks(segment, row);
#pragma unroll 1
  for (int first = lane_index(); first < count; first += kTogether * kWarp) {
    int blocks[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i)
      blocks[i] = first + i * kWarp < count ? job.chosen_of(row)[first + i * kWarp] : -1;
#pragma unroll
    for (const int block : blocks) visit(block);
  }
  visit(lane_index() == 0 ? unfinished : -1);
}

// The same bits as ChosenBlocks gives, for any step.
__device__ inline uint32_t chosen_in_step(const AttentionJob& job, const Segment& segment, int row, int position) {
  if (!job.is_sparse(segment, row)) return ~0U;
  uint32_t bits = 0;
  visit_chosen(job, segment, row, [&](int block) { bits |= bits_in_step(job.attention.shape.index, block, position); });
  return warp_sum(static_cast<int>(bits));
}

// The span's first step from `position` on in which any of these sparse rows has something to see, or else `end`.
__device__ inline int next_chosen_step(const AttentionJob& job, const Segment& segment, int first_row, int last_row,
                                       int position, int end) {
  if (position >= end) return end;
  int next = end;
#pragma unroll 1
  for (int row = first_row; row <= last_row; ++row) {
    visit_chosen(job, segment, row, [&](int block) {
      const int step = block * job.attention.shape.index.block & -kStepPositions;
      if (step >= position && (step - position) % (kSpans * kStepPositions) == 0) next = min(next, step);
    });
  }
  return -warp_max(-next);
}

// A softmax that takes its scores a step at a time.
struct RunningSoftmax {
  float peak = kNoScore;
  float total = 0;  // This lane's share.

  // For the lane's query `half`. Returns the factor by which the earlier weights shrink.
  __device__ float weigh(float (&scores)[kStepPositions / 8][4], int half, KeyRange visible, uint32_t chosen,
                         int position) {
    const auto score = [&](int i) -> float& { return scores[i / 2][2 * half + i % 2]; };
    float largest = peak;
#pragma unroll
    for (int i = 0; i < kStepPositions / 4; ++i) {
      const int at = position + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
      if (at < visible.first || at >= visible.end || (chosen >> (at - position) & 1) == 0) score(i) = -INFINITY;
      largest = fmaxf(largest, score(i));
    }
    largest = lanes_max<4>(largest);
    const float shrink = largest == peak ? 1 : __expf(peak - largest);
    peak = largest;
    total = __fmul_rn(total, shrink);
#pragma unroll
    for (int i = 0; i < kStepPositions / 4; ++i) total += score(i) = __expf(score(i) - peak);
    return shrink;
  }
};

// A block for each tile and span (x), KV head (y) and segment (z).
template <int kSize, class Out, bool kHasIndex = false>
__global__ void __launch_bounds__(kTileThreads) tile_kernel(const __grid_constant__ AttentionJob job, const Out out) {
  constexpr bool kIsPartial = std::is_same_v<Out, Partials>;
  constexpr int kParts = kIsPartial ? kSpans : 1;
  constexpr int kAdvance = kParts * kStepPositions;
  __shared__ Operand<kSize, kStepPositions> keys;
  __shared__ Operand<kStepPositions, kSize> values;
  const Attention& attention = job.attention;
  const int size = attention.shape.head_size;
  const int sharing = attention.shape.heads / attention.shape.kv_heads;
  const Segment segment = job.segments.items[blockIdx.z];
  let_next_kernel_start();

  int first_row = segment.first_row, end_row = first_row + segment.rows;
  if constexpr (kIsPartial) first_row = max(first_row, out.first_row), end_row = min(end_row, out.first_row + out.rows);
  const int first_query = (gridDim.x - 1 - blockIdx.x) / kParts * kTileQueries;  // The longest contexts go first.
  const int last_query = min(first_query + kTileQueries, (end_row - first_row) * sharing) - 1;
  // Blocks without work leave at once, so that all the others can start early.
  if (first_query > last_query) return;
  const bool has_queries = first_query + warp_index() * kWarpQueries <= last_query;
  const auto own_query = [&](int half) {
    return first_query + warp_index() * kWarpQueries + lane_index() / 4 + 8 * half;
  };
  const auto row_of_query = [&](int query) { return first_row + min(query, last_query) / sharing; };
  const auto head_of_query = [&](int query) { return blockIdx.y * sharing + query % sharing; };
  const int span = blockIdx.x % kParts;
  const int first_step = job.visible_keys(segment, row_of_query(first_query)).first / kStepPositions;
  int start = (first_step + ((span - first_step) & (kParts - 1))) * kStepPositions;
  const int end = job.visible_keys(segment, row_of_query(last_query)).end;
  if (start >= end) return;
  const int top_row = row_of_query(first_query), bottom_row = row_of_query(last_query);
  const bool skips_steps = kHasIndex && kIsPartial && job.is_sparse(segment, top_row);
  if (kIsPartial) prefetch_bytes(job.page(segment, start, blockIdx.y), static_cast<int>(attention.head_bytes));
  await_earlier_kernels();
  // A prompt's tile has too many rows for many steps to concern none of them.
  const auto step_from = [&](int position) {
    return skips_steps ? next_chosen_step(job, segment, top_row, bottom_row, position, end) : position;
  };
  start = step_from(start);

  const auto fetch_keys = [&](int position) {
    std::byte* page = job.page(segment, position, blockIdx.y);
    const int place = position % kPagePositions;
    keys.fetch(attention.kv_type, page, place, kPagePositions, size, kStepPositions, [&](int row, int column) {
      return job.scales(page)[(1 + row / kKeyGroupColumns) * kPagePositions + place + column];
    });
  };
  const auto fetch_values = [&](int position) {
    std::byte* page = job.page(segment, position, blockIdx.y);
    const int place = position % kPagePositions;
    values.fetch(attention.kv_type, page, (kPagePositions + place) * attention.padded_size, attention.padded_size,
                 end - position, size, [&](int row, int /*column*/) { return job.scales(page)[place + row]; });
  };
  if (!kHasIndex || start < end) fetch_keys(start);

  uint32_t queries[kSize / 16][4];
  KeyRange visible[2];
  ChosenBlocks blocks[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = row_of_query(own_query(half));
    const float* query = job.query(row, head_of_query(own_query(half)));
    visible[half] = job.visible_keys(segment, row);
    if (kHasIndex && !kIsPartial) blocks[half].start(job, segment, row);
    if (!has_queries) continue;
    // A branch between the loads would make each wait for the one before.
    const auto load = [&](auto pair) {
#pragma unroll
      for (int i = 0; i < kSize / 8; ++i) {
        const float2 both = pair(8 * i + lane_index() % 4 * 2);
        queries[i / 2][i % 2 * 2 + half] = pack_finite_halves(both.x, both.y);
      }
    };
    if (size == kSize) {
      load([&](int column) { return *reinterpret_cast<const float2*>(query + column); });
    } else {
      load([&](int column) {
        return float2{column < size ? query[column] : 0, column + 1 < size ? query[column + 1] : 0};
      });
    }
  }

  float sums[kSize / 8][4] = {};
  RunningSoftmax softmaxes[2];
  for (int position = start, next = 0; position < end; position = next) {
    uint32_t chosen[2] = {~0U, ~0U};
    if constexpr (kHasIndex && kIsPartial) {
#pragma unroll 1
      for (int row = top_row; has_queries && row <= bottom_row; ++row) {
        const uint32_t bits = chosen_in_step(job, segment, row, position);
        if (row == row_of_query(own_query(0))) chosen[0] = bits;
        if (row == row_of_query(own_query(1))) chosen[1] = bits;
      }
    } else if constexpr (kHasIndex) {
#pragma unroll
      for (int half = 0; half < 2; ++half) chosen[half] = blocks[half].take_step(attention.shape.index, position);
    }
    // Each operand arrives while the other is multiplied.
    await_copies();
    __syncthreads();
    fetch_values(position);
    float scores[kStepPositions / 8][4] = {};
    if (has_queries) keys.multiply(queries, scores);
    await_copies();
    __syncthreads();
    next = step_from(position + kAdvance);
    if (next < end) fetch_keys(next);
    if (!has_queries) continue;

    uint32_t weights[kStepPositions / 16][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float shrink = softmaxes[half].weigh(scores, half, visible[half], chosen[half], position);
#pragma unroll
      for (auto& sum : sums) sum[2 * half] *= shrink, sum[2 * half + 1] *= shrink;
#pragma unroll
      for (int i = 0; i < kStepPositions / 8; ++i)
        weights[i / 2][i % 2 * 2 + half] = pack_finite_halves(scores[i][2 * half], scores[i][2 * half + 1]);
    }
    values.multiply(weights, sums);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = lanes_sum<4>(softmaxes[half].total);
    if (own_query(half) > last_query) continue;
    const int row = row_of_query(own_query(half));
    const int head = head_of_query(own_query(half));
    if constexpr (kIsPartial) {
      auto* pairs = reinterpret_cast<float2*>(out.of(attention.shape, row, head, span)) + lane_index() % 4;
#pragma unroll
      for (int i = 0; i < kSize / 8; ++i) {
        if (8 * i < size) pairs[4 * i] = {sums[i][2 * half], sums[i][2 * half + 1]};
      }
      pairs[Partials::width(attention.shape) / 2 - 4] = {softmaxes[half].peak, total};
    } else {
      const float inverse = 1 / total;
      const auto column = [&](int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; };
      const auto sum = [&](int i) -> float& { return sums[i / 2][2 * half + i % 2]; };
      // All gates come before the first store, which a later load would wait for.
      if (attention.shape.gated) {
#pragma unroll
        for (int i = 0; i < kSize / 4; ++i) sum(i) *= sigmoid(job.query(row, head)[size + min(column(i), size - 1)]);
      }
#pragma unroll
      for (int i = 0; i < kSize / 4; ++i) {
        if (column(i) < size) row_of(out, row)[head * size + column(i)] = sum(i) * inverse;
      }
    }
  }
}

template <class Out>
void launch_tiles(const Queue& queue, const AttentionJob& job, int rows, int spans, const Out& out) {
  const AttentionShape& shape = job.attention.shape;
  // The vision tower's heads have 72 columns.
  const auto kernel = shape.index.heads > 0    ? tile_kernel<kMaxHeadSize, Out, true>
                      : shape.head_size <= 80  ? tile_kernel<80, Out>
                      : shape.head_size <= 128 ? tile_kernel<128, Out>
                                               : tile_kernel<kMaxHeadSize, Out>;
  const int tiles = divide_up(rows * (shape.heads / shape.kv_heads), kTileQueries);
  launch(queue, kernel, dim3(tiles * spans, shape.kv_heads, job.segments.count), kTileThreads, 0, job, out);
}

}  // namespace

void attend_in_tiles(const Queue& queue, const AttentionJob& job, Rows out) {
  launch_tiles(queue, job, out.count, 1, out);
}

void attend_in_tiles(const Queue& queue, const AttentionJob& job, const Partials& partials) {
  launch_tiles(queue, job, partials.rows, kSpans, partials);
}

}  // namespace sluice::cuda
