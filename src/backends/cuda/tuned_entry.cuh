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

namespace halofuse::cuda {

// A portable kernel in a block that it could not otherwise have: more threads, or more memory.
template <class Portable, int Threads, int BlocksPerCore>
struct WithDynamicShared {
  using Parameters = typename Portable::Parameters;
  static constexpr int kMostThreads = Threads;
  static constexpr int kBlocksPerCore = BlocksPerCore;

  static __device__ void run(const Parameters& parameters, const Buffers& buffers) {
    await_earlier_work();
    Portable::run(parameters, buffers, dynamic_shared<typename Portable::Shared>(),
                  {blockIdx.x, static_cast<int>(threadIdx.x)});
  }
};

}  // namespace halofuse::cuda

#define HF_ENTRY(name, Kernel)                                                               \
  extern "C" __global__ void __launch_bounds__(Kernel::kMostThreads, Kernel::kBlocksPerCore) \
      name(const __grid_constant__ Kernel::Parameters parameters,                            \
           const __grid_constant__ halofuse::Buffers buffers) {                              \
    Kernel::run(parameters, buffers);                                                        \
  }
