// A one-dimensional filter along the rows or the columns of a tile in shared memory.
//
// A thread computes a run of kRun neighbouring outputs, so that each cell it reads feeds several of
// them, and keeps them in registers; a filter can therefore work in place, across a barrier.
#pragma once

#include "portable/border.h"
#include "portable/cell.h"

namespace halofuse {
namespace similarity {

HF_CONSTEXPR int kRun = 7;

// A thread's run: cell i of it is cells[first + i * stride].
struct Run {
  int first;
  int stride;
  int line;   // the row, or the column, that it lies in
  int start;  // its position along that line
  int count;  // how many of its outputs exist; none for a thread with no run
};

// Shares out `lines` lines of `length` outputs. Neighbouring threads take neighbouring lines, which
// is free of bank conflicts when the tile's pitch is odd. There must be a thread for every run.
HF_FUNCTION Run run_of(int thread_id, int lines, int line_stride, int length, int stride) {
  const int index = int(uint32_t(thread_id) / uint32_t(lines));
  const int line = thread_id - index * lines;
  const int start = index * kRun;
  return {line * line_stride + start * stride, stride, line, start, min(length - start, kRun)};
}

template <int Taps, int Used, class Window, class Real, int Fields>
HF_FUNCTION void add_taps(HF_SHARED const Cell<Real, Fields>* cells, int stride, Window taps,
                          int first, HF_THREAD Real (&sums)[kRun][Fields]) {
  Real weights[Taps];
  HF_UNROLL
  for (int k = 0; k < Taps; ++k) weights[k] = taps[first + k];
  HF_UNROLL
  for (int j = 0; j < kRun + Taps - 1; ++j, cells += stride) {
    HF_UNROLL
    for (int f = 0; f < Used; ++f) {
      const Real value = cells->field[f];
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (j - i >= 0 && j - i < Taps) sums[i][f] += weights[j - i] * value;
      }
    }
  }
}

// sums[i] = the sum over k of taps[k] * (cell i + k of the run), for the first `Used` fields; a
// radius of 0 copies. Reads kRun + 2 * radius cells even when fewer outputs exist.
template <int Used, class Window, class Real, int Fields>
HF_FUNCTION void filter_run(HF_SHARED const Cell<Real, Fields>* cells, Run run, Window taps,
                            int radius, HF_THREAD Real (&sums)[kRun][Fields]) {
  cells += run.first;
  HF_UNROLL
  for (int i = 0; i < kRun; ++i) {
    HF_UNROLL
    for (int f = 0; f < Fields; ++f) sums[i][f] = 0;
  }
  if (radius == 0) {
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      HF_UNROLL
      // NOLINTNEXTLINE(*-widening-of-*)
      for (int f = 0; f < Used; ++f) sums[i][f] = cells[i * run.stride].field[f];
    }
    return;
  }
  // Unrolled pieces of any window: the longer the piece, the fewer reads for each product.
  const int size = 2 * radius + 1;
  int k = 0;
  for (; k + 11 <= size; k += 11)
    add_taps<11, Used>(cells + k * run.stride, run.stride, taps, k, sums);
  for (; k + 3 <= size; k += 3)
    add_taps<3, Used>(cells + k * run.stride, run.stride, taps, k, sums);
  for (; k < size; ++k) add_taps<1, Used>(cells + k * run.stride, run.stride, taps, k, sums);
}

// Completes an adjoint that `filter_run` began with the flipped taps: adds what reaches each pixel
// through its copies in the padding. The run's first output is pixel `first` of an axis of `size`.
template <int Used, class Real, int Fields>
HF_FUNCTION void fold_run(HF_SHARED const Cell<Real, Fields>* cells, Run run,
                          HF_CONSTANT Real* taps, int radius, Border border, int first, int size,
                          HF_THREAD Real (&sums)[kRun][Fields]) {
  if (radius == 0 || !repeats_pixels(border)) return;
  if (first > radius && first + kRun < size - radius) return;
  for (int j = 0; j < run.count + 2 * radius; ++j) {
    const int centre = first - radius + j;
    if (centre >= radius && centre < size - radius) continue;
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const Real weight = folded_tap(taps, radius, size, border, first + i, centre);
      if (weight == 0) continue;
      HF_UNROLL
      for (int f = 0; f < Used; ++f)
        sums[i][f] += weight * cells[run.first + j * run.stride].field[f];
    }
  }
}

template <class Real, int Fields>
HF_FUNCTION void store_run(HF_SHARED Cell<Real, Fields>* cells, Run run,
                           HF_THREAD const Real (&values)[kRun][Fields]) {
  HF_UNROLL
  for (int i = 0; i < kRun; ++i) {
    if (i >= run.count) continue;
    HF_UNROLL
    for (int f = 0; f < Fields; ++f) cells[run.first + i * run.stride].field[f] = values[i][f];
  }
}

}  // namespace similarity
}  // namespace halofuse
