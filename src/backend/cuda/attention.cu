#include "backend/cuda/device.cuh"

namespace sluice::cuda {
namespace {

static_assert(kMaxHeadSize <= kBlockThreads && kPagePositions == 2 * kWarp);

constexpr int kBlockQueries = kBlockWarps;
// A decode step has few rows, so each one's context is cut into spans, by its position alone.
constexpr int kDecodeSpans = 64;
constexpr int kDecodeGroupRows = 8;
constexpr int kPartialExtra = 2;  // After the weighted values: the largest score and the sum of the weights.
constexpr float kNoScore = -1e30F;

// What the kernels of one group of rows share.
struct Job {
  Attention attention;
  Segments segments;
  Rows projected;
  float* partials;
  int first_row;
  int spans;

  __device__ float* query(int row, int head) const {
    return row_of(projected, row) + head * attention.shape.head_size * (attention.shape.gated ? 2 : 1);
  }

  __device__ __half* page(const Segment& segment, int position, int kv_head) const {
    return reinterpret_cast<__half*>(segment.kv + position / kPagePositions * attention.page_bytes +
                                     attention.kv_offset) +
           2 * kPagePositions * attention.padded_size * kv_head;
  }

  __device__ int span_positions(int context) const {
    return ((context + kPagePositions - 1) / kPagePositions + spans - 1) / spans * kPagePositions;
  }

  __device__ float* partial(int row, int head, int span) const {
    return partials + ((static_cast<size_t>(row - first_row) * attention.shape.heads + head) * spans + span) *
                          (attention.shape.head_size + kPartialExtra);
  }
};

__device__ inline int position_of(const Segment& segment, int row) {
  return segment.position + row - segment.first_row;
}

// A block for each row (x) and query or KV head (y). Queries stay in place; keys and values go to the cache.
__global__ void prepare_kernel(const Job job, const Rows rotation) {
  __shared__ float normed[kMaxHeadSize];
  const Attention& attention = job.attention;
  const int size = attention.shape.head_size;
  const int row = blockIdx.x;
  const int i = threadIdx.x;
  const int kv_head = static_cast<int>(blockIdx.y) - attention.shape.heads;
  const Norm norm = kv_head < 0 ? attention.q_norm : attention.k_norm;
  const float gain = attention.shape.qk_norm && i < size ? norm.gain[i] : 1;
  await_inputs();

  float* head =
      kv_head < 0 ? job.query(row, blockIdx.y) : row_of(job.projected, row) + attention.k_start + kv_head * size;
  float value = i < size ? head[i] : 0;
  if (attention.shape.qk_norm)
    value *= rsqrtf(block_sum(value * value) / static_cast<float>(size) + norm.epsilon) * gain;
  normed[i] = value;
  __syncthreads();
  if (i >= size) return;
  if (const int pairs = rotation.width / 2; i < 2 * pairs) {
    const float* cosine = row_of(rotation, row) + i % pairs;
    value = value * cosine[0] + (i < pairs ? -normed[i + pairs] : normed[i - pairs]) * cosine[pairs];
  }
  if (kv_head < 0) {
    head[i] = value * rsqrtf(static_cast<float>(size));
    return;
  }
  const Segment segment = segment_of(job.segments, row);
  const int position = position_of(segment, row);
  const int place = position % kPagePositions;
  const auto saturate = [](float x) { return __float2half(fabsf(x) > 65504 ? copysignf(65504, x) : x); };
  __half* page = job.page(segment, position, kv_head);
  page[i * kPagePositions + place] = saturate(value);
  page[(kPagePositions + place) * attention.padded_size + i] =
      saturate(row_of(job.projected, row)[attention.v_start + kv_head * size + i]);
}

struct alignas(16) ByQuery {
  float of[kBlockQueries];
};

// A block for each row (x), up to 8 query heads of one KV head (y), and span (z).
__global__ void __launch_bounds__(kBlockThreads) attend_kernel(const Job job) {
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
  const int context = position_of(segment, row) + 1;
  const int start = blockIdx.z * job.span_positions(context);
  const int end = min(context, start + job.span_positions(context));
  if (start >= end) return;
#pragma unroll
  for (int q = 0; q < kBlockQueries; ++q)
    queries[i].of[q] = q < heads && i < size ? job.query(row, first_head + q)[i] : 0;
  __syncthreads();

  ByQuery sums{};
  float peak = kNoScore;  // These two are of the query that has this warp's index.
  float total = 0;
  for (int position = start; position < end; position += kPagePositions) {
    const __half* page = job.page(segment, position, kv_head);
    const int count = min(kPagePositions, end - position);
    // Each warp takes some columns of the keys, and each lane two positions.
    __half2 keys[kWarpColumns];
    __half values[kPagePositions];
#pragma unroll
    for (int c = 0; c < kWarpColumns; ++c) {
      keys[c] = reinterpret_cast<const __half2*>(page)[min(c * kBlockWarps + warp, size - 1) * kWarp + lane];
    }
#pragma unroll
    for (int p = 0; p < kPagePositions; ++p)
      values[p] = page[(kPagePositions + min(p, count - 1)) * job.attention.padded_size + min(i, size - 1)];
    float2 scores[kBlockQueries] = {};
#pragma unroll
    for (int c = 0; c < kWarpColumns; ++c) {
      const float2 key = __half22float2(keys[c]);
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
    score = {2 * lane < count ? score.x : kNoScore, 2 * lane + 1 < count ? score.y : kNoScore};
    const float new_peak = fmaxf(peak, lanes_max(fmaxf(score.x, score.y)));
    const float2 weight{__expf(score.x - new_peak), __expf(score.y - new_peak)};
    const float factor = __expf(peak - new_peak);
    total = fmaf(total, factor, lanes_sum(weight.x + weight.y));
    peak = new_peak;
    weights[2 * lane].of[warp] = weight.x;
    weights[2 * lane + 1].of[warp] = weight.y;
    if (lane == 0) shrink.of[warp] = factor;
    __syncthreads();

#pragma unroll
    for (int q = 0; q < kBlockQueries; ++q) sums.of[q] *= shrink.of[q];
#pragma unroll
    for (int p = 0; p < kPagePositions; ++p) {
      const float value = __half2float(values[p]);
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
  static_assert(kDecodeSpans <= 2 * kWarp);
  const int size = job.attention.shape.head_size;
  const int row = job.first_row + blockIdx.x;
  const int head = blockIdx.y;
  const int i = min(static_cast<int>(threadIdx.x), size - 1);
  await_inputs();
  const int context = position_of(segment_of(job.segments, row), row) + 1;
  const int spans = (context + job.span_positions(context) - 1) / job.span_positions(context);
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
  const float gate = job.attention.shape.gated ? sigmoid(job.query(row, head)[size + i]) : 1;
  if (threadIdx.x < size) row_of(out, row)[head * size + i] = sum / total * gate;
}

}  // namespace

float* take_attention_scratch(Arena& arena, const AttentionShape& shape, int rows) {
  const size_t spans = std::max(rows, kDecodeSpans * std::min(rows, kDecodeGroupRows));
  return arena.take<float>(spans * shape.heads * (shape.head_size + kPartialExtra));
}

void attention(const Queue& queue, Path path, const Attention& attention, Segments segments, Rows projected,
               Rows rotation, float* scratch, Rows out) {
  const AttentionShape& shape = attention.shape;
  const int head_threads = round_up(shape.head_size, kWarp);
  const int query_blocks = shape.kv_heads * divide_up(shape.heads / shape.kv_heads, kBlockQueries);
  const int group_rows = path == Path::kDecode ? kDecodeGroupRows : out.count;
  Job job{attention, segments, projected, scratch, 0, path == Path::kDecode ? kDecodeSpans : 1};
  launch(queue, prepare_kernel, dim3(out.count, shape.heads + shape.kv_heads), head_threads, 0, job, rotation);
  for (; job.first_row < out.count; job.first_row += group_rows) {
    const int rows = std::min(group_rows, out.count - job.first_row);
    launch(queue, attend_kernel, dim3(rows, query_blocks, job.spans), kBlockThreads, 0, job);
    launch(queue, merge_kernel, dim3(rows, shape.heads), head_threads, 0, job, out);
  }
}

}  // namespace sluice::cuda
