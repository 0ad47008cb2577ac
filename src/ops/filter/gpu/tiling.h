// What the host and the tile kernel agree on.
//
// Each row is padded, and the rows at one height of all planes are laid end to end. Strips cut that
// long row anywhere, so a tile is full whether it holds part of one plane or many small ones:
//
//     | halo  plane 0  halo | halo  plane 1  halo | halo  plane 2  halo | ...
//     |<------ pitch ------>|
//     |<------------ strip 0 ---------->|
//     |<-------- owned -------->|<------------ strip 1 ---------->|
//
// Interleaved channels share cache lines. A pixel of the long row then holds a group of them, and
// each group has a long row of its own.
#pragma once

#include "ops/filter/taps.h"
#include "portable/divisor.h"

namespace halofuse {
namespace filter {

// Of one axis. Wider windows go to lines.h, which is then quicker.
HF_CONSTEXPR int kMostTileTaps = 128;
// A wide window is a loop over chunks of this many taps, and then an unrolled rest.
HF_CONSTEXPR int kChunkTaps = 32;

template <class Real>
struct Tiling {
  Problem problem;
  TapSource sources[2];  // down, and along
  Divisor channel_groups;
  Divisor bands;
  Divisor pitch;         // in pixels
  Divisor image_planes;  // how many channels of an image have planes of their own in a long row
  Divisor slices;
  int32_t planes;
  int32_t owned;
  int32_t input_bytes;  // of an element
  int32_t output_bytes;
  Real taps[2][kMostTileTaps];
};

// A tile has a column for each thread. Its rows are spaced so that threads on neighbouring rows use
// different banks, whether their runs move a cell at a time or, being planar, four.
HF_FUNCTION constexpr int row_cells(int threads, int channels, int run) {
  return threads + (channels == 1 && run % 4 == 0 ? 4 : 1);
}

// The last runs of a row read on beyond its end, for outputs that nobody stores.
HF_FUNCTION constexpr int tile_cells(int rows, int threads, int channels, int run) {
  return rows * row_cells(threads, channels, run) + channels * run;
}

// Of the kernel's shared memory: its rows, its taps and its cells.
HF_FUNCTION constexpr int tile_bytes(int rows, int cells, int real_bytes) {
  return 4 * (rows + kMostTileTaps) + real_bytes * (2 * kMostTileTaps + cells);
}

}  // namespace filter
}  // namespace halofuse
