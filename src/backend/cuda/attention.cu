#include "backend/cuda/device.cuh"

namespace sluice::cuda {
namespace {

static_assert(kMaxHeadSize <= kBlockThreads && kPagePositions == 2 * kWarp && kKeyGroupColumns == kWarp);

constexpr int kBlockQueries = kBlockWarps;
// A decode step has few rows, so each one's context is cut into spans, by its position alone.
constexpr int kDecodeSpans = 64;
constexpr int kDecodeGroupRows = 8;
constexpr int kPartialExtra = 2;  // After the weighted values: the largest score and the sum of the weights.
constexpr float kNoScore = -1e30F;

__device__ inline int position_of(const Segment& segment, int row) {
  return segment.position + row - segment.first_row;
}

// The positions that a row attends to, from `first` to `end`. Its spans start at `base`, on a page's edge.
struct Sight {
  int base;
  int first;
  int end;
  int span_positions;
};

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

  __device__ std::byte* page(const Segment& segment, int position, int kv_head) const {
    return segment.kv + position / kPagePositions * attention.page_bytes + attention.kv_offset +
           attention.head_bytes * kv_head;
  }

  // Of an 8-bit page: the values', then those of each group of the keys' columns.
  __device__ float* scales(std::byte* page) const {
    return reinterpret_cast<float*>(page + 2 * kPagePositions * attention.padded_size);
  }

  __device__ Sight sight(const Segment& segment, int row) const {
    const int position = position_of(segment, row);
    const int first = attention.window ? max(0, position + 1 - attention.window) : 0;
    const int base = first / kPagePositions * kPagePositions;
    const int end = attention.causal ? position + 1 : segment.position + segment.rows;
    return {base, first, end,
            ((end - base + kPagePositions - 1) / kPagePositions + spans - 1) / spans * kPagePositions};
  }

  __device__ float* partial(int row, int head, int span) const {
    return partials + ((static_cast<size_t>(row - first_row) * attention.shape.heads + head) * spans + span) *
                          (attention.shape.head_size + kPartialExtra);
  }
};

__device__ inline int8_t round_to_byte(float value, float largest) {
  return static_cast<int8_t>(__float2int_rn(largest > 1e-30F ? value * (INT8_MAX / largest) : 0));
}

// By all threads of the block, of which those past the head's size bring zeros.
__device__ inline void store_bytes(const Job& job, std::byte* page, int place, float key, float value) {
  __shared__ float largest_values[kBlockWarps];
  const int i = threadIdx.x;
  const float largest_key = lanes_max(fabsf(key));
  float largest_value = lanes_max(fabsf(value));
  if (lane_index() == 0) largest_values[warp_index()] = largest_value;
  __syncthreads();
  if (i >= job.attention.shape.head_size) return;
  for (int warp = 0; warp < blockDim.x / kWarp; ++warp) largest_value = fmaxf(largest_value, largest_values[warp]);
  auto* codes = reinterpret_cast<int8_t*>(page);
  codes[i * kPagePositions + place] = round_to_byte(key, largest_key);
  codes[(kPagePositions + place) * job.attention.padded_size + i] = round_to_byte(value, largest_value);
  if (i == 0) job.scales(page)[place] = largest_value / INT8_MAX;
  if (lane_index() == 0) job.scales(page)[(1 + warp_index()) * kPagePositions + place] = largest_key / INT8_MAX;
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
  if (const int pairs = rotation.width / 2; i < 2 * pairs) {
    const float* cosine = row_of(rotation, row) + i % pairs;
    value = value * cosine[0] + (i < pairs ? -normed[i + pairs] : normed[i - pairs]) * cosine[pairs];
  }
  if (kv_head < 0) {
    if (i < size) head[i] = value * rsqrtf(static_cast<float>(size));
    return;
  }
  const Segment segment = segment_of(job.segments, row);
  const int position = position_of(segment, row);
  const int place = position % kPagePositions;
  const float stored_value = i < size ? row_of(job.projected, row)[attention.v_start + kv_head * size + i] : 0;
  std::byte* page = job.page(segment, position, kv_head);
  if (attention.kv_type == KvType::kInt8) return store_bytes(job, page, place, value, stored_value);
  if (i >= size) return;
  const auto saturate = [](float x) { return __float2half(fabsf(x) > 65504 ? copysignf(65504, x) : x); };
  auto* halves = reinterpret_cast<__half*>(page);
  halves[i * kPagePositions + place] = saturate(value);
  halves[(kPagePositions + place) * attention.padded_size + i] = saturate(stored_value);
}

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
  const int start = sight.base + blockIdx.z * sight.span_positions;
  const int end = min(sight.end, start + sight.span_positions);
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
  static_assert(kDecodeSpans <= 2 * kWarp);
  const int size = job.attention.shape.head_size;
  const int row = job.first_row + blockIdx.x;
  const int head = blockIdx.y;
  const int i = min(static_cast<int>(threadIdx.x), size - 1);
  await_inputs();
  const Sight sight = job.sight(segment_of(job.segments, row), row);
  const int spans = (sight.end - sight.base + sight.span_positions - 1) / sight.span_positions;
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
  const auto attend = attention.kv_type == KvType::kF16 ? attend_kernel<__half, __half2> : attend_kernel<int8_t, char2>;
  Job job{attention, segments, projected, scratch, 0, path == Path::kDecode ? kDecodeSpans : 1};
  launch(queue, prepare_kernel, dim3(out.count, shape.heads + shape.kv_heads), head_threads, 0, job, rotation);
  for (; job.first_row < out.count; job.first_row += group_rows) {
    const int rows = std::min(group_rows, out.count - job.first_row);
    launch(queue, attend, dim3(rows, query_blocks, job.spans), kBlockThreads, 0, job);
    launch(queue, merge_kernel, dim3(rows, shape.heads), head_threads, 0, job, out);
  }
}

void store_keys(const Queue& queue, Attention attention, Segments segments, Rows projected, Rows rotation) {
  attention.shape.heads = 0;
  const Job job{attention, segments, projected, nullptr, 0, 1};
  launch(queue, prepare_kernel, dim3(projected.count, attention.shape.kv_heads),
         round_up(attention.shape.head_size, kWarp), 0, job, rotation);
}

}  // namespace sluice::cuda
