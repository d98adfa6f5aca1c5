#pragma once

// Ends the program where a kernel's result would depend on how a GPU schedules its blocks, or on how early it starts.
// The compiler reports each access to memory through ThreadSanitizer's hooks.

#include <cstddef>

namespace gpu_emulator::races {

void watch(const void* memory, size_t bytes);
void stop_watching(const void* memory);
// For what a copy has put there.
void forget_writers(const void* memory, size_t bytes);

void start_kernel();
void start_block();
void end_kernel();

void note_wait();
void note_next_may_start();

}  // namespace gpu_emulator::races
