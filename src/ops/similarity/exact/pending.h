// The gradients of one lane's column that later windows have yet to add to.
#pragma once

#include "ops/similarity/exact/seat.h"

namespace halofuse {
namespace similarity {
namespace exact {

// Whether some of these rows are padding, whose gradients go to their sources.
template <class Shape, class Real>
HF_FUNCTION bool folds(HF_CONSTANT Problem<Real>& problem, Span rows) {
  return repeats_pixels(Shape::Calls::border(problem.border)) &&
         (rows.first < 0 || rows.first + rows.count > problem.extents.rows);
}

template <class Shape, bool InRegisters>
struct Pending;

// For a radius that is a constant: the rows that a batch reaches.
template <class Shape>
struct Pending<Shape, true> {
  using Real = typename Shape::Real;
  enum : int32_t { kRun = Shape::kRun, kChunk = Shape::kChunk };

  Real sums[kChunk];

  HF_FUNCTION void start(Seat<Shape> /*seat*/, int /*first_row*/) {
    HF_UNROLL
    for (int j = 0; j < kChunk; ++j) sums[j] = 0;
  }

  HF_FUNCTION void add(HF_CONSTANT Problem<Real>& problem, Span rows,
                       HF_THREAD Real (&terms)[kChunk]) {
    if (folds<Shape>(problem, rows)) fold(problem, rows.first, terms);
    HF_UNROLL
    for (int j = 0; j < kChunk; ++j) sums[j] += terms[j];
  }

  HF_FUNCTION void take(HF_THREAD Real (&gradients)[kRun]) {
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) gradients[i] = sums[i];
    HF_UNROLL
    for (int j = 0; j < kChunk; ++j) sums[j] = j + kRun < kChunk ? sums[j + kRun] : 0;
  }

 private:
  // Constant indices keep both arrays in registers, so the terms come to the front in turn.
  HF_FUNCTION void fold(HF_CONSTANT Problem<Real>& problem, int top,
                        HF_THREAD Real (&terms)[kChunk]) {
    HF_NO_UNROLL
    for (int row = top; row < top + kChunk; ++row) {
      const int source = source_of(row, problem.extents.rows, problem.border);
      const Real term = terms[0];
      HF_UNROLL
      for (int j = 0; j < kChunk; ++j) {
        sums[j] += top + j == source ? term : 0;
        terms[j] = j + 1 < kChunk ? terms[j + 1] : 0;
      }
    }
  }
};

// For any radius: a ring of rows in shared memory.
template <class Shape>
struct Pending<Shape, false> {
  using Real = typename Shape::Real;

  HF_SHARED Real* ring;
  int ring_rows;
  int ring_pitch;
  int ring_top;  // where `top` is in it
  int top;       // the first row that is not finished

  HF_FUNCTION void start(Seat<Shape> seat, int first_row) {
    const Piece piece = seat.piece;
    ring = &seat.shared
                ->pending[seat.neighbour * piece.columns.count + seat.column - piece.columns.first];
    ring_rows = Shape::ring_rows(seat.radius());
    ring_pitch = piece.planes * piece.columns.count;
    ring_top = 0;
    top = first_row;
    // NOLINTNEXTLINE(*-widening-of-*)
    for (int row = 0; row < ring_rows; ++row) ring[row * ring_pitch] = 0;
  }

  HF_FUNCTION void add(HF_CONSTANT Problem<Real>& problem, Span padded,
                       HF_THREAD const Real (&terms)[Shape::kChunk]) const {
    HF_UNROLL
    for (int j = 0; j < Shape::kChunk; ++j) {
      if (j >= padded.count) continue;
      int row = padded.first + j;
      if (folds<Shape>(problem, padded)) row = source_of(row, problem.extents.rows, problem.border);
      if (within(row - top, ring_rows)) ring[in_ring(row - top) * ring_pitch] += terms[j];
    }
  }

  // Takes out the next run of rows.
  HF_FUNCTION void take(HF_THREAD Real (&gradients)[Shape::kRun]) {
    HF_UNROLL
    for (int i = 0; i < Shape::kRun; ++i) {
      gradients[i] = ring[in_ring(i) * ring_pitch];
      ring[in_ring(i) * ring_pitch] = 0;
    }
    ring_top = in_ring(Shape::kRun);
    top += Shape::kRun;
  }

 private:
  HF_FUNCTION int in_ring(int below_top) const {
    return ring_top + below_top - (ring_top + below_top < ring_rows ? 0 : ring_rows);
  }
};

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
