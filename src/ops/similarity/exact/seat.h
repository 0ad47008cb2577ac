// Where a lane of the exact routine sits in a piece, and its view of the team's shared memory.
#pragma once

#include "ops/similarity/exact/shape.h"

namespace halofuse {
namespace similarity {
namespace exact {

template <class Shape>
struct Seat {
  using Real = typename Shape::Real;
  enum : int32_t { kRun = Shape::kRun, kPitch = Shape::kPitch, kFields = Shape::kFields };

  HF_CONSTANT Problem<Real>* problem;
  HF_SHARED typename Shape::Shared* shared;
  Piece piece;
  int neighbour;  // which of the piece's planes it has
  int width;      // how many lanes each plane has: whole runs
  int index;      // among those
  int column;     // beyond the image, in a last run that overhangs it
  int cell;       // of that column
  int second;     // a column of the side halos that it filters too, or -1

  HF_FUNCTION int radius() const { return Shape::kRadius > 0 ? Shape::kRadius : problem->radius; }
  HF_FUNCTION Border border() const { return Shape::Calls::border(problem->border); }
  HF_FUNCTION bool has_gradients() const { return Shape::kImages > 0 && has_gradient(*problem); }
  HF_FUNCTION bool is_active() const { return index < width; }
  HF_FUNCTION bool owns_column() const {
    return within(column - piece.columns.first, piece.columns.count);
  }

  HF_FUNCTION bool owns_window(int row, int centre) const {
    return is_active() && within(row - piece.rows.first, piece.rows.count) &&
           within(centre - piece.columns.first, piece.columns.count);
  }

  HF_FUNCTION void take(Piece given, int lane) {
    const int halo = has_gradients() ? radius() : 0;
    const Span centres = clipped_span(given.columns.first - halo, given.columns.count + 2 * halo,
                                      problem->extents.columns);
    piece = given;
    width = ceil_div(centres.count, int(kRun)) * kRun;
    neighbour = min(lane / width, piece.planes - 1);
    index = lane - neighbour * width;
    column = centres.first + index;
    cell = neighbour * (width + 2 * radius()) + radius() + index;
    second = centres.first - radius() + lane + (lane < radius() ? 0 : width);
    if (lane >= 2 * radius() || !within(second, problem->extents.columns)) second = -1;
    blacken_padding();
  }

  HF_FUNCTION bool has_column() const { return is_active() && column < problem->extents.columns; }
  HF_FUNCTION int cell_of(int padded) const { return cell + padded - column; }

  HF_FUNCTION void blacken_padding() const {
    Moments<Real> black[kRun];
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      black[i] = no_moments<Real>();
      black[i].coverage = 1;
    }
    HF_NO_UNROLL
    for (int step = -radius(); is_active() && index + step < width + radius(); step += width) {
      if (!within(column + step, problem->extents.columns))
        put_column(cell + step, black[0].offset, black);
    }
  }

  // For a column of the image, and for its copies in the padding that the piece reaches.
  HF_FUNCTION void put_with_copies(int source, Level<Real> anchor,
                                   HF_THREAD const Moments<Real> (&moments)[kRun]) const {
    put_column(cell_of(source), anchor, moments);
    const int size = problem->extents.columns;
    if (!may_be_repeated(source, size, radius(), border())) return;
    HF_NO_UNROLL
    for (int k = -radius(); k < radius(); ++k) {
      const int padded = k < 0 ? k : size + k;
      if (source_of(padded, size, border()) == source &&
          within(padded - column + index + radius(), width + 2 * radius()))
        put_column(cell_of(padded), anchor, moments);
    }
  }

  // A bit for each row of a run from `top` on that has a pixel of its own.
  HF_FUNCTION uint32_t owned_rows(int top) const {
    return owns_column() ? bits_within(top - piece.rows.first, kRun, piece.rows.count) : 0;
  }

  HF_FUNCTION Level<Real> anchor_at(int at) const {
    return {shared->anchors[at].field[0], shared->anchors[at].field[1]};
  }

  HF_FUNCTION void put_anchor(int at, Level<Real> anchor) const {
    shared->anchors[at].field[0] = anchor.other;
    shared->anchors[at].field[1] = anchor.own;
  }

  HF_FUNCTION Moments<Real> moments_at(int row, int at) const {
    Real fields[kFields];
    read_cell(shared->cells[row * kPitch + at], fields);
    return {{fields[0], fields[1]},
            fields[2],
            fields[3],
            Shape::kMasked ? fields[min(4, kFields - 1)] : 1,
            Shape::kAdjustsLuminance ? fields[kFields - 1] : 0,
            0};
  }

  HF_FUNCTION void put_column(int at, Level<Real> anchor,
                              HF_THREAD const Moments<Real> (&run)[kRun]) const {
    put_anchor(at, anchor);
    HF_UNROLL
    for (int row = 0; row < kRun; ++row) {
      const Moments<Real> moments = run[row];
      const Real all[6] = {moments.offset.other, moments.offset.own, moments.covariance,
                           moments.variance,     moments.coverage,   moments.adjusted};
      Real fields[kFields];
      HF_UNROLL
      for (int f = 0; f < kFields; ++f) fields[f] = all[f];
      write_cell(shared->cells[row * kPitch + at], fields);
    }
  }

  // A window's slopes, and the term that it adds to the sums or writes to a map.
  HF_FUNCTION void put_window(int row, int at, Slopes<Real> slopes, Real term) const {
    const Real fields[kFields] = {slopes.at_anchor, slopes.by_other, slopes.by_own, term};
    write_cell(shared->cells[row * kPitch + at], fields);
  }

  HF_FUNCTION Slopes<Real> slopes_at(int row, int at) const {
    Real fields[kFields];
    read_cell(shared->cells[row * kPitch + at], fields);
    return {fields[0], fields[1], fields[2]};
  }

  HF_FUNCTION Real term_at(int row, int at) const {
    return shared->cells[row * kPitch + at].field[3];
  }
};

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
