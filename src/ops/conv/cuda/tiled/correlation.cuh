// The tiled correlation. A thread keeps the sums of one block of taps in registers for as long as
// its block lives, and visits patches of tile after tile. Threads are added together only once, at
// the end and in a fixed order.
#pragma once

#include "ops/conv/cuda/tiled/copies.cuh"
#include "ops/conv/math.h"

namespace halofuse::conv::tiled {

// A block of taps may overhang the kernel. The taps beyond it read whatever shared memory holds,
// and their sums are dropped.
template <class Formula, int Height, int Width>
struct TapSums {
  static constexpr int kPatchRows = correlation_patch_rows(Formula::kLinear);
  static constexpr int kTapSums = Height * Width * Formula::kSumCount;
  static constexpr int kThreadSums = kTapSums + 1;

  float sums[kThreadSums] = {};  // (row, column, sum), then the total of the upstream gradient
  int first_row;
  int first_column;

  __device__ __forceinline__ TapSums(const Plan& plan, int block)
      : first_row(block / plan.tap_blocks.columns * Height),
        first_column(block % plan.tap_blocks.columns * Width) {}

  __device__ __forceinline__ void add(const Plan& plan, const Patch<kPatchRows>& patch,
                                      float* shared) {
    static_assert(Height == 1 || Formula::kTapValues == 0, "only one row of taps is read");
    Cells<Width * max<int>(Formula::kTapValues, 1)> taps;
    if (Formula::kTapValues > 0)
      taps.read(tap_cells<Formula>(plan, shared, patch.plane, first_row, first_column));
    Cells<kRun> centres[2][kPatchRows];
    patch.template read_centres<Formula>(plan, shared, centres);
    HF_UNROLL
    for (int down = 0; down < kPatchRows + Height - 1; ++down) {
      Cells<kRun + Width - 1> window;
      window.read(shared + patch.cell(plan.window, first_row + down) + first_column);
      HF_UNROLL
      for (int i = 0; i < Height; ++i) {
        const int row = down - i;
        if (row < 0 || row >= kPatchRows) continue;
        HF_UNROLL
        for (int c = 0; c < kRun; ++c) {
          HF_UNROLL
          for (int j = 0; j < Width; ++j) {
            Operands<float> at;
            at.window[0] = window.at[c + j];
            for (int f = 0; f < Formula::kCentres; ++f) at.centre[f] = centres[f][row].at[c];
            for (int v = 0; v < Formula::kTapValues; ++v)
              at.tap[v] = taps.at[j * Formula::kTapValues + v];
            Formula::add(&sums[(i * Width + j) * Formula::kSumCount], at);
          }
          if (i == 0) sums[kTapSums] += centres[Formula::kCentres - 1][row].at[c];
        }
      }
    }
  }

  __device__ __forceinline__ void finish(const Plan& plan, float* shared, int plane) {
    HF_UNROLL
    for (int j = 0; j < Width; ++j) {
      const float* tap = tap_cells<Formula>(plan, shared, plane, first_row, first_column + j);
      Formula::finish(&sums[j * Formula::kSumCount], tap, sums[kTapSums]);
    }
  }

  // Where a thread's sum belongs in a part, or -1.
  __device__ __forceinline__ int64_t destination(const Stencil& stencil, int64_t channel,
                                                 int index) const {
    if (index == kTapSums) {
      const bool is_first = first_row == 0 && first_column == 0;
      return is_first ? index_of_total(stencil, Formula::kSumCount, channel) : -1;
    }
    const int i = first_row + index / Formula::kSumCount / Width;
    const int j = first_column + index / Formula::kSumCount % Width;
    if (i >= stencil.taps.rows || j >= stencil.taps.columns) return -1;
    return index_of_sum(stencil, index % Formula::kSumCount, channel, i * stencil.taps.columns + j);
  }
};

template <class Formula, int Height, int Width, class Known>
struct Correlation {
  using Parameters = tiled::Parameters;
  using Sums = TapSums<Formula, Height, Width>;
  static constexpr int kMostThreads = kBlockThreads;
  static constexpr int kBlocksPerCore = 2;

  static __device__ __forceinline__ void run(const Parameters& parameters, const Buffers& buffers) {
    const Stencil& stencil = parameters.stencil;
    const Plan& plan = parameters.plan;
    cuda::await_earlier_work();
    float* shared = &cuda::dynamic_shared<float>();
    TileIterator tile(stencil, plan);
    const int tap_blocks = plan.tap_blocks.rows * plan.tap_blocks.columns;
    int tap_block = threadIdx.x;
    const int slice = plan.slices.split(tap_block);
    const int slices = plan.slices.value;
    const int plane = tap_block / tap_blocks;
    const int64_t channel = tile.corner.channel + plane;
    const bool active = plane < tile.planes;

    Sums taps(plan, tap_block % tap_blocks);
    if (Formula::kTapValues > 0) load_taps<Formula>(stencil, plan, buffers, tile, shared);
    do {
      start_loading<Formula, Known, Sums::kPatchRows>(stencil, plan, buffers, tile, shared);
      cuda::await_copies();
      for (int index = slice; active && index < plan.patches; index += slices) {
        const Patch<Sums::kPatchRows> patch(plan, plane, index);
        if (patch.is_inside(stencil, tile.corner)) taps.add(plan, patch, shared);
      }
      __syncthreads();
    } while (tile.advance(stencil, plan));

    if constexpr (!Formula::kLinear) {
      if (active) taps.finish(plan, shared, plane);
      __syncthreads();
    }

    // The slices of a block of taps share out its sums, and each adds up some over all of them.
    const int pitch = blockDim.x + 1;
    HF_UNROLL
    for (int index = 0; index < Sums::kThreadSums; ++index) {
      shared[index * pitch + threadIdx.x] = taps.sums[index];
    }
    __syncthreads();
    float* out =
        buffer_of<float>(buffers, kSums) + tile.part * part_size(stencil, Formula::kSumCount);
    for (int index = slice; active && index < Sums::kThreadSums; index += slices) {
      const int64_t destination = taps.destination(stencil, channel, index);
      if (destination < 0) continue;
      // NOLINTNEXTLINE(*-widening-of-*)
      const float* terms = shared + index * pitch + tap_block * slices;
      float sum = 0;
      for (int other = 0; other < slices; ++other) sum += terms[other];
      out[destination] = sum;
    }
  }
};

}  // namespace halofuse::conv::tiled
