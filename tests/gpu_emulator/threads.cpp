#include "threads.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

#include "races.h"

namespace gpu_emulator {
namespace {

namespace context = boost::context;

constexpr size_t kStackBytes = 32 << 10;

enum class Stop : uint8_t { kWarp, kBlock, kEnd };

struct Thread {
  context::fiber fiber;
  Stop stop = Stop::kEnd;
};

// Never destroyed, since that would unwind the fibers.
std::array<Thread, kMaxBlockThreads>& threads = *new std::array<Thread, kMaxBlockThreads>;
context::fiber scheduler;
const std::function<void()>* body = nullptr;
// Blocks, warps and lanes run backwards in every other launch. A missing barrier then shows in one of the orders.
bool is_backwards = false;

unsigned in_turn(unsigned index, unsigned count) { return is_backwards ? count - 1 - index : index; }

void stop_at(Stop stop) {
  threads[threadIdx.x].stop = stop;
  scheduler = std::move(scheduler).resume();
}

context::fiber serve(context::fiber&& caller) {
  scheduler = std::move(caller);
  while (true) {
    (*body)();
    stop_at(Stop::kEnd);
  }
}

// Until its lanes have ended or wait for the block. True if any waits.
bool run_warp(unsigned warp) {
  while (true) {
    bool meets_warp = false;
    bool meets_block = false;
    for (unsigned i = 0; i < kLanes; ++i) {
      Thread& thread = threads[threadIdx.x = warp * kLanes + in_turn(i, kLanes)];
      if (thread.stop == Stop::kEnd) continue;
      thread.fiber = std::move(thread.fiber).resume();
      meets_warp |= thread.stop == Stop::kWarp;
      meets_block |= thread.stop == Stop::kBlock;
    }
    ++warp_meetings;
    if (!meets_warp) return meets_block;
    if (meets_block) {
      std::fputs("emulated GPU: some lanes wait for their warp, and others for the block\n", stderr);
      std::abort();
    }
  }
}

void run_block() {
  for (Thread& thread : std::span(threads).first(blockDim.x)) {
    if (!thread.fiber) thread.fiber = {std::allocator_arg, context::fixedsize_stack(kStackBytes), serve};
    thread.stop = Stop::kBlock;
  }
  const unsigned warps = blockDim.x / kLanes;
  for (bool waits = true; waits;) {
    waits = false;
    for (unsigned i = 0; i < warps; ++i) waits |= run_warp(in_turn(i, warps));
  }
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  body = &thread;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  is_backwards = !is_backwards;
  races::start_kernel();
  const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
  for (unsigned i = 0; i < blocks; ++i) {
    const unsigned block = in_turn(i, blocks);
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    std::fill_n(dynamic_shared_memory.begin(), config.dynamicSmemBytes, std::byte{0xFF});
    races::start_block();
    run_block();
  }
  races::end_kernel();
}

void meet_block() { stop_at(Stop::kBlock); }
void meet_warp() { stop_at(Stop::kWarp); }

}  // namespace gpu_emulator
