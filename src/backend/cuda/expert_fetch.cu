// Copies a layer's missing experts across the link, without the host.

#include "backend/cuda/device.cuh"

namespace sluice::cuda {
namespace {

static_assert(ExpertFetch::kMostChoices <= kWarp);

// Half a MiB on its way at once, which covers the link's latency several times.
constexpr int kFetchBlocks = 32, kThreadQuads = 4;

struct FetchJob {
  const uint4* in_ram;
  uint4* cache;
  int slot_quads;
  const int32_t *places, *victims;
  int victim_count;
  int32_t *misses, *experts, *slots;
  const int32_t* choices;
  int choice_count;
};

struct Miss {
  int expert, slot;
};

// By one warp, with a lane for each choice. Returns the number of distinct misses.
__device__ inline int assign_slots(const FetchJob& job, Miss* misses) {
  const int lane = lane_index(), earlier = job.misses[0];
  const bool is_choice = lane < job.choice_count;
  const int expert = job.choices[is_choice ? lane : 0];
  const int place = job.places[expert], turn = place >> ExpertFetch::kSlotBits;
  // A listed slot counts as taken as soon as this layer's misses could reach it.
  const bool is_missing = place == ExpertFetch::kNoPlace || (turn > 0 && turn <= earlier + job.choice_count);
  int first_alike = lane;
  for (int other = job.choice_count - 1; other >= 0; --other) {
    if (__shfl_sync(kAllLanes, expert, other, kWarp) == expert) first_alike = other;
  }
  const int is_new = is_choice && is_missing && first_alike == lane;
  int rank = 0, count = 0;
  for (int other = 0; other < job.choice_count; ++other) {
    const int theirs = __shfl_sync(kAllLanes, is_new, other, kWarp);
    count += theirs, rank += other < first_alike ? theirs : 0;
  }
  const int slot =
      is_missing ? job.victims[(earlier + rank) % job.victim_count] : place & ((1 << ExpertFetch::kSlotBits) - 1);
  if (is_new) misses[rank] = {expert, slot};
  if (blockIdx.x == 0 && is_choice) job.experts[lane] = expert, job.slots[lane] = slot;
  if (blockIdx.x == 0 && lane == 0) job.misses[1] = earlier + count;
  return count;
}

// Every block comes to the same slots, and copies its share of each.
__global__ void __launch_bounds__(kBlockThreads) fetch_kernel(const __grid_constant__ FetchJob job) {
  constexpr int kThreads = kFetchBlocks * kBlockThreads;
  __shared__ Miss misses[kWarp];
  __shared__ int count;
  await_inputs();
  if (warp_index() == 0) {
    const int found = assign_slots(job, misses);
    if (lane_index() == 0) count = found;
  }
  __syncthreads();
  const int all = count * job.slot_quads;
  for (int first = blockIdx.x * kBlockThreads + threadIdx.x; first < all; first += kThreadQuads * kThreads) {
    const auto offset = [&](int i, int Miss::*which) {
      const int at = first + i * kThreads;
      return static_cast<size_t>(misses[at / job.slot_quads].*which) * job.slot_quads + at % job.slot_quads;
    };
    uint4 quads[kThreadQuads];
#pragma unroll
    for (int i = 0; i < kThreadQuads; ++i) {
      if (first + i * kThreads < all) quads[i] = job.in_ram[offset(i, &Miss::expert)];
    }
#pragma unroll
    for (int i = 0; i < kThreadQuads; ++i) {
      if (first + i * kThreads < all) job.cache[offset(i, &Miss::slot)] = quads[i];
    }
  }
}

}  // namespace

void fetch_experts(const Queue& queue, const ExpertFetch& fetch, const Routing& routing) {
  launch(queue, fetch_kernel, kFetchBlocks, kBlockThreads, 0,
         FetchJob{reinterpret_cast<const uint4*>(fetch.in_ram.on_host()),
                  reinterpret_cast<uint4*>(resolve(fetch.cache)), static_cast<int>(fetch.slot_bytes / sizeof(uint4)),
                  resolve(fetch.places), resolve(fetch.victims), fetch.victim_count, resolve(fetch.misses),
                  resolve(fetch.experts), resolve(fetch.slots), routing.experts, routing.choices()});
}

}  // namespace sluice::cuda
