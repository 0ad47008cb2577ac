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

#include <cstddef>
#include <optional>

#include "backends/cuda/divisor.h"
#include "backends/explain.h"
#include "ops/conv/stencil.h"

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

// What a thread moves at a time: a piece of one row.
enum class Piece {
  pixels,  // 2 columns of 8 interleaved channels, as 16 bytes a column
  quads,   // 4 columns of 8 planar channels, as 8 bytes a channel
  pairs,   // 2 columns of 8 planar channels, as 4 bytes a channel
  loose,   // 4 columns of 1 channel, with any strides and alignment
};

HF_FUNCTION constexpr int columns_in(Piece piece) {
  return piece == Piece::quads || piece == Piece::loose ? 4 : 2;
}

// The way between planes and their tensor. A thread takes a strand: a piece, and those at every
// `step`th row below it. Neighbouring strands are neighbours in the tensor.
struct Route {
  Piece piece;
  bool interleaved;
  Divisor quick;  // the pieces across the channels if interleaved, or else along a row
  Divisor slow;   // the pieces along a row if interleaved, or else `step`
  int step;
  int strands;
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
  Route window_route;
  Route sliding_route;
  Route output_route;
  int zeros;
  int biases;
  int cells;

  int64_t blocks_in_a_part() const {
    return int64_t{groups.value} * tap_blocks_across.value * tap_blocks_down.value;
  }
  int64_t blocks() const { return blocks_in_a_part() * parts; }
  std::size_t shared_bytes() const { return sizeof(uint16_t) * cells; }
};

// A window starts this many columns early, at a multiple of four, so that planar rows can move as
// quads. The kernel is treated as that much wider.
HF_FUNCTION int slack_of(const Stencil& stencil) { return -stencil.left & 3; }

// Padding is not held. These give how much is left out of a window that starts at `first`: all its
// rows above the image, and whole segments to the left of it.
HF_FUNCTION int skipped_rows(int first) { return max(-first, 0); }
HF_FUNCTION int skipped_columns(int first) { return max(-first, 0) / kSegment * kSegment; }

// What a kernel asks of its plan.
struct Demand {
  int tile_side;  // at most
  int phases;     // with which it reads a window; see `Reader`
  int most_planes;
  int warps_per_core;             // by its registers
  std::optional<Size> tap_block;  // in a correlation
  bool has_bands;                 // or else it reads the sliding plane as it does a window
};

// Whether these kernels, of which `kernel` is any one, can run and are worth it. A small image
// leaves their matrices mostly padding, and the tiled kernels faster below `least_taps`.
bool is_served(const Stencil& stencil, const Candidate& candidate, const void* kernel,
               int least_taps);

// Nothing, if no tile fits a block.
std::optional<Plan> make_plan(const Stencil& stencil, const Buffers& buffers, const Demand& demand,
                              const Context& context);

// The side of a tile that suits the image.
inline int tile_side_for(Size size) { return min(size.rows, size.columns) > 16 ? 32 : 16; }

}  // namespace halofuse::conv::mma
