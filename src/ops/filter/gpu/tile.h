// The general GPU kernel: a group loads a tile with its halo, filters it down and then along in
// shared memory, and stores it. The host chooses the tile's sides to suit the two radii.
#pragma once

#include "ops/filter/gpu/slide.h"

namespace halofuse {
namespace filter {

// A thread computes this many neighbouring outputs, so that each cell it reads feeds them all.
HF_CONSTEXPR int kRunLength = 8;
// Of both axes together. Wider windows go to lines.h.
HF_CONSTEXPR int kTileTaps = kGroupSize;

template <class Real>
struct Tiling {
  Problem problem;
  TapSource sources[2];
  int32_t rows;  // of outputs in a tile; both are whole numbers of runs
  int32_t columns;
  int32_t pitch;  // odd, so that threads on neighbouring rows use different banks
  int32_t bands;
  int32_t strips;
  int32_t channels_first;  // whether neighbouring groups take the channels of one tile
  Real taps[kTileTaps];
};

template <class Real>
struct TileKernel {
  using Parameters = Tiling<Real>;
  enum : int32_t { kCells = kSharedBytes / sizeof(Real) - kTileTaps };
  struct Shared {
    Real taps[kTileTaps];
    Real cells[kCells];
  };

  // A row or a column of cells, indexed by the image's coordinate.
  struct Line {
    HF_SHARED const Real* cells;
    int origin;
    int stride;

    HF_FUNCTION Real operator()(int index) const { return cells[(index - origin) * stride]; }
  };

  static HF_FUNCTION Tile tile_of(HF_CONSTANT Parameters& tiling, uint32_t group) {
    const uint32_t channels = uint32_t(tiling.problem.channels);
    const uint32_t inner = tiling.channels_first != 0 ? channels : 1;
    const uint32_t tiles = uint32_t(tiling.bands * tiling.strips);
    const int tile = int(group / inner % tiles);
    const uint32_t plane = group / inner / tiles * inner + group % inner;
    return {{plane / channels, plane % channels},
            tile / tiling.strips * tiling.rows,
            tile % tiling.strips * tiling.columns};
  }

  static HF_FUNCTION void load_taps(HF_CONSTANT Parameters& tiling,
                                    HF_THREAD const Buffers& buffers, HF_SHARED Real* taps,
                                    int thread_id) {
    const int down = size_of_window(tiling.problem.down);
    if (thread_id >= down + size_of_window(tiling.problem.along)) return;
    const bool is_down = thread_id < down;
    HF_CONSTANT TapSource& source = tiling.sources[is_down ? 0 : 1];
    taps[thread_id] =
        source.type == kAbsent
            ? tiling.taps[thread_id]
            : load_tap<Real>(is_down ? tiling.problem.down : tiling.problem.along, source,
                             is_down ? buffers.at[kDownTaps] : buffers.at[kAlongTaps],
                             is_down ? thread_id : thread_id - down);
  }

  static HF_FUNCTION void load_tile(HF_CONSTANT Parameters& tiling,
                                    HF_THREAD const Buffers& buffers, Tile tile,
                                    HF_SHARED Real* cells, int thread_id) {
    HF_CONSTANT Problem& problem = tiling.problem;
    const int height = tiling.rows + 2 * problem.down.radius;
    const int width = tiling.columns + 2 * problem.along.radius;
    for (int run = thread_id; run < ceil_div(height, kRunLength) * width; run += kGroupSize) {
      const int top = run / width * kRunLength;
      const int left = run % width;
      const int column = input_of(problem.along, tile.column + left);
      int rows[kRunLength];
      bool exists[kRunLength];
      HF_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        const int row = input_of(problem.down, tile.row + top + i);
        exists[i] = row >= 0 && column >= 0;
        rows[i] = max(row, 0);
      }
      Real values[kRunLength];
      gather(buffers.at[kInput], problem.input.type,
             offset_of(problem.input, tile.plane, 0, 0, max(column, 0)), problem.input.row, rows,
             values);
      HF_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        if (top + i < height) cells[(top + i) * tiling.pitch + left] = exists[i] ? values[i] : 0;
      }
    }
  }

  // Filters `lines` lines into `length` outputs each, the first of which is output `first`.
  static HF_FUNCTION void filter_lines(HF_CONSTANT Axis& axis, HF_SHARED const Real* taps,
                                       HF_SHARED const Real* from, HF_SHARED Real* to, int lines,
                                       int line_stride, int first, int length, int stride,
                                       int thread_id) {
    for (int run = thread_id; run < lines * (length / kRunLength); run += kGroupSize) {
      const int start = run / lines * kRunLength;
      const int cell = run % lines * line_stride + start * stride;
      Real sums[kRunLength];
      slide(from + cell, stride, taps, size_of_window(axis), sums);
      HF_UNROLL
      for (int i = 0; i < kRunLength; ++i) to[cell + i * stride] = sums[i];
      const Line line = {from + cell, first + start - axis.before, stride};
      for (int side = 0; side < 2; ++side) {
        const Span span = folded_span(axis, side, first + start, kRunLength);
        for (int output = span.first; output < span.end; ++output) {
          to[cell + (output - first - start) * stride] +=
              folded<Real, Real>(axis, side, output, taps, line);
        }
      }
    }
  }

  static HF_FUNCTION void store_tile(HF_CONSTANT Parameters& tiling,
                                     HF_THREAD const Buffers& buffers, Tile tile,
                                     HF_SHARED const Real* cells, int thread_id) {
    HF_CONSTANT Problem& problem = tiling.problem;
    const int width = min(tiling.columns, problem.along.outputs - tile.column);
    const int height = min(tiling.rows, problem.down.outputs - tile.row);
    for (int run = thread_id; run < ceil_div(height, kRunLength) * width; run += kGroupSize) {
      const int top = run / width * kRunLength;
      const int left = run % width;
      Real values[kRunLength];
      HF_UNROLL
      for (int i = 0; i < kRunLength; ++i) values[i] = cells[(top + i) * tiling.pitch + left];
      scatter(buffers.at[kOutput], problem.output.type,
              offset_of(problem.output, tile.plane, 0, tile.row + top, tile.column + left),
              problem.output.row, height - top, values);
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& tiling, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    HF_CONSTANT Problem& problem = tiling.problem;
    const Tile tile = tile_of(tiling, place.group);
    HF_SHARED Real* between = shared.cells;
    HF_SHARED Real* cells = between + tiling.rows * tiling.pitch;
    load_taps(tiling, buffers, shared.taps, place.thread_id);
    load_tile(tiling, buffers, tile, cells, place.thread_id);
    group_barrier();
    filter_lines(problem.down, shared.taps, cells, between,
                 tiling.columns + 2 * problem.along.radius, 1, tile.row, tiling.rows, tiling.pitch,
                 place.thread_id);
    group_barrier();
    filter_lines(problem.along, shared.taps + size_of_window(problem.down), between, cells,
                 tiling.rows, tiling.pitch, tile.column, tiling.columns, 1, place.thread_id);
    group_barrier();
    store_tile(tiling, buffers, tile, cells, place.thread_id);
  }
};

}  // namespace filter
}  // namespace halofuse
