// The index of sparse attention: pooling keys, and choosing each row's blocks.

#include <bit>

#include "backend/cuda/attention.cuh"

namespace sluice::cuda {
namespace {

__device__ inline __half* pooled_key(const AttentionJob& job, const Segment& segment, int block) {
  const IndexShape& shape = job.attention.shape.index;
  const int position = block * shape.block;
  std::byte* page =
      segment.kv + position / kPagePositions * job.attention.page_bytes + job.attention.index.pooled_offset;
  return reinterpret_cast<__half*>(page) + position % kPagePositions / shape.block * shape.padded_size();
}

// A block for each row (x), and for its key and then each of its queries (y).
__global__ void index_kernel(const __grid_constant__ AttentionJob job, const Rows rotation) {
  const IndexShape& shape = job.attention.shape.index;
  const auto& index = job.attention.index;
  const int size = shape.head_size, row = blockIdx.x, i = threadIdx.x;
  const Segment segment = segment_of(job.segments, row);
  const Norm& norm = blockIdx.y == 0 ? index.k_norm : index.q_norm;
  const float gain = i < size ? norm.gain[i] : 1;
  await_inputs();
  if (blockIdx.y > 0) {
    if (!job.is_sparse(segment, row)) return;
    float* query = row_of(job.projected, row) + index.q_start + (blockIdx.y - 1) * size;
    const float value =
        norm_and_rotate(i < size ? query[i] : 0, size, &norm, gain, row_of(rotation, row), rotation.width / 2);
    if (i < size) query[i] = value;
    return;
  }

  // From here on, rows count from the segment's first, and those before it are in the ring.
  const auto waiting = [&](int own) {
    return reinterpret_cast<float*>(segment.recurrent + index.ring_offset) +
           (segment.position + own) % kIndexRingRows * index_ring_width(size);
  };
  const auto key = [&](int own) {
    return own < 0 ? waiting(own) : row_of(job.projected, segment.first_row + own) + index.k_start;
  };
  const auto angles = [&](int own) {
    return own < 0 ? waiting(own) + size : row_of(rotation, segment.first_row + own);
  };
  const int own = row - segment.first_row;
  if ((position_of(segment, row) + 1) % shape.block == 0) {
    const int first = own + 1 - shape.block;
    float sum = 0;
    for (int member = first; i < size && member <= own; ++member) sum += key(member)[i];
    const float value =
        norm_and_rotate(sum / static_cast<float>(shape.block), size, &norm, gain, angles(first), rotation.width / 2);
    if (i < shape.padded_size())
      reinterpret_cast<uint16_t*>(pooled_key(job, segment, position_of(segment, row) / shape.block))[i] =
          pack_finite_halves(value, 0) & 0xFFFF;
  }
  // Only the row that finishes the first block reads the ring, so it alone may write there.
  if (own != min(shape.block - 1 - segment.position % shape.block, segment.rows - 1)) return;
  __syncthreads();
  for (int kept = max(0, segment.rows - segment.draft_tokens + 1 - shape.block); kept < segment.rows; ++kept) {
    if (i < size) waiting(kept)[i] = key(kept)[i];
    if (i < rotation.width) waiting(kept)[size + i] = angles(kept)[i];
  }
}

// The sum over the earlier threads of the block.
__device__ inline int sum_before(int value) {
  __shared__ int warp_sums[kWarp];
  int before = 0;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int others = __shfl_xor_sync(kAllLanes, value, distance);
    if (lane_index() & distance) before += others;
    value += others;
  }
  if (lane_index() == 0) warp_sums[warp_index()] = value;
  __syncthreads();
  return before + warp_sum(lane_index() < warp_index() ? warp_sums[lane_index()] : 0);
}

// The best of any number of blocks, in their order. Ties go to the earlier one.
template <int kThreads>
class BestBlocks {
 public:
  static constexpr int kCapacity = 3072, kThreadItems = kCapacity / kThreads;
  static_assert(kCapacity > kMaxChosenBlocks && kCapacity % kThreads == 0);

  __device__ static ScoredBlock* items() {
    __shared__ ScoredBlock all[kCapacity];
    return all;
  }

  // fill(first, count, out) yields some of the `candidates`. Returns how many items are left.
  template <class Fill>
  __device__ static int choose(int candidates, int wanted, Fill fill) {
    int held = 0;
    for (int first = 0; first < candidates;) {
      const int count = min(kCapacity - held, candidates - first);
      fill(first, count, items() + held);
      first += count, held += count;
      __syncthreads();
      if (held > wanted) keep(held, wanted), held = wanted;
    }
    return held;
  }

 private:
  __device__ static void keep(int held, int wanted) {
    constexpr int kDigitBits = std::countr_zero(unsigned{kThreads});
    __shared__ int counts[kThreads], found[3];
    ScoredBlock own[kThreadItems];
    const int first = threadIdx.x * kThreadItems, count = held - first;
#pragma unroll
    for (int i = 0; i < kThreadItems; ++i) own[i] = i < count ? items()[first + i] : ScoredBlock{};
    // The least score that is kept, a digit at a time. Of those that start with its digits so far, `ties` are kept. If
    // that is all of them, the other digits do not matter.
    uint32_t least = 0, known = 0;
    int ties = wanted;
#pragma unroll 1
    for (int shift = 32, tied = held; shift > 0 && ties < tied;) {
      shift = max(0, shift - kDigitBits);
      counts[threadIdx.x] = 0;
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kThreadItems; ++i) {
        if (i < count && (own[i].score & known) == least) atomicAdd(&counts[(~own[i].score >> shift) % kThreads], 1);
      }
      __syncthreads();
      const int here = counts[threadIdx.x], above = sum_before(here);
      if (above < ties && ties <= above + here)
        found[0] = kThreads - 1 - static_cast<int>(threadIdx.x), found[1] = ties - above, found[2] = here;
      __syncthreads();
      least |= static_cast<uint32_t>(found[0]) << shift;
      known = ~0U << shift;
      ties = found[1], tied = found[2];
    }
    constexpr int kTie = 1 << 16;
    int both = 0;
#pragma unroll
    for (int i = 0; i < kThreadItems; ++i)
      both += i >= count || own[i].score < least ? 0 : own[i].score == least ? kTie : 1;
    both = sum_before(both);
    int earlier_ties = both / kTie, place = both % kTie + min(earlier_ties, ties);
#pragma unroll
    for (int i = 0; i < kThreadItems; ++i) {
      const bool is_tie = own[i].score == least;
      const bool is_kept = (i < count) & ((own[i].score > least) | (is_tie & (earlier_ties < ties)));
      if (is_kept) items()[place] = own[i];
      place += is_kept, earlier_ties += is_tie;
    }
    __syncthreads();
  }
};

// A warp takes four blocks at a time, and a lane every eighth run of 8 of one's columns.
__device__ inline void score_blocks(const AttentionJob& job, const Segment& segment, int row, int first, int count,
                                    ScoredBlock* out) {
  constexpr int kHeads = 4, kLanes = 8, kRuns = kMaxHeadSize / 8 / kLanes;
  static_assert(kBlockThreads == kMaxHeadSize);
  __shared__ float4 queries[kHeads][kMaxHeadSize / 4];
  const IndexShape& shape = job.attention.shape.index;
  for (int head = 0; head < shape.heads; head += kHeads) {
    __syncthreads();
    for (int i = 0; i < kHeads; ++i) {
      const bool exists = head + i < shape.heads && static_cast<int>(threadIdx.x) < shape.head_size;
      reinterpret_cast<float*>(queries[i])[threadIdx.x] =
          exists ? row_of(job.projected, row)[job.attention.index.q_start + (head + i) * shape.head_size + threadIdx.x]
                 : 0;
    }
    __syncthreads();
    for (int done = warp_index() * (kWarp / kLanes); done < count; done += kBlockThreads / kLanes) {
      const int own = done + lane_index() / kLanes;
      const auto* key = reinterpret_cast<const uint4*>(pooled_key(job, segment, first + min(own, count - 1)));
      const auto run_of = [&](int i) { return i * kLanes + lane_index() % kLanes; };
      uint4 runs[kRuns];
#pragma unroll
      for (int i = 0; i < kRuns; ++i) runs[i] = 8 * run_of(i) < shape.head_size ? key[run_of(i)] : uint4{};
      float dots[kHeads] = {};
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i) {
        const auto half = [](uint32_t bits) { return __half2float(__ushort_as_half(bits & 0xFFFF)); };
        const uint32_t low = i % 2 ? runs[i / 2].z : runs[i / 2].x, high = i % 2 ? runs[i / 2].w : runs[i / 2].y;
#pragma unroll
        for (int h = 0; h < kHeads; ++h) {
          const float4 query = queries[h][2 * run_of(i / 2) + i % 2];
          dots[h] = fmaf(query.w, half(high >> 16),
                         fmaf(query.z, half(high), fmaf(query.y, half(low >> 16), fmaf(query.x, half(low), dots[h]))));
        }
      }
      float score = 0;
#pragma unroll
      for (const float dot : dots) score += fmaxf(lanes_sum<kLanes>(dot), 0);
      if (own >= count || lane_index() % kLanes != 0) continue;
      out[own] = {__float_as_uint(head == 0 ? score : score + __uint_as_float(out[own].score)), first + own};
    }
  }
}

// How a decode step's row is cut up.
struct ScoredParts {
  int blocks, length, kept;

  __device__ ScoredParts(int blocks, int wanted)
      : blocks(blocks), length(max(kWarp, (blocks + kScoredParts - 1) / kScoredParts)), kept(min(length, wanted)) {}

  __device__ int candidates() const { return blocks / length * kept + min(blocks % length, kept); }
};

enum class Stage : uint8_t { kWholeRow, kPart, kBestOfParts };

// One block does all of a decode step's last stage, and more threads shorten that.
template <Stage kStage>
constexpr int kStageThreads = kStage == Stage::kBestOfParts ? 1024 : kBlockThreads;

// A block for each row (x), and in a decode step's first stage for each part (y).
template <Stage kStage>
__global__ void __launch_bounds__(kStageThreads<kStage>)
    choose_kernel(const __grid_constant__ AttentionJob job, int first_row, ScoredBlock* candidates) {
  constexpr int kThreads = kStageThreads<kStage>;
  using Best = BestBlocks<kThreads>;
  const IndexShape& shape = job.attention.shape.index;
  const int row = first_row + blockIdx.x, wanted = shape.chosen_blocks;
  const Segment segment = segment_of(job.segments, row);
  if (!job.is_sparse(segment, row)) return await_inputs();
  const ScoredParts parts(job.whole_blocks(segment, row), wanted);
  if (kStage != Stage::kWholeRow) candidates += blockIdx.x * kScoredParts * wanted;
  const int start = kStage == Stage::kPart ? static_cast<int>(blockIdx.y) * parts.length : 0;
  const int count = kStage == Stage::kWholeRow ? parts.blocks
                    : kStage == Stage::kPart   ? min(parts.length, parts.blocks - start)
                                               : parts.candidates();
  if (const int own = threadIdx.x / 4; kStage == Stage::kPart && own < count)
    prefetch_to_l2(pooled_key(job, segment, start + own) + threadIdx.x % 4 * shape.head_size / 4);
  await_inputs();
  const int held = Best::choose(count, wanted, [&](int first, int some, ScoredBlock* out) {
    if constexpr (kStage == Stage::kBestOfParts) {
#pragma unroll
      for (int i = 0; i < Best::kThreadItems; ++i) {
        if (const int own = threadIdx.x + i * kThreads; own < some) out[own] = candidates[first + own];
      }
    } else {
      score_blocks(job, segment, row, start + first, some, out);
    }
  });
#pragma unroll 1
  for (int i = threadIdx.x; i < held; i += kThreads) {
    if constexpr (kStage == Stage::kPart) {
      candidates[blockIdx.y * parts.kept + i] = Best::items()[i];
    } else {
      job.chosen_of(row)[i] = Best::items()[i].block;
    }
  }
}

}  // namespace

void store_index_keys(const Queue& queue, const AttentionJob& job, Rows rotation, int heads) {
  launch(queue, index_kernel, dim3(job.projected.count, 1 + heads),
         round_up(job.attention.shape.index.head_size, kWarp), 0, job, rotation);
}

void choose_blocks(const Queue& queue, Path path, const AttentionJob& job, ScoredBlock* candidates) {
  const int rows = job.projected.count;
  if (path == Path::kPrompt)
    return launch(queue, choose_kernel<Stage::kWholeRow>, rows, kBlockThreads, 0, job, 0, candidates);
  for (int first = 0; first < rows; first += kGroupRows) {
    const int count = std::min(kGroupRows, rows - first);
    launch(queue, choose_kernel<Stage::kPart>, dim3(count, kScoredParts), kBlockThreads, 0, job, first, candidates);
    launch(queue, choose_kernel<Stage::kBestOfParts>, count, kStageThreads<Stage::kBestOfParts>, 0, job, first,
           candidates);
  }
}

}  // namespace sluice::cuda
