// The tuned matrix products: a 128 x 128 tile a block, fed through a ring of three stages. float32
// stays float32 throughout; it is never rounded to TF32.
//
// Packed grad_y is always in aligned rows. x may have any strides, and the packed weight rows of
// any length; the facts say which.
#pragma once

#include "ops/active_row/cuda/fetch.cuh"
#include "ops/active_row/cuda/warp_product.cuh"
#include "ops/active_row/gpu/vector_io.h"
#include "ops/active_row/split_k.h"

namespace halofuse::active_row {

// With `XInColumns`, the vectors of x run along its samples.
template <class Format, bool TensorCores, bool XInColumns, class Known>
class TunedProducts {
  using Stored = typename Format::Stored;

  template <bool ForWeight>
  using StageOf = Stage<Stored, ForWeight, !(ForWeight && XInColumns)>;

 public:
  using Parameters = TunedParameters;
  static constexpr int kMostThreads = kGroupSize;
  static constexpr int kBlocksPerCore = 2;

  // Both products share a launch, since neither of a small layer's fills the GPU. The weight's
  // chunks come last: they are split where they would be too few, so they fill the gaps.
  static __device__ __forceinline__ void run(const Parameters& parameters, const Buffers& buffers) {
    cuda::await_earlier_work();
    const auto index = static_cast<int>(blockIdx.x);
    if (Known::grad_x() && index < parameters.input_chunks) {
      multiply_chunk<false>(parameters.problem, buffers, index);
    } else if (Known::grad_weight()) {
      multiply_chunk<true>(parameters.problem, buffers, index - parameters.input_chunks);
    }
  }

 private:
  template <bool DepthDown>
  using FetcherOf = Fetcher<Stored, StageOf<false>::kDepth, DepthDown>;

  template <bool ForWeight>
  static __device__ __forceinline__ auto left_fetcher(const Buffers& buffers, const Chunk& chunk) {
    const int64_t depth_stride = ForWeight ? chunk.width : 1;
    const int64_t stride = ForWeight ? 1 : chunk.width;
    return FetcherOf<ForWeight>(
        Access::vectors,
        buffer_of<Stored>(buffers, kPackedGradY) + chunk.begin * depth_stride + chunk.row * stride,
        depth_stride, stride, chunk.rows);
  }

  // Where the samples of x are not evenly spaced, each stage finds its own.
  template <bool ForWeight>
  static __device__ __forceinline__ auto right_fetcher(const Problem& problem,
                                                       const Buffers& buffers, const Chunk& chunk) {
    const Matrix& matrix = ForWeight ? problem.x : problem.packed_weight;
    const bool in_rows = ForWeight ? Known::x_aligned() : Known::weight_aligned();
    const Access access = in_rows || (ForWeight && XInColumns)   ? Access::vectors
                          : ForWeight && Known::x_column_major() ? Access::elements_down
                                                                 : Access::elements_across;
    const int64_t depth_stride = ForWeight && Known::x_nested() ? 0 : matrix.row_stride;
    const int64_t stride = in_rows || !ForWeight ? 1 : matrix.column_stride;
    return FetcherOf<StageOf<ForWeight>::kRightDepthDown>(
        access,
        buffer_of<Stored>(buffers, ForWeight ? kX : kPackedWeight) + chunk.begin * depth_stride +
            chunk.column * stride,
        depth_stride, stride, problem.inputs - chunk.column);
  }

  // The sums leave by way of shared memory, so that neighbouring lanes write neighbouring elements,
  // and so that the loop, with its switches on dtype and strides, need not be unrolled.
  template <bool ForWeight>
  static __device__ __forceinline__ void store_half(const Problem& problem, const Buffers& buffers,
                                                    const Chunk& chunk, const HalfTile& half,
                                                    int first) {
    constexpr int kAcross = 16;
    constexpr int kStep = kAcross * kRun;  // between a thread's two runs
    const bool column_major = !ForWeight && Known::grad_x_column_major();
    HF_NO_UNROLL
    for (unsigned index = threadIdx.x; index < kWarpRows * kAcross; index += kGroupSize) {
      const int row = column_major ? index % kWarpRows : index / kAcross;
      const int column = (column_major ? index / kWarpRows : index % kAcross) * kRun;
      if (first + row >= chunk.rows) break;
      const float4 low = reinterpret_cast<const float4&>(half.at[row][column]);
      const float4 high = reinterpret_cast<const float4&>(half.at[row][column + kStep]);
      const float values[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      store_runs(result_line<ForWeight>(problem, buffers, chunk, first + row),
                 chunk.column + column, kStep, problem.inputs, values);
    }
  }

  template <bool ForWeight>
  static __device__ __forceinline__ void multiply_chunk(const Problem& problem,
                                                        const Buffers& buffers, int index) {
    using Operands = StageOf<ForWeight>;
    static_assert(sizeof(Ring<Operands>) <= kTunedSharedBytes);
    auto& ring = cuda::dynamic_shared<Ring<Operands>>();
    const Chunk chunk = chunk_of<ForWeight>(problem, buffers, index);
    if (chunk.rows == 0) return;
    auto left = left_fetcher<ForWeight>(buffers, chunk);
    auto right = right_fetcher<ForWeight>(problem, buffers, chunk);
    int unfetched = static_cast<int>(chunk.end - chunk.begin);
    const int steps = ceil_div(unfetched, Operands::kDepth);
    const auto fetch = [&](Operands& stage) {
      if (unfetched > 0) {
        const int64_t sample = chunk.end - unfetched + right.depth();
        left.fetch(stage.left, unfetched);
        right.fetch(stage.right, unfetched,
                    ForWeight && Known::x_nested() ? row_offset(problem.x, sample) : 0);
        unfetched -= Operands::kDepth;
      }
      cuda::commit_copies();
    };

    const int lane = threadIdx.x % kWarpSize;
    const int warp = threadIdx.x / kWarpSize;
    const int top = warp / 4 * kWarpRows;
    const int side = warp % 4 * kWarpColumns;
    Conditional<TensorCores, TensorProduct<Format, Operands>, ScalarProduct<Format, Operands>>
        product;

    HF_UNROLL
    for (int stage = 0; stage < kStages - 1; ++stage) fetch(ring.stages[stage]);
    for (int step = 0, stage = 0, spent = kStages - 1; step < steps; ++step) {
      cuda::await_copies<kStages - 2>();  // After it, no warp still reads the last step's stage.
      fetch(ring.stages[spent]);
      if (top < chunk.rows) product.add(ring.stages[stage], top, side, lane);
      spent = stage;
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }

    // Working the chunk out again spares the loop some registers.
    const Chunk done = chunk_of<ForWeight>(problem, buffers, compiler_no_hoist(index));
    for (int first = 0; first < done.rows; first += kWarpRows) {
      __syncthreads();
      if (top == first) product.write(ring.half, side, lane);
      __syncthreads();
      store_half<ForWeight>(problem, buffers, done, ring.half, first);
    }
  }
};

}  // namespace halofuse::active_row
