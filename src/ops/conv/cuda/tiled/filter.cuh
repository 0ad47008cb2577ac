// The tiled filter. A thread keeps one patch of the output in registers and sweeps the window down
// past it, eight columns of taps at a time. Each row that it reads serves both rows of the patch,
// so nearly all of its instructions are the formula's own, for a kernel of any size.
#pragma once

#include "ops/conv/cuda/tiled/copies.cuh"
#include "ops/conv/math.h"

namespace halofuse::conv::tiled {

constexpr int kSweepWidth = 8;

template <class Formula>
struct PatchSums {
  static constexpr int kPatchRows = kFilterPatchRows;

  Cells<kRun> sums[kPatchRows];
  Cells<kRun> centres[2][kPatchRows];

  // Adds the taps of `Width` columns. Both pointers are at the first of those.
  template <int Width>
  __device__ __forceinline__ void sweep(const Plan& plan, const float* windows, const float* taps) {
    const int kernel_rows = plan.kernel_rows.value;
    HF_NO_UNROLL
    for (int down = 0; down < kernel_rows + kPatchRows - 1; ++down, taps += plan.tap_pitch) {
      Cells<kRun + Width - 1> window[2];
      HF_UNROLL
      for (int f = 0; f < Formula::kWindows; ++f) {
        // NOLINTNEXTLINE(*-widening-of-*)
        window[f].read(windows + f * plan.window.floats + plan.window.row_offset(down, kPatchRows));
      }
      HF_UNROLL
      for (int row = 0; row < kPatchRows; ++row) {
        if (!within(down - row, kernel_rows)) continue;
        Cells<Width * Formula::kTapValues> tap;
        // NOLINTNEXTLINE(*-widening-of-*)
        tap.read(taps - row * plan.tap_pitch);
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
  __device__ __forceinline__ void sweep_rest(const Plan& plan, const float* windows,
                                             const float* taps, int width) {
    constexpr int kNarrower = Formula::kLinear ? Width - 1 : Width - 2;
    if (width == Width) {
      sweep<Width>(plan, windows, taps);
    } else if constexpr (kNarrower > 0) {
      sweep_rest<kNarrower>(plan, windows, taps, width);
    }
  }
};

template <class Formula, class Known>
struct Filter {
  using Parameters = tiled::Parameters;
  static constexpr int kMostThreads = kBlockThreads;
  static constexpr int kBlocksPerCore = Formula::kLinear ? 4 : 3;
  static constexpr int kPatchRows = kFilterPatchRows;

  static __device__ __forceinline__ void run(const Parameters& parameters, const Buffers& buffers) {
    const Stencil& stencil = parameters.stencil;
    const Plan& plan = parameters.plan;
    cuda::await_earlier_work();
    float* shared = &cuda::dynamic_shared<float>();
    const TileIterator tile(stencil, plan);
    start_loading<Formula, Known, kPatchRows>(stencil, plan, buffers, tile, shared);

    int plane = threadIdx.x;
    const int slice = plan.slices.split(plane);
    const Patch<kPatchRows> patch(plan, plane, slice);
    const bool active = plane < tile.planes && patch.is_inside(stencil, tile.corner);
    const float bias = Formula::kLinear && active
                           ? load_bias<float>(stencil, buffers, tile.corner.channel + plane)
                           : 0;
    load_taps<Formula>(stencil, plan, buffers, tile, shared);
    cuda::await_copies();

    PatchSums<Formula> filter;
    if (active) {
      HF_UNROLL
      for (int i = 0; i < kPatchRows * kRun; ++i) filter.sums[i / kRun].at[i % kRun] = bias;
      patch.read_centres<Formula>(plan, shared, filter.centres);
      const float* windows = shared + patch.cell(plan.window, 0);
      const float* taps = tap_cells<Formula>(plan, shared, plane, 0, 0);
      int width = Known::tap_columns();
      HF_NO_UNROLL
      for (; width >= kSweepWidth; width -= kSweepWidth) {
        filter.template sweep<kSweepWidth>(plan, windows, taps);
        windows += kSweepWidth;
        taps += kSweepWidth * Formula::kTapValues;
      }
      filter.template sweep_rest<kSweepWidth - 1>(plan, windows, taps,
                                                  Known::tap_columns() % kSweepWidth);
    }

    // The sums leave through shared memory, so that the stores are coalesced in any layout. They
    // replace their own centre, which no other thread reads, or else the window.
    float* out = Formula::kCentres > 0 ? centre_cells<Formula>(plan, shared, 0) : shared;
    if (Formula::kCentres == 0) __syncthreads();
    if (active) {
      HF_UNROLL
      for (int row = 0; row < kPatchRows; ++row)
        filter.sums[row].write(out + patch.cell(plan.centre, row));
    }
    __syncthreads();
    store_output<Known, kPatchRows>(stencil, plan, buffers, tile, out);
  }
};

}  // namespace halofuse::conv::tiled
