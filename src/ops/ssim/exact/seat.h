// Where a lane of the exact routine sits in a piece, and its view of the team's shared memory.
#pragma once

#include "ops/ssim/exact/shape.h"

namespace halofuse {
namespace ssim {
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
  int origin;     // the cell of its plane's column 0
  int second;     // a column of the side halos that it filters too, or -1

  HF_FUNCTION int radius() const { return Shape::kRadius > 0 ? Shape::kRadius : problem->radius; }
  HF_FUNCTION int slice_radius() const { return Shape::kTakesVolumes ? problem->slice_radius : 0; }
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
    origin = Shape::kHalo + neighbour * width - centres.first;
    second = centres.first - radius() + lane + (lane < radius() ? 0 : width);
    if (lane >= 2 * radius() || !within(second, problem->extents.columns)) second = -1;
    if (lane >= kRun) return;
    Moments<Real> black = no_moments<Real>();
    black.coverage = 1;
    put_moments(lane, Shape::kBlack, black);
    if (lane == 0) put_level(shared->anchors[Shape::kBlack], black.offset);
  }

  // A bit for each row of a run from `top` on that has a pixel of its own.
  HF_FUNCTION uint32_t owned_rows(int slice, int top) const {
    const bool owns = owns_column() && within(slice - piece.slices.first, piece.slices.count);
    return owns ? bits_within(top - piece.rows.first, kRun, piece.rows.count) : 0;
  }

  // Of a column of the padded image. Only windows that overhang it could reach before cell 0.
  HF_FUNCTION int cell_of(int padded) const {
    const int source = source_of(padded, problem->extents.columns, problem->border);
    return source < 0 ? int(Shape::kBlack) : max(origin + source, 0);
  }

  static HF_FUNCTION Level<Real> level_at(HF_SHARED const Cell<Real, 2>& cell) {
    return {cell.field[0], cell.field[1]};
  }

  static HF_FUNCTION void put_level(HF_SHARED Cell<Real, 2>& cell, Level<Real> level) {
    cell.field[0] = level.other;
    cell.field[1] = level.difference;
  }

  HF_FUNCTION Moments<Real> moments_at(int row, int cell) const {
    Real fields[kFields];
    read_cell(shared->cells[row * kPitch + cell], fields);
    return {{fields[0], fields[1]},
            fields[2],
            fields[3],
            Shape::kMasked ? fields[min(4, kFields - 1)] : 1,
            Shape::kAdjustsLuminance ? fields[kFields - 1] : 0};
  }

  HF_FUNCTION void put_moments(int row, int cell, Moments<Real> moments) const {
    const Real all[6] = {moments.offset.other, moments.offset.difference, moments.covariance,
                         moments.variance,     moments.coverage,          moments.adjusted};
    Real fields[kFields];
    HF_UNROLL
    for (int f = 0; f < kFields; ++f) fields[f] = all[f];
    write_cell(shared->cells[row * kPitch + cell], fields);
  }

  // A window's slopes, and the term that it adds to the sums or writes to a map.
  HF_FUNCTION void put_window(int row, int cell, Slopes<Real> slopes, Real term) const {
    const Real fields[kFields] = {slopes.constant, slopes.by_other, slopes.by_difference, term};
    write_cell(shared->cells[row * kPitch + cell], fields);
  }

  HF_FUNCTION Slopes<Real> slopes_at(int row, int cell) const {
    Real fields[kFields];
    read_cell(shared->cells[row * kPitch + cell], fields);
    return {fields[0], fields[1], fields[2]};
  }

  HF_FUNCTION Real term_at(int row, int cell) const {
    return shared->cells[row * kPitch + cell].field[3];
  }
};

}  // namespace exact
}  // namespace ssim
}  // namespace halofuse
