// The tuned filter. A thread keeps one patch of the output in registers and sweeps the window down
// past it, eight columns of taps at a time. Each row that it reads serves both rows of the patch,
// so nearly all of its instructions are the formula's own, for a kernel of any size.
#include "ops/conv/cuda/tile_io.cuh"
#include "ops/conv/cuda/tiled.h"
#include "ops/conv/math.h"

namespace halofuse::conv {
namespace {

constexpr int kPatchRows = 2;
constexpr int kSweepWidth = 8;

template <class Formula>
struct Filter {
  Cells<kRun> sums[kPatchRows];
  Cells<kRun> centres[2][kPatchRows];

  // Adds the taps of `Width` columns. Both pointers are at the first of those.
  template <int Width>
  __device__ __forceinline__ void sweep(const Tiling& tiling, const float* windows,
                                        const float* taps) {
    const int kernel_rows = tiling.kernel_rows.value;
    HF_NO_UNROLL
    for (int down = 0; down < kernel_rows + kPatchRows - 1; ++down, taps += tiling.tap_pitch) {
      Cells<kRun + Width - 1> window[2];
      HF_UNROLL
      for (int f = 0; f < Formula::kWindows; ++f) {
        window[f].read(windows + f * tiling.window.floats +
                       tiling.window.row_offset(down, kPatchRows));
      }
      HF_UNROLL
      for (int row = 0; row < kPatchRows; ++row) {
        if (!within(down - row, kernel_rows)) continue;
        Cells<Width * Formula::kTapValues> tap;
        tap.read(taps - row * tiling.tap_pitch);
        HF_UNROLL
        for (int j = 0; j < Width; ++j) {
          HF_UNROLL
          for (int c = 0; c < kRun; ++c) {
            Operands<float> at;
            for (int f = 0; f < Formula::kWindows; ++f) at.window[f] = window[f].at[c + j];
            for (int f = 0; f < Formula::kCentres; ++f) at.centre[f] = centres[f][row].at[c];
            for (int v = 0; v < Formula::kTapValues; ++v)
              at.tap[v] = tap.at[j * Formula::kTapValues + v];
            Formula::add(&sums[row].at[c], at);
          }
        }
      }
    }
  }

  // A kernel is never padded with zero taps, which would spread a NaN beyond its reach. The
  // integrated convolution's kernels are odd, so its last sweep is.
  template <int Width>
  __device__ __forceinline__ void sweep_rest(const Tiling& tiling, const float* windows,
                                             const float* taps, int width) {
    constexpr int kNarrower = Formula::kLinear ? Width - 1 : Width - 2;
    if (width == Width) {
      sweep<Width>(tiling, windows, taps);
    } else if constexpr (kNarrower > 0) {
      sweep_rest<kNarrower>(tiling, windows, taps, width);
    }
  }
};

template <class Formula>
__global__ void __launch_bounds__(kMostThreads, Formula::kLinear ? 4 : 3)
    filter_tile(const __grid_constant__ Stencil stencil, const __grid_constant__ Tiling tiling,
                const __grid_constant__ Buffers buffers) {
  float* shared = &cuda::dynamic_shared<float>();
  const Tour tour(stencil, tiling);
  start_loading<Formula, kPatchRows>(stencil, tiling, buffers, tour, shared);

  int plane = threadIdx.x;
  const int slice = tiling.slices.split(plane);
  const Patch<kPatchRows> patch(tiling, plane, slice);
  const bool active = plane < tour.planes && patch.is_inside(stencil, tour.corner);
  const float bias = Formula::kLinear && active
                         ? load_bias<float>(stencil, buffers, tour.corner.channel + plane)
                         : 0;
  load_taps<Formula>(stencil, tiling, buffers, tour, shared);
  finish_loading();

  Filter<Formula> filter;
  if (active) {
    HF_UNROLL
    for (int i = 0; i < kPatchRows * kRun; ++i) filter.sums[i / kRun].at[i % kRun] = bias;
    patch.read_centres<Formula>(tiling, shared, filter.centres);
    const float* windows = shared + patch.cell(tiling.window, 0);
    const float* taps = tap_cells<Formula>(tiling, shared, plane, 0, 0);
    int width = stencil.taps.columns;
    HF_NO_UNROLL
    for (; width >= kSweepWidth; width -= kSweepWidth) {
      filter.template sweep<kSweepWidth>(tiling, windows, taps);
      windows += kSweepWidth;
      taps += kSweepWidth * Formula::kTapValues;
    }
    filter.template sweep_rest<kSweepWidth - 1>(tiling, windows, taps, width);
  }

  // The sums leave through shared memory, so that the stores are coalesced in any layout. They
  // replace their own centre, which no other thread reads, or else the window.
  float* out = Formula::kCentres > 0 ? centre_cells<Formula>(tiling, shared, 0) : shared;
  if (Formula::kCentres == 0) __syncthreads();
  if (active) {
    HF_UNROLL
    for (int row = 0; row < kPatchRows; ++row)
      filter.sums[row].write(out + patch.cell(tiling.centre, row));
  }
  __syncthreads();
  store_output<kPatchRows>(stencil, tiling, buffers, tour, out);
}

}  // namespace

template <class Formula>
bool filter_in_tiles(const Stencil& stencil, const Buffers& buffers, const Context& context) {
  const std::optional<Tiling> tiling =
      plan_tiling(stencil, buffers, demand_of<Formula>(kPatchRows), core_count(context));
  if (!Candidate{context, kTiledFilter}.needs(tiling.has_value(), "a tile that fits a block"))
    return false;
  cuda::launch_kernel(context, kTiledFilter, filter_tile<Formula>,
                      {tiling->blocks(), tiling->threads, tiling->shared_bytes}, stencil, *tiling,
                      buffers);
  return true;
}

template bool filter_in_tiles<Depthwise>(const Stencil&, const Buffers&, const Context&);
template bool filter_in_tiles<Integrated>(const Stencil&, const Buffers&, const Context&);
template bool filter_in_tiles<SrcGradient>(const Stencil&, const Buffers&, const Context&);
template bool filter_in_tiles<DestGradient>(const Stencil&, const Buffers&, const Context&);

}  // namespace halofuse::conv
