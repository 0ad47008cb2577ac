// How the tuned CUDA kernels cut a stencil into tiles, and lay a tile out in shared memory.
//
// A block holds one tile of several channels, as planes of float32 whatever the tensors' dtype and
// layout. A thread works on patches of the tile: a few rows by a run of eight columns.
#pragma once

#include <cstddef>
#include <optional>

#include "backends/cuda/divisor.h"
#include "ops/conv/stencil.h"

namespace halofuse::conv {

constexpr int kRun = 8;
constexpr int kBatch = 8;  // rows that a thread moves between memories at a time
constexpr int kBandSkew = 4;
constexpr int kMostThreads = 256;

// One field of a tile, in shared memory. Threads take patches one below another, so each band of
// them starts 16 bytes later than its rows alone would have it: the 16-byte loads of eight threads
// then meet no bank twice.
struct Region {
  int columns;
  int rows;  // whole batches
  int pitch;
  int plane_stride;
  int floats;

  HF_FUNCTION int row_offset(int row, int patch_rows) const {
    return row * pitch + int(uint32_t(row) / patch_rows) * kBandSkew;
  }
};

// One field of a tile, in its tensor. Offsets within a tile fit 32 bits.
struct Route {
  bool interleaved;
  bool in_quads;
  Divisor quick;  // the planes if interleaved, or else the columns
  Divisor slow;
  int segment_rows;  // whole batches
  int segments;      // in all the columns of all the planes
  int channel;
  int row;
  int column;
};

struct Tiling {
  Size size;
  Divisor planes;
  Divisor groups;  // of channels
  Divisor down;    // tiles in an image
  Divisor across;
  int tiles;  // in a group
  int part_tiles;
  int parts;

  Divisor patches_down;
  int patches;  // in a plane
  Region window;
  Region centre;
  Route window_routes[2];
  Route centre_routes[2];
  Route output_route;

  // The threads that share the patches of one plane, for one block of taps. A filter has one such
  // block, and a thread for each patch.
  Divisor slices;
  Size tap_blocks;
  int threads;
  std::size_t shared_bytes;

  // Taps are kept as (plane, row, column, value).
  Divisor kernel_rows;
  Divisor kernel_columns;
  int tap_pitch;

  int64_t blocks() const { return int64_t{groups.value} * parts; }
};

// What a kernel asks of its tiling.
struct TileDemand {
  int patch_rows;
  int windows;
  int centres;
  int tap_values;
  int instructions;               // for one term
  std::optional<Size> tap_block;  // the taps of a thread, in a correlation
  int sums = 0;                   // of a thread, in a correlation
};

template <class Formula>
TileDemand demand_of(int patch_rows) {
  const int instructions = Formula::kLinear ? 1 : 4;
  return {patch_rows,          Formula::kWindows, Formula::kCentres,
          Formula::kTapValues, instructions,      std::nullopt};
}

// The cheapest tiling by a count of instructions, if any fits a block.
std::optional<Tiling> plan_tiling(const Stencil& stencil, const Buffers& buffers,
                                  const TileDemand& demand, int multiprocessors);

}  // namespace halofuse::conv
