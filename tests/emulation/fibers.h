// Runs the threads of one GPU block as fibers on one CPU thread, with real barriers.
//
// Each fiber runs until it must wait, and one warp runs as far as it can before the next starts.
// That is the most lopsided schedule that a GPU may choose, so a missing barrier gives a wrong
// answer every time rather than now and then. Successive blocks alternate its direction.
//
// Every emulated kernel includes this, so it includes nothing.
#pragma once

namespace emulation {

// Calls body(state) once for each thread. Throws if only some of them reach a barrier. The process
// has one set of fibers: see `Program::take_effect`.
void run_block(int threads, void (*body)(void*), void* state);

// These are for the body to call.
int current_thread();
void block_barrier();
void warp_barrier();

// CUDA's numbered barriers, each of which opens once `threads` have come.
void wait_at(int barrier, int threads);
// The same, and whether any of those threads has the condition.
bool vote_at(int barrier, int threads, bool condition);

}  // namespace emulation
