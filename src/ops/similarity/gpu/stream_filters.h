// The filters of the streaming kernel. A filter and its adjoint differ only in the order of taps.
#pragma once

#include "ops/similarity/gpu/stream_shape.h"

namespace halofuse {
namespace similarity {

// A filter down a column, in transposed form: each multiply-add also moves its sum along, so the
// state stays in registers, with no ring index and no copies.
template <class Real, int Radius>
struct ColumnFilter {
  Real sums[2 * Radius];

  // Adds taps[k] * value to the output k - Radius rows below, and returns the one that completes.
  template <class Taps>
  HF_FUNCTION Real push(Taps taps, Real value) {
    const Real output = sums[0] + taps[0] * value;
    HF_UNROLL
    for (int k = 1; k < 2 * Radius; ++k) sums[k - 1] = sums[k] + taps[k] * value;
    sums[2 * Radius - 1] = taps[2 * Radius] * value;
    return output;
  }
};

// A filter along a row works on a run of neighbouring outputs, so that each input is read once for
// all of them. This adds input `index` to every output i, with the tap index - i.
template <int Radius, int Used, class Taps, class Real, int Length, int Fields>
HF_FUNCTION void add_to_run(Taps taps, int index, HF_THREAD const Real (&input)[Fields],
                            HF_THREAD Real (&sums)[Length][Fields]) {
  HF_UNROLL
  for (int i = 0; i < Length; ++i) {
    if (!within(index - i, 2 * Radius + 1)) continue;
    HF_UNROLL
    for (int f = 0; f < Used; ++f) {
      sums[i][f] = index == i ? taps[0] * input[f] : sums[i][f] + taps[index - i] * input[f];
    }
  }
}

// From the staged s and d to the cells' moments, for the run that starts at this position.
template <class Shape, class Real = typename Shape::Real>
HF_FUNCTION void filter_moments_along(HF_CONSTANT Real* taps,
                                      HF_SHARED typename Shape::Shared& shared, int row,
                                      int column) {
  const int first = Shape::staged_at(row, column - Shape::kRadius);
  Real sums[Shape::kRows][4] = {};
  Real fifth_sums[Shape::kRows][1] = {};
  HF_UNROLL
  for (int k = 0; k < Shape::kRows + 2 * Shape::kRadius; ++k) {
    const Real sum = shared.staged[first + k].sum;
    const Real difference = shared.staged[first + k].difference;
    const Real fifth[1] = {Shape::kHasFifth ? shared.staged_fifth[first + k] : 1};
    const Real mask = Shape::kMasked ? fifth[0] : 1;
    const Real moments[4] = {mask * sum, mask * difference, mask * sum * sum,
                             mask * difference * difference};
    add_to_run<Shape::kRadius, 4>(taps, k, moments, sums);
    if (Shape::kHasFifth) add_to_run<Shape::kRadius, 1>(taps, k, fifth, fifth_sums);
  }
  HF_UNROLL
  for (int i = 0; i < Shape::kRows; ++i) {
    write_cell(shared.cells[Shape::cell_at(row, column + i)], sums[i]);
    if (Shape::kHasFifth) shared.fifth_cells[Shape::cell_at(row, column + i)] = fifth_sums[i][0];
  }
}

// The adjoint along the rows, in place. Every thread of the group must call this.
template <class Shape, class Real = typename Shape::Real>
HF_FUNCTION void filter_slopes_along(Flipped<Real> taps, HF_SHARED typename Shape::Shared& shared,
                                     int row, int column, bool has_run) {
  Real sums[Shape::kRows][4] = {};
  if (has_run) {
    HF_UNROLL
    for (int k = 0; k < Shape::kRows + 2 * Shape::kRadius; ++k) {
      Real slopes[4];
      read_cell(shared.cells[Shape::cell_at(row, column - Shape::kRadius + k)], slopes);
      add_to_run<Shape::kRadius, Shape::kSlopes>(taps, k, slopes, sums);
    }
  }
  group_barrier();
  if (!has_run) return;
  HF_UNROLL
  for (int i = 0; i < Shape::kRows; ++i) {
    write_cell(shared.cells[Shape::cell_at(row, column + i)], sums[i]);
  }
}

// Where padding repeats pixels, the adjoint must fold it back onto them. Down the columns, that
// only changes the taps of the centres near an edge: these two say where, and work them out.
template <class Shape, class Real = typename Shape::Real>
HF_FUNCTION bool batch_folds(HF_CONSTANT Problem<Real>& problem, int row) {
  return repeats_pixels(Shape::border()) &&
         (row < Shape::kRadius || row + Shape::kRows + Shape::kRadius > problem.extents.rows);
}

template <class Shape, class Real = typename Shape::Real>
HF_FUNCTION void fold_taps(HF_CONSTANT Problem<Real>& problem,
                           HF_SHARED typename Shape::Shared& shared, int row, int thread_id) {
  if (thread_id >= Shape::kRows * Shape::kTaps) return;
  const int centre = row + thread_id / Shape::kTaps;
  const int k = thread_id % Shape::kTaps;
  shared.folded_taps[thread_id] =
      problem.window.rows.taps[k] + folded_tap(problem.window.rows.taps, Shape::kRadius,
                                               problem.extents.rows, Shape::border(),
                                               centre - Shape::kRadius + k, centre);
}

// Along the rows, strips cover the padding too, and each pixel collects the slopes of its copies.
// Every thread of the group must call this.
template <class Shape, class Real = typename Shape::Real>
HF_FUNCTION void fold_columns(HF_SHARED typename Shape::Shared& shared, int thread_id) {
  const bool reflects = Shape::border() == kReflect;
  HF_NO_UNROLL
  for (int side = 0; side < 2; ++side) {
    if (shared.edges[side] < 0) continue;
    if (thread_id < Shape::kRows * (reflects ? int(Shape::kRadius) : 1)) {
      const int outward = 2 * side - 1;
      const int edge = Shape::cell_at(thread_id % Shape::kRows, shared.edges[side]);
      const int inset = reflects ? 1 + thread_id / Shape::kRows : 0;
      Real sums[4];
      read_cell(shared.cells[edge - outward * inset], sums);
      HF_UNROLL
      for (int distance = 1; distance <= Shape::kRadius; ++distance) {
        Real copy[4];
        read_cell(shared.cells[edge + outward * (reflects ? inset : distance)], copy);
        HF_UNROLL
        for (int f = 0; f < Shape::kSlopes; ++f) sums[f] += copy[f];
        if (reflects) break;
      }
      write_cell(shared.cells[edge - outward * inset], sums);
    }
    group_barrier();
  }
}

}  // namespace similarity
}  // namespace halofuse
