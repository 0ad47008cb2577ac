// How the tensor-core kernels cut a stencil into tiles, and lay a tile out in shared memory.
//
// A block keeps one group of channels, and visits tile after tile. Whatever the tensors' layout, it
// holds each channel as two planes of 16-bit numbers, and a warp works on one channel at a time:
//
//                 the window            the sliding plane
//   filter        of the input          the kernel
//   correlation   of the input          a tile of the upstream gradient
//
// Shared memory has the windows, then zeros, then the sliding planes, then the biases. Offsets in
// it count 16-bit cells.
#pragma once

#include "ops/conv/stencil.h"
#include "portable/divisor.h"

namespace halofuse::conv::mma {

constexpr int kMostWarps = 8;
constexpr int kSegment = 8;     // cells in 16 bytes, and the side of a fragment of a matrix
constexpr int kOctet = 8;       // channels in 16 bytes
constexpr int kBankCycle = 64;  // cells, after which the banks repeat

// The same field of each channel.
struct Planes {
  Size size;
  int start;
  int pitch;
  int skew;  // after every 2^skew_shift rows
  int skew_shift;
  int stride;
  int octet_skew;  // after every eighth plane

  HF_FUNCTION int plane(int index) const {
    return start + index * stride + (index >> 3) * octet_skew;
  }
  HF_FUNCTION int row(int index) const { return index * pitch + (index >> skew_shift) * skew; }
};

// What a thread copies at a time, from one row.
enum class Access {
  pixels,   // 2 columns of 8 interleaved channels, as 16 bytes a column
  quads,    // 4 columns of 8 planar channels, as 8 bytes a channel
  pairs,    // 2 columns of 8 planar channels, as 4 bytes a channel
  scalars,  // 4 columns of 1 channel, with any strides and alignment
};

HF_FUNCTION constexpr int columns_in(Access access) {
  return access == Access::quads || access == Access::scalars ? 4 : 2;
}

// How threads share the copy between planes and their tensor. A thread's slice is an access, and
// those at every `step`th row below it. Neighbouring slices are neighbours in the tensor.
struct ThreadMap {
  Access access;
  bool interleaved;
  Divisor quick;  // the accesses across the channels if interleaved, or else along a row
  Divisor slow;   // the accesses along a row if interleaved, or else `step`
  int step;
  int slices;
  int channel_bytes;
  int row_bytes;
  int column_bytes;
};

struct Plan {
  Size tile;
  int planes;
  int threads;
  Divisor groups;  // of channels
  Divisor across;  // tiles in an image
  Divisor down;
  Divisor tap_blocks_across;  // A correlation's block sums only some taps of a large kernel.
  Divisor tap_blocks_down;
  int tiles;
  int parts;  // Each takes every `parts`th tile, so that L2 still holds a neighbour's margin.

  Planes windows;
  Planes sliding;
  Planes outputs;  // A filter's take the place of its windows.
  ThreadMap window_map;
  ThreadMap sliding_map;
  ThreadMap output_map;
  int zeros;
  int biases;
  int cells;
};

struct Parameters {
  Stencil stencil;
  Plan plan;
};

// A window starts this many columns early, at a multiple of four, so that planar rows can move as
// quads. The kernel is treated as that much wider.
HF_FUNCTION int slack_of(const Stencil& stencil) { return -stencil.left & 3; }

// Padding is not held. These give how much is left out of a window that starts at `first`: all its
// rows above the image, and whole segments to the left of it.
HF_FUNCTION int skipped_rows(int first) { return max(-first, 0); }
HF_FUNCTION int skipped_columns(int first) { return max(-first, 0) / kSegment * kSegment; }

// By the kernels' registers.
HF_FUNCTION constexpr int filter_blocks_per_core(int tile_side) { return tile_side == 32 ? 3 : 4; }
constexpr int kCorrelationBlocksPerCore = 2;

constexpr int kWarpPlanes = 2;    // whose sums a warp of a correlation keeps
constexpr int kDiagonalRows = 7;  // of taps; see `Diagonals`

}  // namespace halofuse::conv::mma
