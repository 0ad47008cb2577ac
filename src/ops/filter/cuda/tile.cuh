// The tile kernel in blocks that a portable kernel may not have: a warp for each run, so that a
// tile has 32 rows, and up to 512 threads.
#pragma once

#include "backends/cuda/intrinsics.cuh"
#include "ops/filter/gpu/tile.h"

namespace halofuse::filter {

template <class Tiles, int Threads, int BlocksPerCore>
struct TunedTileKernel {
  using Parameters = typename Tiles::Parameters;
  static constexpr int kMostThreads = Threads;
  static constexpr int kBlocksPerCore = BlocksPerCore;

  static __device__ void run(const Parameters& tiling, const Buffers& buffers) {
    cuda::await_earlier_work();
    Tiles::run(tiling, buffers, cuda::dynamic_shared<typename Tiles::Shared>(),
               {blockIdx.x, static_cast<int>(threadIdx.x)});
  }
};

}  // namespace halofuse::filter
