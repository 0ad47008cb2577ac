// The entry point of a kernel that only CUDA runs. Its launch chooses the block's size and its
// dynamic shared memory.
//
//   struct Kernel {
//     using Parameters = ...;  // plain data, with no pointers
//     static constexpr int kMostThreads = 256, kBlocksPerCore = 2;
//     static __device__ void run(const Parameters&, const Buffers&);  // calls await_earlier_work
//   };
#pragma once

#include "backends/cuda/intrinsics.cuh"

#define HF_ENTRY(name, Kernel)                                                               \
  extern "C" __global__ void __launch_bounds__(Kernel::kMostThreads, Kernel::kBlocksPerCore) \
      name(const __grid_constant__ Kernel::Parameters parameters,                            \
           const __grid_constant__ halofuse::Buffers buffers) {                              \
    Kernel::run(parameters, buffers);                                                        \
  }
