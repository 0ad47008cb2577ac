// The GPU kernel for windows of up to 127 taps, which filters both axes of a tile (see tiling.h).
// For small windows it is bound by memory, so it is built to keep many loads in flight.
//
//   down    Each thread loads a whole column at once, filters it in registers, and leaves it in
//           shared memory.
//   along   Each thread takes a run of one row and channel, filters it in the same way, and puts
//           it back in place.
//   store   Each thread stores its column. Neighbouring threads thus write where they read, which
//           is coalesced in any layout.
#pragma once

#include "ops/filter/gpu/column.h"
#include "ops/filter/gpu/tiling.h"

namespace halofuse {
namespace filter {

// `Channels` threads share a pixel, and `Run` pixels make a run. `DownTaps` and `AlongTaps` are the
// unrolled ends of the two windows.
template <class Real, int Rows, int Threads, int Channels, int Run, int DownTaps, int AlongTaps,
          class Known>
struct TileKernel {
  using Parameters = Tiling<Real>;
  enum : int32_t { kDown, kAlong };
  enum : int32_t {
    kPitch = row_cells(Threads, Channels, Run),
    kCells = tile_cells(Rows, Threads, Channels, Run),
  };

  struct Shared {
    alignas(16) int32_t input_rows[Rows + kMostTileTaps];  // only at the image's top and bottom
    Real taps[2][kMostTileTaps];  // only if they are stored, or padding is folded
    alignas(16) Real cells[kCells];
  };

  // A thread's column: output `column` of `plane`, and the input under that output's first tap.
  struct Position {
    Plane plane;
    int slice;
    int column;
    int first_row;
    bool exists;
  };

  struct InputColumn {
    HF_DEVICE const uint8_t* top;
    int row_bytes;

    HF_FUNCTION Real operator()(int row) const {
      return element_at<Real>(rows_below(top, row, row_bytes), Known::input());
    }
  };

  // The tile's columns of one plane, by their place in the image.
  struct TileColumns {
    HF_SHARED const Real* cells;
    int origin;

    HF_FUNCTION Column<Real, Rows> operator()(int column) const {
      Column<Real, Rows> values = Real(0);
      HF_UNROLL
      for (int row = 0; row < Rows; ++row)
        values.at[row] = cells[(column - origin) * Channels + row * kPitch];
      return values;
    }
  };

  // Tiles that share cache lines or halos follow each other: channel groups, and then bands.
  static HF_FUNCTION Position position_of(HF_CONSTANT Parameters& tiling, Place place) {
    int strip = int(place.group);
    const int channel_group = split_by(tiling.channel_groups, strip);
    const int band = split_by(tiling.bands, strip);
    int plane = strip * tiling.owned + place.thread_id / Channels;
    const int column = split_by(tiling.pitch, plane);
    int image = plane;
    const int slice = Known::sliced() ? split_by(tiling.slices, image) : 0;
    const int channel = split_by(tiling.image_planes, image) + channel_group * Channels +
                        place.thread_id % Channels;
    return {{image, channel},
            slice,
            column,
            band * Rows,
            plane < tiling.planes && channel < tiling.problem.channels};
  }

  // Whether a band neither reads padding nor has any folded onto it.
  static HF_FUNCTION bool is_inner_band(HF_CONSTANT Axis& down, int first_row) {
    const int top = first_row - down.before;
    return top > 0 && top + Rows + 2 * down.radius < down.inputs;
  }

  static HF_FUNCTION void share_rows(HF_CONSTANT Axis& down, HF_SHARED Shared& shared,
                                     int first_row, int thread_id) {
    HF_NO_UNROLL
    for (int i = thread_id; i < Rows + 2 * down.radius; i += Threads)
      shared.input_rows[i] = max(input_of(down, first_row + i), 0);
  }

  static HF_FUNCTION void share_taps(HF_CONSTANT Parameters& tiling,
                                     HF_THREAD const Buffers& buffers, HF_SHARED Shared& shared,
                                     int thread_id) {
    HF_CONSTANT Problem& problem = tiling.problem;
    HF_NO_UNROLL
    for (int which = kDown; which <= kAlong; ++which) {
      HF_CONSTANT Axis& axis = which == kDown ? problem.down : problem.along;
      HF_CONSTANT TapSource& source = tiling.sources[which];
      HF_NO_UNROLL
      for (int k = thread_id; k < size_of_window(axis); k += Threads) {
        shared.taps[which][k] = Known::stored_taps() && source.type != kAbsent
                                    ? load_tap<Real>(axis, source, buffers.at[kDownTaps + which], k)
                                    : tiling.taps[which][k];
      }
    }
  }

  // sums[i] += the sum over k < Taps of tap `first + k` * values[i + k]. The host's taps are read
  // from the parameters, where they take no registers.
  template <int Taps, int N>
  static HF_FUNCTION void add_taps(HF_CONSTANT Parameters& tiling, HF_SHARED const Shared& shared,
                                   int which, int first,
                                   HF_THREAD const Real (&values)[N + Taps - 1],
                                   HF_THREAD Real (&sums)[N]) {
    Real taps[Taps];
    HF_UNROLL
    for (int k = 0; k < Taps; ++k) {
      taps[k] =
          Known::stored_taps() ? shared.taps[which][first + k] : tiling.taps[which][first + k];
    }
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      HF_UNROLL
      for (int k = 0; k < Taps; ++k) sums[i] += taps[k] * values[i + k];
    }
  }

  // Inputs from that under tap `first` of the band's first row on. No load is predicated: a row of
  // zeros reads row 0, and is cleared.
  template <int N>
  static HF_FUNCTION void load_column(HF_CONSTANT Axis& down, HF_SHARED const Shared& shared,
                                      InputColumn input, int first_row, int first,
                                      HF_THREAD Real (&values)[N]) {
    const int top = first_row - down.before + first;
    if (is_inner_band(down, first_row)) {
      input.top += int64_t(top) * input.row_bytes;
      HF_UNROLL
      for (int i = 0; i < N; ++i) values[i] = input(i);
      return;
    }
    HF_UNROLL
    for (int i = 0; i < N; ++i) values[i] = input(shared.input_rows[first + i]);
    if (repeats_pixels(down.reads)) return;
    HF_UNROLL
    for (int i = 0; i < N; ++i) values[i] = within(top + i, down.inputs) ? values[i] : 0;
  }

  template <int Taps>
  static HF_FUNCTION void add_down(HF_CONSTANT Parameters& tiling, HF_SHARED const Shared& shared,
                                   InputColumn input, int first_row, int first,
                                   HF_THREAD Real (&sums)[Rows]) {
    Real values[Rows + Taps - 1];
    load_column(tiling.problem.down, shared, input, first_row, first, values);
    add_taps<Taps>(tiling, shared, kDown, first, values, sums);
  }

  template <int Taps>
  static HF_FUNCTION void add_along(HF_CONSTANT Parameters& tiling, HF_SHARED const Shared& shared,
                                    int cell, int first, HF_THREAD Real (&sums)[Run]) {
    Real values[Run + Taps - 1];
    HF_UNROLL
    for (int i = 0; i < Run + Taps - 1; ++i)
      values[i] = shared.cells[cell + (first + i) * Channels];
    add_taps<Taps>(tiling, shared, kAlong, first, values, sums);
  }

  // The first of an axis's unrolled taps.
  static HF_FUNCTION int chunked_taps(HF_CONSTANT Axis& axis, int unrolled) {
    return Known::chunked() ? (size_of_window(axis) - unrolled) / kChunkTaps * kChunkTaps : 0;
  }

  static HF_FUNCTION void filter_down(HF_CONSTANT Parameters& tiling,
                                      HF_THREAD const Buffers& buffers, HF_SHARED Shared& shared,
                                      Position at, int thread_id) {
    HF_CONSTANT Problem& problem = tiling.problem;
    HF_SHARED Real* cells = shared.cells + thread_id;
    const int column = input_of(problem.along, at.column);
    if (!at.exists || column < 0) {
      HF_UNROLL
      for (int row = 0; row < Rows; ++row) cells[row * kPitch] = 0;
      return;
    }
    const InputColumn input = {
        buffers.at[kInput] +
            offset_of(problem.input, at.plane, at.slice, 0, column) * tiling.input_bytes,
        int(problem.input.row) * tiling.input_bytes};
    Real sums[Rows] = {};
    const int rest = chunked_taps(problem.down, DownTaps);
    HF_NO_UNROLL
    for (int first = 0; first < rest; first += kChunkTaps)
      add_down<kChunkTaps>(tiling, shared, input, at.first_row, first, sums);
    add_down<DownTaps>(tiling, shared, input, at.first_row, rest, sums);
    HF_UNROLL
    for (int row = 0; row < Rows; ++row) cells[row * kPitch] = sums[row];

    if (!Known::folds() || is_inner_band(problem.down, at.first_row)) return;
    HF_NO_UNROLL
    for (int side = 0; side < 2; ++side) {
      const Span span = folded_span(problem.down, side, at.first_row, Rows);
      HF_NO_UNROLL
      for (int row = span.first; row < span.end; ++row) {
        cells[(row - at.first_row) * kPitch] +=
            folded<Real, Real>(problem.down, side, row, shared.taps[kDown], input);
      }
    }
  }

  static HF_FUNCTION bool folds_onto(HF_CONSTANT Axis& along, int side, int column) {
    const Span span = folded_span(along, side, column, 1);
    return span.first < span.end;
  }

  // What the padding at the ends of a row adds to a thread's column must be found before the rows
  // are overwritten, and kept until they are stored. Returns how many ends add any. That index is
  // not a constant, so the few threads with folds keep them in local memory, and the others pay no
  // registers for them.
  static HF_FUNCTION int fold_along(HF_CONSTANT Problem& problem, HF_SHARED const Shared& shared,
                                    Position at, int thread_id, HF_THREAD Real (&folds)[2][Rows]) {
    HF_CONSTANT Axis& along = problem.along;
    const TileColumns columns = {shared.cells + thread_id, at.column - along.before};
    const int first_side = folds_onto(along, 0, at.column) ? 0 : 1;
    const int count = (folds_onto(along, 1, at.column) ? 2 : 1) - first_side;
    HF_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      const Column<Real, Rows> sum = folded<Column<Real, Rows>, Real>(
          along, first_side + i, at.column, shared.taps[kAlong], columns);
      HF_UNROLL
      for (int row = 0; row < Rows; ++row) {
        if (row % 8 == 0 && at.first_row + row >= problem.down.outputs) break;
        folds[i][row] = sum.at[row];
      }
    }
    return count;
  }

  // In place: every run is read before the barrier, and written after it.
  static HF_FUNCTION void filter_along(HF_CONSTANT Parameters& tiling, HF_SHARED Shared& shared,
                                       int thread_id) {
    const int line = int(uint32_t(thread_id) / Rows);
    const int pixel = line / Channels * Run;
    const int cell = (thread_id - line * Rows) * kPitch + pixel * Channels + line % Channels;
    const bool has_run = pixel < tiling.owned;
    Real sums[Run] = {};
    if (has_run) {
      const int rest = chunked_taps(tiling.problem.along, AlongTaps);
      HF_NO_UNROLL
      for (int first = 0; first < rest; first += kChunkTaps)
        add_along<kChunkTaps>(tiling, shared, cell, first, sums);
      add_along<AlongTaps>(tiling, shared, cell, rest, sums);
    }
    group_barrier();
    if (!has_run) return;
    HF_UNROLL
    for (int i = 0; i < Run; ++i) shared.cells[cell + i * Channels] = sums[i];
  }

  static HF_FUNCTION void store_column(HF_CONSTANT Parameters& tiling,
                                       HF_THREAD const Buffers& buffers, Position at,
                                       HF_THREAD const Real (&values)[Rows]) {
    HF_CONSTANT Layout& output = tiling.problem.output;
    HF_DEVICE uint8_t* top =
        buffers.at[kOutput] +
        offset_of(output, at.plane, at.slice, at.first_row, at.column) * tiling.output_bytes;
    const int row_bytes = int(output.row) * tiling.output_bytes;
    const int rows = tiling.problem.down.outputs - at.first_row;
    if (rows >= Rows) {
      HF_UNROLL
      for (int row = 0; row < Rows; ++row)
        store(rows_below(top, row, row_bytes), Known::output(), 0, values[row]);
      return;
    }
    HF_UNROLL
    for (int row = 0; row < Rows; ++row, top += row_bytes) {
      if (row < rows) store(top, Known::output(), 0, values[row]);
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& tiling, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    HF_CONSTANT Problem& problem = tiling.problem;
    const int thread_id = place.thread_id;
    const Position at = position_of(tiling, place);
    const bool is_inner = is_inner_band(problem.down, at.first_row);
    if (!is_inner) share_rows(problem.down, shared, at.first_row, thread_id);
    if (Known::stored_taps() || Known::folds()) share_taps(tiling, buffers, shared, thread_id);
    if (Known::stored_taps() || !is_inner) group_barrier();
    filter_down(tiling, buffers, shared, at, thread_id);
    group_barrier();

    const bool has_output =
        at.exists && at.column < problem.along.outputs && thread_id < tiling.owned * Channels;
    Real folds[2][Rows];
    const int fold_count =
        Known::folds() && has_output ? fold_along(problem, shared, at, thread_id, folds) : 0;
    filter_along(tiling, shared, thread_id);
    group_barrier();

    if (!has_output) return;
    Real values[Rows];
    HF_UNROLL
    for (int row = 0; row < Rows; ++row) values[row] = shared.cells[thread_id + row * kPitch];
    HF_NO_UNROLL
    for (int i = 0; i < fold_count; ++i) {
      HF_UNROLL
      for (int row = 0; row < Rows; ++row) {
        if (row % 8 == 0 && at.first_row + row >= problem.down.outputs) break;
        values[row] += folds[i][row];
      }
    }
    store_column(tiling, buffers, at, values);
  }
};

}  // namespace filter
}  // namespace halofuse
