// The correlation on tensor cores. A warp keeps the sums of two channels in registers for as long
// as its block lives, and then writes them as the block's part.
#pragma once

#include "ops/conv/cuda/mma/bands.cuh"

namespace halofuse::conv::mma {

// One channel of one tile, in shared memory.
struct Operands {
  const Plan& plan;
  const uint16_t* shared;
  int plane;
  Size skipped;  // of the window
  Size size;     // of the tile

  template <int Phases>
  __device__ __forceinline__ Reader<Phases> window() const {
    return {plan.windows, shared, plan.zeros, plan.windows.plane(plane), skipped};
  }
};

// Adds up any eight numbers of each lane, as a product with ones.
template <class Format>
struct PlaneTotal {
  Accumulator sums = {};

  __device__ __forceinline__ void add(Fragment16x8 first, Fragment16x8 second) {
    const Fragment ones = cuda::packed<Format>(1, 1);
    cuda::mma<Format>(sums, first, ones, second, ones);
  }
  // The same in the four lanes of a row.
  __device__ __forceinline__ float of_row() const { return sums[0] + sums[2]; }
};

// There are two ways to sum the taps. The `add` of each takes in a tile, and returns its row of
// lanes' part of the upstream gradient's total.

// For a kernel of any size: the upstream gradient slides over the window as a filter's kernel does,
// and the patch of sums is a block of taps.
template <class Format, int Phases, int Segments>
struct Sliding {
  static constexpr int kTapRows = 16 * Phases;
  static constexpr int kTapColumns = kSegment * Segments;

  Patch<Format, Phases, Segments> patch;

  __device__ __forceinline__ float add(const Operands& at) {
    const Planes& planes = at.plan.sliding;
    const uint16_t* upstream = at.shared + planes.plane(at.plane);
    patch.add(at.window<Phases>(), {upstream, planes.pitch, at.size, 0});

    PlaneTotal<Format> total;
    const int column = lane() % 4 * kSegment;
    HF_NO_UNROLL
    for (int first = 0; first < at.size.rows; first += 8) {
      const int row = first + lane_row();
      const bool held = row < planes.size.rows && column < planes.size.columns;
      const uint4 eight = as<const uint4>(held ? upstream + (row * planes.pitch + column)
                                               : at.shared + at.plan.zeros);
      total.add({eight.x, eight.y}, {eight.z, eight.w});
    }
    return total.of_row();
  }

  // Calls visit(i, j, sum) for each tap, in one lane.
  template <class Visit>
  __device__ __forceinline__ void for_each_tap(const Visit& visit) {
    patch.for_each_row([&](int i, const auto& pairs) {
      HF_UNROLL
      for (int s = 0; s < Segments; ++s) {
        visit(i, s * kSegment + lane_column(), pairs[s].x);
        visit(i, s * kSegment + lane_column() + 1, pairs[s].y);
      }
    });
  }
};

// A small kernel would fill little of that patch. Instead, each of its rows i has the matrix
//
//   products[i][u][v] = sum over y and s of  window[y + i][8s + u] * upstream[y][8s + v]
//
// which needs no band, and in which the terms of each tap lie along a diagonal.
template <class Format, int Phases, int Segments>
struct Diagonals {
  static constexpr int kTapRows = kDiagonalRows;
  static constexpr int kTapColumns = kSegment;

  Accumulator products[kTapRows] = {};

  __device__ __forceinline__ float add(const Operands& at) {
    const Planes& planes = at.plan.sliding;
    const Reader<Phases> tile = {planes, at.shared, at.plan.zeros, planes.plane(at.plane), {}};
    Fragment16x8 upstream[Phases][Segments];
    PlaneTotal<Format> total;
    HF_UNROLL
    for (int p = 0; p < Phases; ++p) {
      tile.template read<Segments, true>(p, 0, upstream[p]);
      HF_UNROLL
      for (int s = 0; s < Segments; s += 2) total.add(upstream[p][s], upstream[p][s + 1]);
    }
    HF_UNROLL
    for (int r = 0; r < kTapRows + Phases - 1; ++r) {
      Fragment16x8 window[Segments][2];
      at.window<Phases>().read_overlapping(r, window);
      HF_UNROLL
      for (int s = 0; s < Segments; ++s) {
        HF_UNROLL
        for (int p = 0; p < Phases; ++p) {
          if (!within(r - p, kTapRows)) continue;
          cuda::mma<Format>(products[r - p], window[s][0], upstream[p][s].upper, window[s][1],
                            upstream[p][s].lower);
        }
      }
    }
    return total.of_row();
  }

  // Tap j has u = v + j, and the four lanes of row j fetch two of its terms each. A lane that is
  // asked for column v offers whichever of its two rows is among v to v + 7.
  template <class Visit>
  __device__ __forceinline__ void for_each_tap(const Visit& visit) {
    HF_UNROLL
    for (int i = 0; i < kTapRows; ++i) {
      float sum = 0;
      HF_UNROLL
      for (int e = 0; e < 2; ++e) {
        const int v = lane_column() + e;
        const float offered = lane_row() >= v ? products[i][e] : products[i][2 + e];
        sum += __shfl_sync(~0U, offered, (lane() + 4 * v) % 32);
      }
      sum += __shfl_xor_sync(~0U, sum, 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      if (lane_column() == 0) visit(i, lane_row(), sum);
    }
  }
};

// One tap's sum over the block's tiles, from its own terms alone.
template <class Format>
__device__ __forceinline__ float sum_of_terms(const Stencil& stencil, const Plan& plan,
                                              const Buffers& buffers, const BlockShare& share,
                                              int channel, int i, int j) {
  float sum = 0;
  HF_NO_UNROLL
  for (int tile = share.part; tile < plan.tiles; tile += plan.parts) {
    const Point corner = corner_of(plan, tile);
    const Size size = size_at(stencil, plan, corner);
    HF_NO_UNROLL
    for (int row = corner.row; row < corner.row + size.rows && !is_nan(sum); ++row) {
      HF_NO_UNROLL
      for (int column = corner.column; column < corner.column + size.columns; ++column) {
        sum +=
            value_at<Format>(stencil.centres[0], buffers.at[kCentre], stencil.size, channel,
                             {corner.image, row, column}) *
            value_at<Format>(stencil.windows[0], buffers.at[kWindow], stencil.window_size, channel,
                             {corner.image, row + i - stencil.top, column + j - stencil.left});
      }
    }
  }
  return sum;
}

// A block's taps in one channel of its part.
struct TapBlock {
  Size first;  // Its first columns may be the slack before the kernel.
  Size taps;
  float* sums;

  __device__ __forceinline__ bool has(int i, int j) const {
    return first.rows + i < taps.rows && within(first.columns + j, taps.columns);
  }
  __device__ __forceinline__ float& at(int i, int j) const {
    return sums[(first.rows + i) * taps.columns + first.columns + j];
  }
};

template <class Format, bool ByDiagonals, int Phases, int Segments, class Known>
struct Correlation {
  using Parameters = mma::Parameters;
  using Taps = Conditional<ByDiagonals, Diagonals<Format, Phases, Segments>,
                           Sliding<Format, Phases, Segments>>;
  static constexpr int kMostThreads = kWarpSize * kMostWarps;
  static constexpr int kBlocksPerCore = kCorrelationBlocksPerCore;
  static constexpr int kBatch = !ByDiagonals ? 4 : Phases == 2 ? 6 : 2;

  static __device__ __forceinline__ void run(const Parameters& parameters, const Buffers& buffers) {
    const Stencil& stencil = parameters.stencil;
    const Plan& plan = parameters.plan;
    uint16_t* shared = &cuda::dynamic_shared<uint16_t>();
    const BlockShare share(stencil, plan);
    const int warp = warp_index();
    const Size first_tap = {share.tap_block.rows * Taps::kTapRows,
                            share.tap_block.columns * Taps::kTapColumns - slack_of(stencil)};
    clear(plan, shared);
    cuda::await_earlier_work();

    Taps taps[kWarpPlanes];
    float totals[kWarpPlanes] = {};
    HF_NO_UNROLL
    for (int tile = share.part; tile < plan.tiles; tile += plan.parts) {
      const Point corner = corner_of(plan, tile);
      const StoredWindow stored({corner.image, corner.row + first_tap.rows - stencil.top,
                                 corner.column + first_tap.columns - stencil.left});
      start_loading<kBatch>(plan.windows, plan.window_map,
                            tile_at(stencil.windows[0], buffers.at[kWindow], stencil.window_size,
                                    share, stored.first),
                            shared, Known::window_in_pixels());
      start_loading<kBatch>(
          plan.sliding, plan.sliding_map,
          tile_at(stencil.centres[0], buffers.at[kCentre], stencil.size, share, corner), shared,
          Known::upstream_in_pixels());
      cuda::await_copies();
      HF_UNROLL
      for (int k = 0; k < kWarpPlanes; ++k) {
        const Operands at = {plan, shared, warp + k * kMostWarps, stored.skipped,
                             size_at(stencil, plan, corner)};
        if (at.plane >= share.planes) break;
        totals[k] += taps[k].add(at);
      }
      __syncthreads();
    }

    float* part = buffer_of<float>(buffers, kSums) + share.part * part_size(stencil, 1);
    const auto block_of = [&](int channel) {
      return TapBlock{first_tap, stencil.taps, part + index_of_sum(stencil, 0, channel, 0)};
    };
    bool has_nan = false;
    HF_UNROLL
    for (int k = 0; k < kWarpPlanes; ++k) {
      if (warp + k * kMostWarps >= share.planes) break;
      const int channel = share.channel + warp + k * kMostWarps;
      const TapBlock block = block_of(channel);
      taps[k].for_each_tap([&](int i, int j, float sum) {
        if (!block.has(i, j)) return;
        block.at(i, j) = sum;
        has_nan |= is_nan(sum);
      });
      HF_UNROLL
      for (int distance = 4; distance < 32; distance *= 2)
        totals[k] += __shfl_xor_sync(~0U, totals[k], distance);
      if (lane() == 0 && share.tap_block.rows == 0 && share.tap_block.columns == 0)
        part[index_of_total(stencil, 1, channel)] = totals[k];
    }

    // An infinity may have met the zeros of a band, or those that fill up a tile.
    if (!__any_sync(~0U, has_nan)) return;
    __syncwarp();
    HF_NO_UNROLL
    for (int channel = share.channel + warp; channel < share.channel + share.planes;
         channel += kMostWarps) {
      const TapBlock block = block_of(channel);
      HF_NO_UNROLL
      for (int tap = lane(); tap < Taps::kTapRows * Taps::kTapColumns; tap += 32) {
        const int i = tap / Taps::kTapColumns;
        const int j = tap % Taps::kTapColumns;
        if (!block.has(i, j) || !is_nan(block.at(i, j))) continue;
        block.at(i, j) = sum_of_terms<Format>(stencil, plan, buffers, share, channel,
                                              first_tap.rows + i, first_tap.columns + j);
      }
    }
  }
};

}  // namespace halofuse::conv::mma
