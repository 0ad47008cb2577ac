// How the tiled kernels cut a stencil into tiles, and lay a tile out in shared memory.
//
// A block holds one tile of several channels, as planes of float32 whatever the tensors' dtype and
// layout. A thread works on patches of the tile: a few rows by a run of eight columns.
#pragma once

#include "ops/conv/stencil.h"
#include "portable/divisor.h"

namespace halofuse::conv::tiled {

constexpr int kRun = 8;
constexpr int kBatch = 8;  // rows that a thread moves between memories at a time
constexpr int kBandSkew = 4;
constexpr int kBlockThreads = 256;  // at most

constexpr int kFilterPatchRows = 2;
HF_FUNCTION constexpr int correlation_patch_rows(bool is_linear) { return is_linear ? 4 : 2; }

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

// How threads share the copy of one field of a tile. Offsets within a tile fit 32 bits.
struct ThreadMap {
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

struct Plan {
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
  ThreadMap window_maps[2];
  ThreadMap centre_maps[2];
  ThreadMap output_map;

  // The threads that share the patches of one plane, for one block of taps. A filter has one such
  // block, and a thread for each patch.
  Divisor slices;
  Size tap_blocks;
  int threads;
  int shared_bytes;

  // Taps are kept as (plane, row, column, value).
  Divisor kernel_rows;
  Divisor kernel_columns;
  int tap_pitch;
};

struct Parameters {
  Stencil stencil;
  Plan plan;
};

}  // namespace halofuse::conv::tiled
