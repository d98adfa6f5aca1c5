// A decode step has few rows, so each one's context is cut into spans, by its position alone.

#include "backend/cuda/attention.cuh"

namespace sluice::cuda {
namespace {

constexpr int kBlockQueries = kBlockWarps;
constexpr int kSpans = 64;
constexpr int kGroupRows = 8;
constexpr int kPartialExtra = 2;  // After the weighted values: the largest score and the sum of the weights.

struct Spans {
  int base;  // On a page's edge.
  int positions;

  __device__ explicit Spans(Sight sight)
      : base(sight.first / kPagePositions * kPagePositions),
        positions(((sight.end - base + kPagePositions - 1) / kPagePositions + kSpans - 1) / kSpans * kPagePositions) {}
};

// What the kernels of one group of rows share.
struct Job : AttentionJob {
  float* partials;
  int first_row;

  __device__ float* partial(int row, int head, int span) const {
    return partials + ((static_cast<size_t>(row - first_row) * attention.shape.heads + head) * kSpans + span) *
                          (attention.shape.head_size + kPartialExtra);
  }
};

__device__ inline float widen(__half element) { return __half2float(element); }
__device__ inline float widen(int8_t element) { return element; }
__device__ inline float2 widen(__half2 pair) { return __half22float2(pair); }
__device__ inline float2 widen(char2 pair) { return {static_cast<float>(pair.x), static_cast<float>(pair.y)}; }

struct alignas(16) ByQuery {
  float of[kBlockQueries];
};

// A block for each row (x), up to 8 query heads of one KV head (y), and span (z).
template <class Element, class Pair>
__global__ void __launch_bounds__(kBlockThreads) attend_kernel(const Job job) {
  constexpr bool kIsScaled = sizeof(Element) == 1;
  constexpr int kWarpColumns = kMaxHeadSize / kBlockWarps;
  __shared__ ByQuery queries[kMaxHeadSize];
  __shared__ float2 partial_scores[kBlockWarps][kBlockQueries][kWarp];
  __shared__ ByQuery weights[kPagePositions];
  __shared__ ByQuery shrink;
  const AttentionShape& shape = job.attention.shape;
  const int size = shape.head_size;
  const int sharing = shape.heads / shape.kv_heads;
  const int kv_head = blockIdx.y % shape.kv_heads;
  const int skipped = blockIdx.y / shape.kv_heads * kBlockQueries;
  const int first_head = kv_head * sharing + skipped;
  const int heads = min(kBlockQueries, sharing - skipped);
  const int row = job.first_row + gridDim.x - 1 - blockIdx.x;  // The longest contexts go first.
  const int i = threadIdx.x;
  const int lane = lane_index();
  const int warp = warp_index();
  await_inputs();

  const Segment segment = segment_of(job.segments, row);
  const Sight sight = job.sight(segment, row);
  const Spans spans(sight);
  const int start = spans.base + blockIdx.z * spans.positions;
  const int end = min(sight.end, start + spans.positions);
  if (start >= end) return;
#pragma unroll
  for (int q = 0; q < kBlockQueries; ++q)
    queries[i].of[q] = q < heads && i < size ? job.query(row, first_head + q)[i] : 0;
  __syncthreads();

  ByQuery sums{};
  float peak = kNoScore;  // These two are of the query that has this warp's index.
  float total = 0;
  for (int position = start; position < end; position += kPagePositions) {
    std::byte* page = job.page(segment, position, kv_head);
    const auto* scales = reinterpret_cast<const float2*>(job.scales(page)) + lane;
    const int hidden = sight.first - position;
    const int count = min(kPagePositions, end - position);
    // Each warp takes some columns of the keys, and each lane two positions.
    Pair keys[kWarpColumns];
    Element values[kPagePositions];
#pragma unroll
    for (int c = 0; c < kWarpColumns; ++c) {
      keys[c] = reinterpret_cast<const Pair*>(page)[min(c * kBlockWarps + warp, size - 1) * kWarp + lane];
    }
#pragma unroll
    for (int p = 0; p < kPagePositions; ++p)
      values[p] = reinterpret_cast<const Element*>(
          page)[(kPagePositions + min(p, count - 1)) * job.attention.padded_size + min(i, size - 1)];
    float2 scores[kBlockQueries] = {};
#pragma unroll
    for (int c = 0; c < kWarpColumns; ++c) {
      float2 key = widen(keys[c]);
      if constexpr (kIsScaled) {
        const float2 scale = scales[(1 + min(c * kBlockWarps, size - 1) / kKeyGroupColumns) * kWarp];
        key = {key.x * scale.x, key.y * scale.y};
      }
      const ByQuery query = queries[c * kBlockWarps + warp];
#pragma unroll
      for (int q = 0; q < kBlockQueries; ++q)
        scores[q] = {fmaf(key.x, query.of[q], scores[q].x), fmaf(key.y, query.of[q], scores[q].y)};
    }
#pragma unroll
    for (int q = 0; q < kBlockQueries; ++q) partial_scores[warp][q][lane] = scores[q];
    __syncthreads();

    float2 score{};
#pragma unroll
    for (const auto& part : partial_scores) score = {score.x + part[warp][lane].x, score.y + part[warp][lane].y};
    const auto is_seen = [&](int place) { return place >= hidden && place < count; };
    score = {is_seen(2 * lane) ? score.x : kNoScore, is_seen(2 * lane + 1) ? score.y : kNoScore};
    const float new_peak = fmaxf(peak, lanes_max(fmaxf(score.x, score.y)));
    const float2 weight{__expf(score.x - new_peak), __expf(score.y - new_peak)};
    const float factor = __expf(peak - new_peak);
    total = fmaf(total, factor, lanes_sum(weight.x + weight.y));
    peak = new_peak;
    weights[2 * lane].of[warp] = kIsScaled ? weight.x * scales->x : weight.x;
    weights[2 * lane + 1].of[warp] = kIsScaled ? weight.y * scales->y : weight.y;
    if (lane == 0) shrink.of[warp] = factor;
    __syncthreads();

#pragma unroll
    for (int q = 0; q < kBlockQueries; ++q) sums.of[q] *= shrink.of[q];
#pragma unroll
    for (int p = 0; p < kPagePositions; ++p) {
      const float value = widen(values[p]);
      const ByQuery by_query = weights[p];
#pragma unroll
      for (int q = 0; q < kBlockQueries; ++q) sums.of[q] = fmaf(value, by_query.of[q], sums.of[q]);
    }
  }
#pragma unroll
  for (int q = 0; q < kBlockQueries; ++q) {
    if (q < heads && i < size) job.partial(row, first_head + q, blockIdx.z)[i] = sums.of[q];
  }
  if (warp < heads && lane < kPartialExtra)
    job.partial(row, first_head + warp, blockIdx.z)[size + lane] = lane == 0 ? peak : total;
}

// A block for each row (x) and query head (y).
__global__ void merge_kernel(const Job job, const Rows out) {
  static_assert(kSpans <= 2 * kWarp);
  const int size = job.attention.shape.head_size;
  const int row = job.first_row + blockIdx.x;
  const int head = blockIdx.y;
  const int i = min(static_cast<int>(threadIdx.x), size - 1);
  await_inputs();
  const Sight sight = job.sight(segment_of(job.segments, row), row);
  const Spans cut(sight);
  const int spans = (sight.end - cut.base + cut.positions - 1) / cut.positions;
  const auto peak_of = [&](int span) { return span < spans ? job.partial(row, head, span)[size] : kNoScore; };
  const float peak = lanes_max(fmaxf(peak_of(lane_index()), peak_of(kWarp + lane_index())));
  float sum = 0;
  float total = 0;
#pragma unroll 8
  for (int span = 0; span < spans; ++span) {
    const float* partial = job.partial(row, head, span);
    const float weight = __expf(partial[size] - peak);
    sum = fmaf(weight, partial[i], sum);
    total = fmaf(weight, partial[size + 1], total);
  }
  if (threadIdx.x < size) row_of(out, row)[head * size + i] = sum / total * job.gate(row, head, i);
}

}  // namespace

float* take_attention_scratch(Arena& arena, const AttentionShape& shape, int rows) {
  return arena.take<float>(size_t{kSpans} * std::min(rows, kGroupRows) * shape.heads *
                           (shape.head_size + kPartialExtra));
}

void attend_in_spans(const Queue& queue, const AttentionJob& whole, float* scratch, Rows out) {
  const AttentionShape& shape = whole.attention.shape;
  const int query_blocks = shape.kv_heads * divide_up(shape.heads / shape.kv_heads, kBlockQueries);
  const auto attend =
      whole.attention.kv_type == KvType::kF16 ? attend_kernel<__half, __half2> : attend_kernel<int8_t, char2>;
  for (Job job{whole, scratch, 0}; job.first_row < out.count; job.first_row += kGroupRows) {
    const int rows = std::min(kGroupRows, out.count - job.first_row);
    launch(queue, attend, dim3(rows, query_blocks, kSpans), kBlockThreads, 0, job);
    launch(queue, merge_kernel, dim3(rows, shape.heads), round_up(shape.head_size, kWarp), 0, job, out);
  }
}

}  // namespace sluice::cuda
