// The filter on tensor cores. A warp slides one channel's kernel over its window, and leaves the
// output in the window's place, from where the block stores it.
#pragma once

#include "ops/conv/cuda/mma/bands.cuh"

namespace halofuse::conv::mma {

// The kernels as the filter applies them: from their last tap backward, if they are flipped.
__device__ __forceinline__ GlobalTile kernels_of(const Stencil& stencil, const Buffers& buffers,
                                                 const BlockShare& share) {
  const Size taps = stencil.taps;
  const int64_t first =
      offset_of(stencil.gains, {0, share.channel}, 0, stencil.flipped * (taps.rows - 1),
                stencil.flipped * (taps.columns - 1));
  return {reinterpret_cast<uint16_t*>(buffers.at[kGains]) + first, share.planes, taps.rows, 0,
          taps.columns};
}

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

template <class Format, int Side, class Known>
struct Filter {
  using Parameters = mma::Parameters;
  static constexpr int kMostThreads = kWarpSize * kMostWarps;
  static constexpr int kBlocksPerCore = filter_blocks_per_core(Side);

  static __device__ __forceinline__ void run(const Parameters& parameters, const Buffers& buffers) {
    const Stencil& stencil = parameters.stencil;
    const Plan& plan = parameters.plan;
    uint16_t* shared = &cuda::dynamic_shared<uint16_t>();
    float* biases = &as<float>(shared + plan.biases);
    const BlockShare share(stencil, plan);
    const int warp = warp_index();
    clear(plan, shared);
    cuda::await_earlier_work();
    if (int(threadIdx.x) < share.planes)
      biases[threadIdx.x] = load_bias<float>(stencil, buffers, share.channel + threadIdx.x);
    load_through_registers<Access::scalars, 4>(plan.sliding, plan.sliding_map,
                                               kernels_of(stencil, buffers, share), shared);
    HF_NO_UNROLL
    for (int tile = share.part; tile < plan.tiles; tile += plan.parts) {
      const Point corner = corner_of(plan, tile);
      const StoredWindow stored({corner.image, corner.row - stencil.top,
                                 corner.column - stencil.left - slack_of(stencil)});
      start_loading<Side == 32 ? 7 : 4>(plan.windows, plan.window_map,
                                        tile_at(stencil.windows[0], buffers.at[kWindow],
                                                stencil.window_size, share, stored.first),
                                        shared, Known::window_in_pixels());
      cuda::await_copies();

      HF_NO_UNROLL
      for (int plane = warp; plane < share.planes; plane += kMostWarps) {
        const Reader<Side / 16> window = {plan.windows, shared, plan.zeros,
                                          plan.windows.plane(plane), stored.skipped};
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
            // NOLINTNEXTLINE(*-widening-of-*)
            as<uint32_t>(cells + s * kSegment) = cuda::packed<Format>(pairs[s].x, pairs[s].y);
          }
        });
        if (__any_sync(~0U, is_nan(0 * total))) {
          __syncwarp();
          redo_nans<Format>(stencil, plan, buffers, share.channel + plane, corner, outputs, kernel,
                            biases[plane]);
        }
      }
      __syncthreads();
      store_planes(plan.outputs, plan.output_map,
                   tile_at(stencil.output, buffers.at[kSums], stencil.size, share, corner), shared,
                   Known::output_in_pixels());
      __syncthreads();
    }
  }
};

}  // namespace halofuse::conv::mma
