// The GPU kernel for the widest windows, which filters one axis. Its time is linear in the taps.
//
// A group takes 32 neighbouring columns, and works through the window a chunk of taps at a time:
// it loads the rows that the chunk reaches, and each thread adds to a run of outputs in registers.
// Loads go along the input's rows and stores along the output's columns. So two launches with a
// transposed image between them filter both axes, and every access is coalesced.
#pragma once

#include "ops/filter/taps.h"

namespace halofuse {
namespace filter {

// Where a group's outputs start.
struct Tile {
  Plane plane;
  int slice;
  int row;
  int column;
};

// sums[i] = the sum over k of taps[k] * cells[(i + k) * stride]. The window slides through
// registers: each tap costs one new cell, and feeds the whole run.
template <class Real, int N>
HF_FUNCTION void slide(HF_SHARED const Real* cells, int stride, HF_SHARED const Real* taps,
                       int size, HF_THREAD Real (&sums)[N]) {
  Real window[N];
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    sums[i] = 0;
    // NOLINTNEXTLINE(*-widening-of-*)
    window[i] = i < N - 1 ? cells[i * stride] : 0;
  }
  cells += (N - 1) * stride;
  for (int first = 0; first < size; first += N) {
    HF_UNROLL
    for (int k = 0; k < N; ++k, cells += stride) {
      if (first + k >= size) break;
      window[(k + N - 1) % N] = *cells;
      const Real tap = taps[first + k];
      HF_UNROLL
      for (int i = 0; i < N; ++i) sums[i] += tap * window[(k + i) % N];
    }
  }
}

// `problem.down` is the axis, whose taps are in kDownTaps; the columns are left as they are.
struct LinePass {
  Problem problem;
  TapSource taps;
  int32_t bands;
  int32_t strips;
};

template <class Real>
struct LineKernel {
  using Parameters = LinePass;
  enum : int32_t {
    kColumns = 32,
    kPitch = kColumns + 1,
    kRuns = kGroupSize / kColumns,
    kRun = 64 / sizeof(Real),
    kRows = kRuns * kRun,
    kChunk = 6 * kRun,
    kLoads = (kRows + kChunk) / kRuns / 2,  // that a thread has in flight
  };
  struct Shared {
    Real taps[kChunk];
    Real cells[(kRows + kChunk) * kPitch];
  };

  // The adjoint of reflection adds the mirror image about each edge, filtered with the taps turned
  // round. Row p of a copy is row `offset + sign * p` of the input.
  struct Copy {
    int offset;
    int sign;
  };

  // The adjoint of replication gives an edge row what the padding beyond it would have had: each
  // input, times the sum of the taps that reach it from there. Either factor can be a running sum.
  struct EdgeSum {
    Real running;
    Real total;
  };

  // Loads the rows that `count` taps from `first` on reach, and those taps.
  static HF_FUNCTION void load_chunk(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                     Tile tile, Copy copy, int first, int count,
                                     HF_SHARED Shared& shared, int thread_id) {
    HF_CONSTANT Axis& axis = pass.problem.down;
    if (thread_id < count) {
      const int k = copy.sign > 0 ? first + thread_id : 2 * axis.radius - first - thread_id;
      shared.taps[thread_id] = load_tap<Real>(axis, pass.taps, buffers.at[kDownTaps], k);
    }
    const int column = min(tile.column + thread_id % kColumns, pass.problem.along.inputs - 1);
    const int64_t origin = offset_of(pass.problem.input, tile.plane, tile.slice, 0, column);
    for (int top = thread_id / kColumns; top < kRows + count - 1; top += kRuns * kLoads) {
      int rows[kLoads];
      bool exists[kLoads];
      HF_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const int padded = tile.row - axis.before + first + top + i * kRuns;
        const int row = source_of(copy.offset + copy.sign * padded, axis.inputs, axis.reads);
        exists[i] = row >= 0;
        rows[i] = max(row, 0);
      }
      Real values[kLoads];
      gather(buffers.at[kInput], pass.problem.input.type, origin, pass.problem.input.row, rows,
             values);
      HF_UNROLL
      for (int i = 0; i < kLoads; ++i)
        shared.cells[(top + i * kRuns) * kPitch + thread_id % kColumns] = exists[i] ? values[i] : 0;
    }
  }

  // `cells` are those under the taps of the edge row on this side (0 or 1).
  static HF_FUNCTION void add_beyond_edge(int side, HF_SHARED const Real* cells,
                                          HF_SHARED const Real* taps, int count,
                                          HF_THREAD EdgeSum& sum) {
    for (int k = 0; k < count; ++k) {
      sum.total += sum.running * (side == 0 ? taps[k] : cells[k * kPitch]);
      sum.running += side == 0 ? cells[k * kPitch] : taps[k];
    }
  }

  static HF_FUNCTION void add_copy(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                   Tile tile, Copy copy, HF_SHARED Shared& shared, int thread_id,
                                   HF_THREAD Real (&sums)[kRun]) {
    HF_CONSTANT Axis& axis = pass.problem.down;
    int first = 0;
    int end = size_of_window(axis);
    if (!repeats_pixels(axis.reads)) {  // Leave out the taps that see only zeros.
      const int lowest = copy.sign > 0 ? 0 : copy.offset - (axis.inputs - 1);
      first = max(first, lowest + axis.before - (tile.row + kRows - 1));
      end = min(end, lowest + axis.inputs + axis.before - tile.row);
    }
    const int top = tile.row + thread_id / kColumns * kRun;
    HF_SHARED const Real* cells =
        shared.cells + (thread_id / kColumns * kRun * kPitch + thread_id % kColumns);
    // The edge that a copy was mirrored about is its own image, and gets nothing more.
    const int left_out = copy.sign > 0 ? -1 : copy.offset / 2 - top;
    const int last = axis.outputs - 1 - top;
    EdgeSum above = {0, 0};
    EdgeSum below = {0, 0};
    for (; first < end; first += kChunk) {
      const int count = min(end - first, int(kChunk));
      load_chunk(pass, buffers, tile, copy, first, count, shared, thread_id);
      group_barrier();
      Real terms[kRun];
      if (last >= 0) slide(cells, kPitch, shared.taps, count, terms);
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) sums[i] += last < 0 || i == left_out ? 0 : terms[i];
      if (axis.folds == kReplicate) {
        if (top == 0) add_beyond_edge(0, cells, shared.taps, count, above);
        if (within(last, kRun))
          add_beyond_edge(1, cells + last * kPitch, shared.taps, count, below);
      }
      group_barrier();
    }
    sums[0] += above.total;
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) sums[i] += i == last ? below.total : 0;
  }

  static HF_FUNCTION void store_tile(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                                     Tile tile, HF_SHARED Real* cells, int thread_id,
                                     HF_THREAD Real (&values)[kRun]) {
    HF_UNROLL
    for (int i = 0; i < kRun; ++i)
      cells[(thread_id / kColumns * kRun + i) * kPitch + thread_id % kColumns] = values[i];
    group_barrier();
    const int row = thread_id % kRows;
    const int left = thread_id / kRows * kRun;
    if (tile.row + row >= problem.down.outputs) return;
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = cells[row * kPitch + left + i];
    scatter(buffers.at[kOutput], problem.output.type,
            offset_of(problem.output, tile.plane, tile.slice, tile.row + row, tile.column + left),
            problem.output.column, problem.along.outputs - tile.column - left, values);
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    HF_CONSTANT Axis& axis = pass.problem.down;
    // Channels vary fastest, in case they share cache lines.
    const uint32_t channels = uint32_t(pass.problem.channels);
    const uint32_t patch = place.group / channels;
    const uint32_t band = patch / uint32_t(pass.strips);
    const uint32_t slice = band / uint32_t(pass.bands);
    const uint32_t slices = uint32_t(pass.problem.slices);
    const Tile tile = {{slice / slices, place.group % channels},
                       int(slice % slices),
                       int(band % uint32_t(pass.bands)) * kRows,
                       int(patch % uint32_t(pass.strips)) * kColumns};
    Real sums[kRun] = {};
    HF_NO_UNROLL
    for (int index = 0; index < (axis.folds == kReflect ? 3 : 1); ++index) {
      const Copy copy = {index == 2 ? 2 * (axis.inputs - 1) : 0, index == 0 ? 1 : -1};
      add_copy(pass, buffers, tile, copy, shared, place.thread_id, sums);
    }
    store_tile(pass.problem, buffers, tile, shared.cells, place.thread_id, sums);
  }
};

// Copies taps from the parameters, which hold only so many, into kDownTaps. A copy from the host
// would wait for the device, or break the capture of a graph.
template <class Real>
struct StoreTaps {
  struct Parameters {
    int32_t first;
    int32_t count;
    Real taps[2816 / sizeof(Real)];
  };
  using Shared = NothingShared;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& piece, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    for (int k = place.thread_id; k < piece.count; k += kGroupSize)
      buffer_of<Real>(buffers, kDownTaps)[piece.first + k] = piece.taps[k];
  }
};

}  // namespace filter
}  // namespace halofuse
