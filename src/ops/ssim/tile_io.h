// The steps of the general kernel that touch device memory. In each, a thread holds a run of rows
// of one column, so that neighbouring threads touch neighbouring columns.
#pragma once

#include "ops/ssim/pass.h"
#include "ops/ssim/pixels.h"
#include "portable/tile_filter.h"

namespace halofuse {
namespace ssim {

// What is the same for every thread of a tile.
template <class Real>
struct Tile {
  Plane plane;
  int slice;
  int top;  // of the positions that it owns
  int left;
  Real range;
  Shift<Real> shift;
};

// Enough that the default window's inputs arrive in one round of loads.
HF_CONSTEXPR int kLoadRun = 9;

// A run of the tile's inputs, and where each comes from. Padding without a source reads row or
// column 0, so that no load needs a condition, and is then replaced.
struct InputRun {
  int row;
  int column;
  int source_rows[kLoadRun];
  int source_column;
  bool exists[kLoadRun];
};

template <class Real>
HF_FUNCTION InputRun input_run(HF_CONSTANT Pass<Real>& pass, int row, int column) {
  const Border border = pass.from == kSlopes ? kZeros : pass.problem.border;
  InputRun run;
  run.row = row;
  run.column = column;
  const int source_column = source_of(column, pass.problem.extents.columns, border);
  run.source_column = greater(source_column, 0);
  const bool inside = row >= 0 && row + kLoadRun <= pass.problem.extents.rows;
  HF_UNROLL
  for (int i = 0; i < kLoadRun; ++i) {
    run.source_rows[i] = row + i;
    run.exists[i] = source_column >= 0;
  }
  if (inside) return run;
  HF_UNROLL
  for (int i = 0; i < kLoadRun; ++i) {
    const int source_row = source_of(row + i, pass.problem.extents.rows, border);
    run.source_rows[i] = greater(source_row, 0);
    run.exists[i] = source_column >= 0 && source_row >= 0;
  }
  return run;
}

template <class Real, int Fields>
HF_FUNCTION void set_moments(HF_SHARED Cell<Real, Fields>& cell, Real sum, Real difference,
                             Real weight) {
  cell.field[kSum] = weight * sum;
  cell.field[kDifference] = weight * difference;
  cell.field[kSumSquared] = weight * sum * sum;
  cell.field[kDifferenceSquared] = weight * difference * difference;
  if (Fields > kCoverage) cell.field[Fields - 1] = weight;
}

// Fills `count` cells from the images; returns the sum of |x - y| over those that the tile owns.
template <class Real, int Fields>
HF_FUNCTION Real load_images(HF_CONSTANT Pass<Real>& pass, HF_THREAD const Buffers& buffers,
                             HF_THREAD const Tile<Real>& tile, HF_THREAD const InputRun& run,
                             int count, HF_SHARED Cell<Real, Fields>* cells) {
  HF_CONSTANT Problem<Real>& problem = pass.problem;
  const Pixels<Real, kLoadRun> pixels = read_pixels(problem, buffers, tile.range, tile.plane,
                                                    tile.slice, run.source_rows, run.source_column);
  Real weights[kLoadRun];
  if (Fields > kCoverage) {
    gather_rows(buffers, kMask, problem.mask, tile.plane, tile.slice, run.source_rows,
                run.source_column, weights);
  }
  const bool owns_column =
      within(run.column - tile.left, pass.columns.owned) && run.column < problem.extents.columns;
  const int owned_rows = owns_column ? lesser(pass.rows.owned, problem.extents.rows - tile.top) : 0;
  Real l1 = 0;
  HF_UNROLL
  for (int i = 0; i < kLoadRun; ++i) {
    if (i >= count) continue;
    const Real weight = Fields > kCoverage && run.exists[i] ? weights[i] : 1;
    const bool seen = run.exists[i] && weight != 0;
    const Real x = seen ? pixels.x[i] : 0;
    const Real y = seen ? pixels.y[i] : 0;
    if (within(run.row + i - tile.top, owned_rows)) l1 += weight * magnitude(x - y);
    set_moments(cells[i * pass.pitch], shifted_sum(x, y, tile.shift.sum),
                (x - y) - tile.shift.difference, weight);
  }
  return l1;
}

template <class Real, int Fields>
HF_FUNCTION int field_count(HF_CONSTANT Pass<Real>& pass, Stage stage) {
  return stage == kMoments ? Fields : slope_count(pass.problem);
}

// Fills `count` cells from an earlier pass's fields.
template <class Real, int Fields>
HF_FUNCTION void load_fields(HF_CONSTANT Pass<Real>& pass, HF_THREAD const Buffers& buffers,
                             HF_THREAD const Tile<Real>& tile, HF_THREAD const InputRun& run,
                             int count, HF_SHARED Cell<Real, Fields>* cells) {
  // Zero padding has the moments of a black pixel, filtered or not; there are no slopes outside.
  const Real sum = -tile.shift.sum;
  const Real difference = -tile.shift.difference;
  const Real black[5] = {sum, difference, sum * sum, difference * difference, 1};
  const int64_t first = offset_of(pass.fields, tile.plane, tile.slice, 0, run.source_column);
  HF_UNROLL
  for (int f = 0; f < Fields; ++f) {
    if (f >= field_count<Real, Fields>(pass, pass.from)) continue;
    Real values[kLoadRun];
    gather_as<Plain<Real>>(buffers.at[kFieldsIn], first + f * pass.field_stride, pass.fields.row,
                           run.source_rows, values);
    const Real outside = pass.from == kMoments ? black[f] : 0;
    HF_UNROLL
    for (int i = 0; i < kLoadRun; ++i) {
      if (i < count) cells[i * pass.pitch].field[f] = run.exists[i] ? values[i] : outside;
    }
  }
}

// A run of one column, in the image's coordinates. `count` stops at the image's edge.
struct ColumnRun {
  int row;
  int column;
  int count;
};

// The run's rows as indices that are safe to read in an axis of `size`, which starts at `margin`.
HF_FUNCTION void clamped_rows(int row, int margin, int size, HF_THREAD int (&rows)[kRun]) {
  HF_UNROLL
  for (int i = 0; i < kRun; ++i)
    rows[i] = lesser(greater(row + i - margin, 0), size - 2 * margin - 1);
}

template <bool Masked, class Real>
HF_FUNCTION void load_mask(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                           HF_THREAD const Tile<Real>& tile, ColumnRun run,
                           HF_THREAD Real (&weights)[kRun]) {
  HF_UNROLL
  for (int i = 0; i < kRun; ++i) weights[i] = 1;
  if (!Masked) return;
  int rows[kRun];
  clamped_rows(run.row, 0, problem.extents.rows, rows);
  gather_rows(buffers, kMask, problem.mask, tile.plane, tile.slice, rows, run.column, weights);
}

// Multiplies by the upstream map, if there is one. The run's column is a window centre.
template <class Real>
HF_FUNCTION void apply_upstream(HF_CONSTANT Problem<Real>& problem,
                                HF_THREAD const Buffers& buffers, HF_THREAD const Tile<Real>& tile,
                                ColumnRun run, HF_THREAD Real (&weights)[kRun]) {
  if (!problem.writes_map || !present(problem.upstream)) return;
  int rows[kRun];
  Real upstream[kRun];
  clamped_rows(run.row, problem.margin, problem.extents.rows, rows);
  gather_rows(buffers, kUpstream, problem.upstream, tile.plane, tile.slice - problem.slice_margin,
              rows, run.column - problem.margin, upstream);
  HF_UNROLL
  for (int i = 0; i < kRun; ++i) weights[i] *= upstream[i];
}

// Writes one element of the map, at a window centre.
template <class Real>
HF_FUNCTION void store_map(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                           HF_THREAD const Tile<Real>& tile, int row, int column, bool visible,
                           Real dissimilarity) {
  Real l1 = 0;
  if (visible && (problem.l1_factor != 0 || present(problem.l1_term))) {
    const int rows[1] = {row};
    const Pixels<Real, 1> pixel =
        read_pixels(problem, buffers, tile.range, tile.plane, tile.slice, rows, column);
    l1 = magnitude(pixel.x[0] - pixel.y[0]);
  }
  write_result(problem, buffers, tile.plane, tile.slice - problem.slice_margin,
               row - problem.margin, column - problem.margin, dissimilarity, l1 / tile.range);
}

template <class Real, int Fields>
HF_FUNCTION void store_fields(HF_CONSTANT Pass<Real>& pass, HF_THREAD const Buffers& buffers,
                              HF_THREAD const Tile<Real>& tile, ColumnRun run,
                              HF_THREAD const Real (&values)[kRun][Fields]) {
  HF_DEVICE Real* out = buffer_of<Real>(buffers, kFieldsOut) +
                        offset_of(pass.fields, tile.plane, tile.slice, run.row, run.column);
  HF_UNROLL
  for (int i = 0; i < kRun; ++i) {
    HF_UNROLL
    for (int f = 0; f < Fields; ++f) {
      if (i < run.count && f < field_count<Real, Fields>(pass, pass.to)) {
        out[i * pass.fields.row + f * pass.field_stride] = values[i][f];
      }
    }
  }
}

// Combines the filtered slopes with the pixels, which are read again rather than kept.
template <class Real, int Fields>
HF_FUNCTION void store_gradients(HF_CONSTANT Problem<Real>& problem,
                                 HF_THREAD const Buffers& buffers, HF_THREAD const Tile<Real>& tile,
                                 ColumnRun run, Real l1_weight,
                                 HF_THREAD const Real (&slopes)[kRun][Fields]) {
  int rows[kRun];
  clamped_rows(run.row, 0, problem.extents.rows, rows);
  const Pixels<Real, kRun> pixels =
      read_pixels(problem, buffers, tile.range, tile.plane, tile.slice, rows, run.column);
  Real mask[kRun];
  Real l1_weights[kRun];
  load_mask<(Fields > kCoverage)>(problem, buffers, tile, run, mask);
  HF_UNROLL
  for (int i = 0; i < kRun; ++i)
    l1_weights[i] = l1_weight * share_of(mask[i], problem.writes_map != 0);
  if (problem.l1_factor != 0) apply_upstream(problem, buffers, tile, run, l1_weights);

  for (int image = 0; image < (present(problem.grad_y) ? 2 : 1); ++image) {
    const Real sign = image == 0 ? 1 : -1;
    Real gradients[kRun];
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const Real difference = pixels.x[i] - pixels.y[i];
      const Real from_ssim = ssim_gradient(
          image == 0 ? slopes[i][kConstantForX] : slopes[i][kConstantForY], slopes[i][kBySum],
          slopes[i][kByDifference], shifted_sum(pixels.x[i], pixels.y[i], tile.shift.sum),
          sign * (difference - tile.shift.difference));
      gradients[i] =
          mask[i] == 0 ? 0 : mask[i] * from_ssim + sign * l1_gradient(difference, l1_weights[i]);
    }
    HF_CONSTANT Layout& layout = image == 0 ? problem.grad_x : problem.grad_y;
    scatter(image == 0 ? buffers.at[kGradX] : buffers.at[kGradY], layout.type,
            offset_of(layout, tile.plane, tile.slice, run.row, run.column), layout.row, run.count,
            gradients);
  }
}

}  // namespace ssim
}  // namespace halofuse
