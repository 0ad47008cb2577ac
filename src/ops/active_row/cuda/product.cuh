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
  // Fills a stage with the depths from `begin` on.
  template <bool ForWeight>
  static __device__ __forceinline__ void fetch(const Problem& problem, const Buffers& buffers,
                                               const Chunk& chunk, int begin,
                                               StageOf<ForWeight>& stage) {
    const int depths = int(chunk.end) - begin;
    const int top = ForWeight ? begin : int(chunk.row);
    const Stored* left = buffer_of<Stored>(buffers, kPackedGradY) + (ForWeight ? chunk.row : begin);
    fetch_vectors(
        stage.left, ForWeight ? depths : chunk.rows, ForWeight ? chunk.rows : depths,
        [&](int row, int column) { return left + column + int64_t{top + row} * chunk.width; });

    const Matrix& matrix = ForWeight ? problem.x : problem.packed_weight;
    const Stored* right = buffer_of<Stored>(buffers, ForWeight ? kX : kPackedWeight);
    const auto row_at = [&](int depth) {
      return right + (ForWeight && Known::x_nested() ? row_offset(matrix, begin + depth)
                                                     : (begin + depth) * matrix.row_stride);
    };
    const auto element_at = [&](int depth, int column) {
      return row_at(depth) + (chunk.column + column) * matrix.column_stride;
    };
    const int columns = problem.inputs - chunk.column;
    if constexpr (ForWeight && XInColumns) {
      fetch_vectors(stage.right, columns, depths,
                    [&](int column, int depth) { return element_at(depth, column); });
    } else if (ForWeight ? Known::x_aligned() : Known::weight_aligned()) {
      fetch_vectors(stage.right, depths, columns,
                    [&](int depth, int column) { return row_at(depth) + chunk.column + column; });
    } else {
      fetch_elements(stage.right, depths, columns, ForWeight && Known::x_column_major(),
                     element_at);
    }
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
    const auto start_fetching = [&](int begin, int stage) {
      if (begin < int(chunk.end))
        fetch<ForWeight>(problem, buffers, chunk, begin, ring.stages[stage]);
      cuda::commit_copies();
    };

    const int lane = threadIdx.x % kWarpSize;
    const int warp = threadIdx.x / kWarpSize;
    const int top = warp / 4 * kWarpRows;
    const int side = warp % 4 * kWarpColumns;
    Conditional<TensorCores, TensorProduct<Format, Operands>, ScalarProduct<Format, Operands>>
        product;

    int depth = int(chunk.begin);
    HF_UNROLL
    for (int stage = 0; stage < kStages - 1; ++stage)
      start_fetching(depth + stage * Operands::kDepth, stage);
    for (int stage = 0, spent = kStages - 1; depth < int(chunk.end); depth += Operands::kDepth) {
      cuda::await_copies<kStages - 2>();  // After it, no warp still reads the last step's stage.
      start_fetching(depth + (kStages - 1) * Operands::kDepth, spent);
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
