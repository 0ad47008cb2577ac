// The gradients of one lane's column that later windows have yet to add to. An image's wait in a
// ring of rows in shared memory, and a volume's in the workspace kFieldsOut, laid out as it is.
#pragma once

#include "ops/ssim/exact/seat.h"

namespace halofuse {
namespace ssim {
namespace exact {

template <class Shape>
struct Pending {
  using Real = typename Shape::Real;

  HF_SHARED Real* ring;
  int ring_rows;
  int ring_pitch;
  int ring_top;    // where `top` is in it
  int top;         // the first row that is not finished
  bool is_volume;  // then these say where, and which positions it has
  HF_DEVICE Real* volume;
  int64_t slice_pitch;
  int64_t row_pitch;
  Span rows;

  HF_FUNCTION void start(HF_THREAD const Seat<Shape>& seat, HF_THREAD const Buffers& buffers) {
    HF_CONSTANT Extents& size = seat.problem->extents;
    const Piece piece = seat.piece;
    ring = &seat.shared
                ->pending[seat.neighbour * piece.columns.count + seat.column - piece.columns.first];
    ring_rows = Shape::ring_rows(seat.radius());
    ring_pitch = piece.planes * piece.columns.count;
    is_volume = seat.slice_radius() > 0;
    if (!is_volume) {
      for (int row = 0; row < ring_rows; ++row) ring[row * ring_pitch] = 0;
      return;
    }
    rows = piece.rows;
    row_pitch = size.columns;
    slice_pitch = size.rows * row_pitch;
    volume = buffer_of<Real>(buffers, kFieldsOut) +
             (piece.first_plane + seat.neighbour) * size.slices * slice_pitch + seat.column;
    for (int slice = 0; slice < piece.slices.count; ++slice) {
      for (int row = 0; row < rows.count; ++row)
        volume[(piece.slices.first + slice) * slice_pitch + (rows.first + row) * row_pitch] = 0;
    }
  }

  HF_FUNCTION void start_slice(int first_row) {
    top = first_row;
    ring_top = 0;
  }

  // The slice must be one of the piece's; the row may be any.
  HF_FUNCTION void add(int slice, int row, Real term) const {
    if (Shape::kTakesVolumes && is_volume) {
      if (within(row - rows.first, rows.count))
        volume[slice * slice_pitch + row * row_pitch] += term;
    } else if (within(row - top, ring_rows)) {
      ring[in_ring(row - top) * ring_pitch] += term;
    }
  }

  // Takes out the next run of rows, of which the piece has those with a bit in `owned`.
  HF_FUNCTION void take(int slice, uint32_t owned, HF_THREAD Real (&gradients)[Shape::kRun]) {
    HF_UNROLL
    for (int i = 0; i < Shape::kRun; ++i) {
      if (Shape::kTakesVolumes && is_volume) {
        gradients[i] = has_bit(owned, i) ? volume[slice * slice_pitch + (top + i) * row_pitch] : 0;
      } else {
        gradients[i] = ring[in_ring(i) * ring_pitch];
        ring[in_ring(i) * ring_pitch] = 0;
      }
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
}  // namespace ssim
}  // namespace halofuse
