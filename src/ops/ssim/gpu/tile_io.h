// The steps of the tile kernel that touch device memory. In each, a thread holds a run of rows
// of one column, so that neighbouring threads touch neighbouring columns.
#pragma once

#include "ops/ssim/gpu/pass.h"
#include "ops/ssim/pixels.h"
#include "portable/tile_filter.h"

namespace halofuse {
namespace ssim {

// What is the same for every thread of a tile.
template <class Real>
struct Tile {
  TileShape shape;
  Plane plane;
  int slice;
  int top;  // of the positions that it owns
  int left;
  int bottom;  // of its stack
  Real range;
  Shift<Real> shift;
  Weights<Real> weights;
};

// Enough that the default window's inputs arrive in one round of loads.
HF_CONSTEXPR int kLoadRun = 9;

// A run of the tile's inputs, and where each comes from. Padding without a source reads the first
// row or column, so that no load needs a condition, and is then replaced.
struct InputRun {
  int row;
  int column;
  int source_rows[kLoadRun];
  int source_column;
  uint32_t exists;  // a bit for each row
};

template <class Real>
HF_FUNCTION InputRun input_run(HF_CONSTANT Pass<Real>& pass, HF_THREAD const Tile<Real>& tile,
                               int row, int column) {
  const Border border = tile.shape.from == kSlopes ? kZeros : pass.problem.border;
  InputRun run;
  run.row = row;
  run.column = column;
  const int source_column = source_of(column, pass.problem.extents.columns, border);
  run.source_column = max(source_column, 0);
  run.exists = source_column < 0 ? 0 : ~0U;
  HF_UNROLL
  for (int i = 0; i < kLoadRun; ++i) run.source_rows[i] = row + i;
  const int held = pass.held_rows.first;
  if (row >= held && row + kLoadRun <= held + pass.held_rows.count) return run;
  HF_UNROLL
  for (int i = 0; i < kLoadRun; ++i) {
    const int source_row = source_of(row + i, pass.problem.extents.rows, border);
    const bool exists = within(source_row - held, pass.held_rows.count);
    run.source_rows[i] = exists ? source_row : held;
    if (!exists) run.exists &= ~(1U << i);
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
  const bool owns_column = within(run.column - tile.left, tile.shape.columns.owned) &&
                           run.column < problem.extents.columns;
  const int owned_rows = owns_column ? min(tile.shape.rows.owned, tile.bottom - tile.top) : 0;
  const uint32_t owned = bits_within(run.row - tile.top, kLoadRun, owned_rows);
  Real l1 = 0;
  HF_UNROLL
  for (int i = 0; i < kLoadRun; ++i) {
    const Real weight = Fields > kCoverage && has_bit(run.exists, i) ? weights[i] : 1;
    const bool seen = has_bit(run.exists, i) && weight != 0;
    const Real x = seen ? pixels.x[i] : 0;
    const Real y = seen ? pixels.y[i] : 0;
    const Real difference = difference_of(x, y, problem.mixing);
    if (has_bit(owned, i)) l1 += weight * magnitude(difference);
    if (i >= count) continue;
    set_moments(cells[i * pitch_of(tile.shape)], shifted_sum(x, y, problem.mixing, tile.shift.sum),
                difference - tile.shift.difference, weight);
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
  const int64_t first =
      pass.first_field + offset_of(pass.fields, tile.plane, tile.slice, 0, run.source_column);
  HF_UNROLL
  for (int f = 0; f < Fields; ++f) {
    if (f >= field_count<Real, Fields>(pass, tile.shape.from)) continue;
    Real values[kLoadRun];
    gather_as<Plain<Real>>(buffers.at[kFieldsIn], first + f * pass.field_stride, pass.fields.row,
                           run.source_rows, values);
    const Real outside = tile.shape.from == kMoments ? black[f] : 0;
    HF_UNROLL
    for (int i = 0; i < kLoadRun; ++i) {
      if (i < count)
        cells[i * pitch_of(tile.shape)].field[f] = has_bit(run.exists, i) ? values[i] : outside;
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
  for (int i = 0; i < kRun; ++i) rows[i] = min(max(row + i - margin, 0), size - 2 * margin - 1);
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
  for (int i = 0; i < kRun; ++i) weights[i] = unless_hidden(weights[i], upstream[i]);
}

// Writes the windows of a run that have a bit in `owned` to the map and its terms.
template <class Real>
HF_FUNCTION void store_map(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                           HF_THREAD const Tile<Real>& tile, ColumnRun run, uint32_t owned,
                           HF_THREAD const Real (&mask)[kRun],
                           HF_THREAD const Real (&half_dissimilarities)[kRun]) {
  Real l1[kRun] = {};
  if (problem.l1_factor != 0 || present(problem.l1_term)) {
    int rows[kRun];
    clamped_rows(run.row, 0, problem.extents.rows, rows);
    const Pixels<Real, kRun> pixels =
        read_pixels(problem, buffers, tile.range, tile.plane, tile.slice, rows, run.column);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) l1[i] = magnitude(pixels.x[i] - pixels.y[i]) / tile.range;
  }
  for (int slot = kResult; slot <= kSsimTerm; ++slot) {
    HF_CONSTANT Layout& layout = result_layout(problem, slot);
    if (!present(layout)) continue;
    const Formula<Real> formula = formula_of(problem, slot);
    HF_DEVICE Real* out = result_buffer<Real>(buffers, slot) +
                          offset_of(layout, tile.plane, tile.slice - problem.slice_margin,
                                    run.row - problem.margin, run.column - problem.margin);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i, out += layout.row) {
      if (!has_bit(owned, i)) continue;
      *out = mask[i] == 0 ? formula.bias : apply(formula, 2 * half_dissimilarities[i], l1[i]);
    }
  }
}

template <class Real, int Fields>
HF_FUNCTION void store_fields(HF_CONSTANT Pass<Real>& pass, HF_THREAD const Buffers& buffers,
                              HF_THREAD const Tile<Real>& tile, ColumnRun run,
                              HF_THREAD const Real (&values)[kRun][Fields]) {
  HF_DEVICE Real* out = buffer_of<Real>(buffers, kFieldsOut) + pass.first_field +
                        offset_of(pass.fields, tile.plane, tile.slice, run.row, run.column);
  HF_UNROLL
  for (int i = 0; i < kRun; ++i) {
    HF_UNROLL
    for (int f = 0; f < Fields; ++f) {
      if (i < run.count && f < field_count<Real, Fields>(pass, tile.shape.to)) {
        out[i * pass.fields.row + f * pass.field_stride] = values[i][f];
      }
    }
  }
}

// Combines the filtered slopes with the pixels, which are read again rather than kept.
template <class Real, int Fields>
HF_FUNCTION void store_gradients(HF_CONSTANT Problem<Real>& problem,
                                 HF_THREAD const Buffers& buffers, HF_THREAD const Tile<Real>& tile,
                                 ColumnRun run, HF_THREAD const Real (&slopes)[kRun][Fields]) {
  int rows[kRun];
  clamped_rows(run.row, 0, problem.extents.rows, rows);
  const Pixels<Real, kRun> pixels =
      read_pixels(problem, buffers, tile.range, tile.plane, tile.slice, rows, run.column);
  Real mask[kRun];
  Real l1_weights[kRun];
  load_mask<(Fields > kCoverage)>(problem, buffers, tile, run, mask);
  HF_UNROLL
  for (int i = 0; i < kRun; ++i)
    l1_weights[i] = tile.weights.l1 * position_weight(mask[i], problem.writes_map != 0);
  if (problem.l1_factor != 0) apply_upstream(problem, buffers, tile, run, l1_weights);

  for (int image = 0; image < (present(problem.grad_y) ? 2 : 1); ++image) {
    const Real sign = image == 0 ? 1 : -1;
    Real gradients[kRun];
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const Real difference = difference_of(pixels.x[i], pixels.y[i], problem.mixing);
      const Real from_ssim =
          ssim_gradient(image == 0 ? slopes[i][kConstantForX] : slopes[i][kConstantForY],
                        slopes[i][kBySum], slopes[i][kByDifference],
                        shifted_sum(pixels.x[i], pixels.y[i], problem.mixing, tile.shift.sum),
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
