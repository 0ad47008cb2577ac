// The filter on tensor cores. A warp slides one channel's kernel over its window, and leaves the
// output in the window's place, from where the block stores it.
#include "ops/conv/cuda/mma.h"
#include "ops/conv/cuda/mma_bands.cuh"

namespace halofuse::conv::mma {
namespace {

constexpr std::string_view kName = "conv_mma_filter";

constexpr int blocks_per_core(int side) { return side == 32 ? 3 : 4; }

#if HF_WITH_MMA
// The kernels as the filter applies them: from their last tap backward, if they are flipped.
__device__ __forceinline__ Source kernels_of(const Stencil& stencil, const Buffers& buffers,
                                             const Job& job) {
  const Size taps = stencil.taps;
  const int64_t first =
      offset_of(stencil.gains, {0, job.channel}, 0, stencil.flipped * (taps.rows - 1),
                stencil.flipped * (taps.columns - 1));
  return {reinterpret_cast<uint16_t*>(buffers.at[kGains]) + first, job.planes, taps.rows, 0,
          taps.columns};
}
#endif

// Works out each NaN among one plane's outputs again, from its own window.
template <class Format>
__device__ __forceinline__ void redo_nans(const Stencil& stencil, const Plan& plan,
                                          const Buffers& buffers, int channel, Point corner,
                                          uint16_t* outputs, const uint16_t* kernel, float bias) {
  const Size size = size_at(stencil, plan, corner);
  HF_NO_UNROLL
  for (int row = 0; row < size.rows && lane() < size.columns; ++row) {
    uint16_t& output = outputs[plan.outputs.row(row) + lane()];
    if (!is_nan(Format::template decode<float>(output))) continue;
    float sum = bias;
    HF_NO_UNROLL
    for (int i = 0; i < stencil.taps.rows && !is_nan(sum); ++i) {
      HF_NO_UNROLL
      for (int j = 0; j < stencil.taps.columns; ++j) {
        const Point at = {corner.image, corner.row + row + i - stencil.top,
                          corner.column + lane() + j - stencil.left};
        sum += Format::template decode<float>(kernel[plan.sliding.row(i) + j]) *
               value_at<Format>(stencil.windows[0], buffers.at[kWindow], stencil.window_size,
                                channel, at);
      }
    }
    output = Format::encode(sum);
  }
}

template <class Format, int Side>
__global__ void __launch_bounds__(32 * kMostWarps, blocks_per_core(Side))
    filter_tiles(const __grid_constant__ Stencil stencil, const __grid_constant__ Plan plan,
                 const __grid_constant__ Buffers buffers) {
#if HF_WITH_MMA
  uint16_t* shared = &cuda::dynamic_shared<uint16_t>();
  float* biases = &as<float>(shared + plan.biases);
  const Job job(stencil, plan);
  const int warp = warp_index();
  clear(plan, shared);
  cuda::await_earlier_work();
  if (int(threadIdx.x) < job.planes)
    biases[threadIdx.x] = load_bias<float>(stencil, buffers, job.channel + threadIdx.x);
  load_through_registers<Piece::loose, 4>(plan.sliding, plan.sliding_route,
                                          kernels_of(stencil, buffers, job), shared);
  HF_NO_UNROLL
  for (int tile = job.part; tile < plan.tiles; tile += plan.parts) {
    const Point corner = corner_of(plan, tile);
    const Held held(
        {corner.image, corner.row - stencil.top, corner.column - stencil.left - slack_of(stencil)});
    start_loading<Side == 32 ? 7 : 4>(
        plan.windows, plan.window_route,
        source_at(stencil.windows[0], buffers.at[kWindow], stencil.window_size, job, held.first),
        shared);
    finish_loading();

    HF_NO_UNROLL
    for (int plane = warp; plane < job.planes; plane += kMostWarps) {
      const Reader<Side / 16> window = {plan.windows, shared, plan.zeros, plan.windows.plane(plane),
                                        held.skipped};
      const uint16_t* kernel = shared + plan.sliding.plane(plane);
      Patch<Format, Side / 16, Side / kSegment> patch(biases[plane]);
      patch.add(window, {kernel, plan.sliding.pitch, stencil.taps, slack_of(stencil)});
      __syncwarp();
      uint16_t* outputs = shared + window.start;
      float total = 0;  // What is not finite spoils both of a pair, so one of them will tell.
      patch.for_each_row([&](int row, const auto& pairs) {
        uint16_t* cells = outputs + plan.outputs.row(row) + lane_column();
        HF_UNROLL
        for (int s = 0; s < Side / kSegment; ++s) {
          total += pairs[s].x;
          as<uint32_t>(cells + s * kSegment) = packed<Format>(pairs[s].x, pairs[s].y);
        }
      });
      if (__any_sync(~0U, is_nan(0 * total))) {
        __syncwarp();
        redo_nans<Format>(stencil, plan, buffers, job.channel + plane, corner, outputs, kernel,
                          biases[plane]);
      }
    }
    __syncthreads();
    store_planes(plan.outputs, plan.output_route,
                 source_at(stencil.output, buffers.at[kSums], stencil.size, job, corner), shared);
    __syncthreads();
  }
#endif
}

auto kernel_for(Element type, int side) {
  if (type == kBFloat16)
    return side == 32 ? filter_tiles<BFloat16, 32> : filter_tiles<BFloat16, 16>;
  return side == 32 ? filter_tiles<Float16, 32> : filter_tiles<Float16, 16>;
}

}  // namespace

bool filter(const Stencil& stencil, const Buffers& buffers, const Context& context) {
  const Candidate candidate{context, kName};
  if (!is_served(stencil, candidate, reinterpret_cast<void*>(kernel_for(kFloat16, 16)), 7 * 7))
    return false;
  for (int side = tile_side_for(stencil.size); side >= 16; side /= 2) {
    const Demand demand = {
        side, side / 16, side == 32 ? 16 : 32, kMostWarps * blocks_per_core(side), {}, true};
    const std::optional<Plan> plan = make_plan(stencil, buffers, demand, context);
    if (!plan) continue;
    cuda::launch_kernel(context, kName, kernel_for(stencil.output.layout.type, side),
                        {plan->blocks(), plan->threads, plan->shared_bytes(), true}, stencil, *plan,
                        buffers);
    return true;
  }
  return candidate.needs(false, "a tile that fits a block");
}

}  // namespace halofuse::conv::mma
