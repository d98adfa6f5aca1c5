#include "backend/cuda/device.cuh"

namespace sluice::cuda {
namespace {

constexpr int kGroupThreads = 1024;
constexpr int kRouteThreads = 1024;
constexpr int kExpertLanes = 4;  // That count for one expert.
constexpr int kKeyMultiple = 4 * kExpertLanes;

// Integers in the floats' order. NaNs get a place too, so the ranks are always distinct.
__device__ inline int ordered(float value) {
  const int bits = __float_as_int(value + 0.0F);
  return bits < 0 ? bits ^ 0x7FFFFFFF : bits;
}

// Each expert counts those ahead of it, which gives all ranks without a chain of reductions.
__global__ void __launch_bounds__(kRouteThreads) route_kernel(const Routing routing) {
  auto* key_quads = dynamic_shared_memory<int4>();
  const MoeShape& shape = routing.shape;
  const int padded = (shape.experts + kKeyMultiple - 1) / kKeyMultiple * kKeyMultiple;
  int* keys = reinterpret_cast<int*>(key_quads);
  float* chosen = reinterpret_cast<float*>(keys + padded);
  await_inputs();
  const float* logits = row_of(routing.logits, blockIdx.x);
  for (int id = threadIdx.x; id < padded; id += kRouteThreads)
    keys[id] = id < shape.experts ? ordered(logits[id]) : INT_MIN;
  __syncthreads();

  const int first = blockIdx.x * shape.per_token;
  for (int id = threadIdx.x / kExpertLanes; id < padded; id += kRouteThreads / kExpertLanes) {
    const int key = keys[id];
    const auto is_ahead = [&](int their_key, int their_id) {
      return (their_key > key) | ((their_key == key) & (their_id < id));
    };
    int rank = 0;
#pragma unroll 8
    for (int at = threadIdx.x % kExpertLanes * 4; at < padded; at += kKeyMultiple) {
      const int4 quad = key_quads[at / 4];
      rank += is_ahead(quad.x, at) + is_ahead(quad.y, at + 1) + is_ahead(quad.z, at + 2) + is_ahead(quad.w, at + 3);
    }
    rank = lanes_sum<kExpertLanes>(rank);
    if (rank >= shape.per_token || threadIdx.x % kExpertLanes != 0) continue;
    routing.experts[first + rank] = id;
    chosen[rank] = logits[id];
  }
  __syncthreads();

  if (warp_index() != 0) return;
  const float* counted = shape.renormalize ? chosen : logits;
  float total = 0;
  for (int i = lane_index(); i < (shape.renormalize ? shape.per_token : shape.experts); i += kWarp)
    total += expf(counted[i] - chosen[0]);
  total = lanes_sum(total);
  for (int rank = lane_index(); rank < shape.per_token; rank += kWarp)
    routing.weights[first + rank] = expf(chosen[rank] - chosen[0]) / total;
}

// The order within an expert varies from run to run, which changes no row's result.
__global__ void __launch_bounds__(kGroupThreads) group_kernel(const Routing routing, const Grouping grouping) {
  auto* cursors = dynamic_shared_memory<int>();
  const int experts = routing.shape.experts;
  const int choices = routing.logits.count * routing.shape.per_token;
  await_inputs();
  for (int id = threadIdx.x; id < experts; id += kGroupThreads) cursors[id] = 0;
  for (int tile = threadIdx.x; tile < grouping.max_tiles; tile += kGroupThreads) grouping.tiles[tile] = {};
  __syncthreads();
  for (int choice = threadIdx.x; choice < choices; choice += kGroupThreads)
    atomicAdd(&cursors[routing.experts[choice]], 1);
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int id = 0, first = 0, tile = 0; id < experts; ++id) {
      const int end = first + cursors[id];
      cursors[id] = first;
      for (; first < end; first += kPromptTileRows)
        grouping.tiles[tile++] = {id, first, min(kPromptTileRows, end - first)};
      first = end;
    }
  }
  __syncthreads();
  for (int choice = threadIdx.x; choice < choices; choice += kGroupThreads) {
    grouping.choices[atomicAdd(&cursors[routing.experts[choice]], 1)] = choice;
  }
}

}  // namespace

Grouping Grouping::take(Arena& arena, const MoeShape& shape, int rows) {
  const int choices = rows * shape.per_token;
  const int max_tiles = std::min(choices, choices / kPromptTileRows + shape.experts);
  return {arena.take<int>(choices), arena.take<Tile>(max_tiles), max_tiles};
}

void route(const Queue& queue, const Routing& routing) {
  const size_t shared_bytes = sizeof(int) * (round_up(routing.shape.experts, kKeyMultiple) + routing.shape.per_token);
  launch(queue, route_kernel, routing.logits.count, kRouteThreads, shared_bytes, routing);
}

void group_choices(const Queue& queue, const Routing& routing, const Grouping& grouping) {
  launch(queue, group_kernel, 1, kGroupThreads, sizeof(int) * routing.shape.experts, routing, grouping);
}

}  // namespace sluice::cuda
