#pragma once

#include <cstddef>

namespace emulation {

// Runs the blocks one after another, as fibers. Returns whether all of each reached every barrier.
bool run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes, void (*thread)(void*),
              void* arguments);

}  // namespace emulation
