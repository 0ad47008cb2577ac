// The tuned matrix products, for aligned operands: a 128 x 128 tile a block, fed through a ring of
// three stages. float32 stays float32 throughout; it is never rounded to TF32.
#include <algorithm>

#include "ops/active_row/cuda/warp_product.cuh"
#include "ops/active_row/split_k.h"

namespace halofuse::active_row {

constexpr int kStages = 3;

template <class Stored, bool ForWeight>
union Ring {
  Stage<Stored, ForWeight> stages[kStages];
  HalfTile half;
};

// The sums leave by way of shared memory, so that 16 lanes write whole cache lines of one row, and
// so that the loop, with its switches on dtype and strides, need not be unrolled.
template <bool ForWeight>
__device__ __forceinline__ void store_half(const Problem& problem, const Buffers& buffers,
                                           const Chunk& chunk, const HalfTile& half, int first) {
  constexpr int kAcross = 16;
  constexpr int kStep = kAcross * kRun;
  const int column = threadIdx.x % kAcross * kRun;
  const int rows = min(chunk.rows - first, kWarpRows);
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
  for (int row = threadIdx.x / kAcross; row < rows; row += kGroupSize / kAcross) {
    const float4 low = reinterpret_cast<const float4&>(half.at[row][column]);
    const float4 high = reinterpret_cast<const float4&>(half.at[row][column + kStep]);
    const float values[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    store_runs(result_line<ForWeight>(problem, buffers, chunk, first + row), chunk.column + column,
               kStep, problem.inputs, values);
  }
}

template <class Format, bool ForWeight>
__device__ __forceinline__ void multiply_chunk(const Problem& problem, const Buffers& buffers,
                                               int index) {
  using Stored = typename Format::Stored;
  constexpr int kDepth = Stage<Stored, ForWeight>::kDepth;
  auto& ring = cuda::dynamic_shared<Ring<Stored, ForWeight>>();
  const Chunk chunk = chunk_of<ForWeight>(problem, buffers, index);
  if (chunk.rows == 0) return;

  const int64_t right_pitch = ForWeight ? problem.x.row_stride : problem.inputs;
  const Stored* right = buffer_of<Stored>(buffers, ForWeight ? kX : kPackedWeight) +
                        chunk.begin * right_pitch + chunk.column;
  const Stored* left =
      buffer_of<Stored>(buffers, kPackedGradY) +
      (ForWeight ? chunk.begin * chunk.width + chunk.row : chunk.row * chunk.width);
  left = decltype(ring.stages[0].left)::mine(left, chunk.width);
  right = decltype(ring.stages[0].right)::mine(right, right_pitch);
  int unfetched = static_cast<int>(chunk.end - chunk.begin);
  const int steps = ceil_div(unfetched, kDepth);
  const auto fetch = [&](Stage<Stored, ForWeight>& stage) {
    if (unfetched > 0) {
      stage.left.fetch(left, chunk.width, ForWeight ? unfetched : chunk.rows,
                       ForWeight ? chunk.rows : unfetched);
      stage.right.fetch(right, right_pitch, unfetched, problem.inputs - chunk.column);
      left += kDepth * (ForWeight ? int64_t{chunk.width} : 1);
      right += kDepth * right_pitch;
      unfetched -= kDepth;
    }
    end_batch_of_copies();
  };

  const int lane = threadIdx.x % cuda::kWarpSize;
  const int warp = threadIdx.x / cuda::kWarpSize;
  const int top = warp / 4 * kWarpRows;
  const int side = warp % 4 * kWarpColumns;
  WarpProduct<Format, ForWeight> product;

  HF_UNROLL
  for (int stage = 0; stage < kStages - 1; ++stage) fetch(ring.stages[stage]);
  for (int step = 0, stage = 0, spent = kStages - 1; step < steps; ++step) {
    await_batches<kStages - 2>();
    __syncthreads();  // This step's stage has arrived, and no warp still reads the last one's.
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

// Both products share a launch, since neither of a small layer's fills the GPU. The weight's chunks
// come last: they are split where they would be too few, so they fill the gaps.
template <class Format>
__global__ void __launch_bounds__(kGroupSize, 2)
    tuned_products(const __grid_constant__ Problem problem, const __grid_constant__ Buffers buffers,
                   int input_chunks) {
  cuda::await_earlier_work();
  const auto index = static_cast<int>(blockIdx.x);
  if (index < input_chunks) return multiply_chunk<Format, false>(problem, buffers, index);
  multiply_chunk<Format, true>(problem, buffers, index - input_chunks);
}

void launch_tuned_products(const Call& call, int64_t input_chunks, int64_t weight_chunks) {
  if (input_chunks + weight_chunks == 0) return;
  const auto launch_as = [&](auto format) {
    using Format = decltype(format);
    using Stored = typename Format::Stored;
    constexpr std::size_t kBytes =
        std::max(sizeof(Ring<Stored, false>), sizeof(Ring<Stored, true>));
    static_assert(kBytes <= std::size_t{64} * 1024);
    cuda::launch_kernel(call.context, "active_row_tuned_product", tuned_products<Format>,
                        {input_chunks + weight_chunks, kGroupSize, kBytes, true}, call.problem,
                        call.buffers, static_cast<int>(input_chunks));
  };
  switch (call.problem.grad_y.type) {
    case kFloat16: return launch_as(Float16{});
    case kBFloat16: return launch_as(BFloat16{});
    default: return launch_as(Plain<float>{});
  }
}

}  // namespace halofuse::active_row
