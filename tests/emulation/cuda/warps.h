#pragma once

#include <cstddef>
#include <functional>

namespace emulation {

// Runs the blocks one after another, as fibers. Returns whether all of each reached every barrier.
bool run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& thread);

}  // namespace emulation
