// How the tile kernel loads its cells, and hands fields on to a later pass. A thread holds a run of
// rows of one column, so that neighbouring threads touch neighbouring columns.
#pragma once

#include "ops/similarity/gpu/pass.h"
#include "ops/similarity/gpu/tile_filter.h"
#include "ops/similarity/guard.h"

namespace halofuse {
namespace similarity {

// What is the same for every thread of a tile.
template <class Real>
struct Tile {
  TileShape shape;
  Plane plane;
  int top;  // of the positions that it owns
  int left;
  int bottom;  // of its stack
  Real range;
  Shift<Real> shift;
  Weights<Real> weights;
  Guard<Real> guard;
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
  const int rows = pass.problem.extents.rows;
  if (row >= 0 && row + kLoadRun <= rows) return run;
  HF_UNROLL
  for (int i = 0; i < kLoadRun; ++i) {
    const int source_row = source_of(row + i, rows, border);
    run.source_rows[i] = max(source_row, 0);
    if (source_row < 0) run.exists &= ~(1U << i);
  }
  return run;
}

// Fills `count` cells from the images.
template <class Calls, class Real, int Fields>
HF_FUNCTION void load_images(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                             HF_THREAD const Tile<Real>& tile, HF_THREAD const InputRun& run,
                             int count, HF_SHARED Cell<Real, Fields>* cells) {
  const ColumnAccess<kLoadRun> access = column_of(0, run.source_rows, run.source_column);
  const Pixels<Real, kLoadRun> pixels =
      read_pixels<Calls>(problem, buffers, tile.range, tile.plane, access);
  Pixels<Real, kLoadRun> adjusted;
  if (Fields == kAdjustedFields) {
    adjusted = read_pixels<Calls>(problem, buffers, tile.range, tile.plane, access, true);
  }
  Real weights[kLoadRun];
  read_factors(buffers, kMask, Calls::mask_type(problem.mask), problem.mask, tile.plane, access,
               weights);
  HF_UNROLL
  for (int i = 0; i < kLoadRun; ++i) {
    if (i >= count) continue;
    const Real weight = has_bit(run.exists, i) ? weights[i] : 1;
    const bool seen = has_bit(run.exists, i) && weight != 0;
    const Real x = seen ? pixels.x[i] : 0;
    const Real y = seen ? pixels.y[i] : 0;
    const Real sum = shifted_sum(x, y, problem.mixing, tile.shift.sum);
    const Real difference = (seen ? pixels.difference[i] : 0) - tile.shift.difference;
    const Real moments[kAdjustedFields] = {
        weight * sum,
        weight * difference,
        weight * sum * sum,
        weight * difference * difference,
        weight,
        Fields == kAdjustedFields && seen ? weight * adjusted.difference[i] : 0};
    HF_UNROLL
    for (int f = 0; f < Fields; ++f) cells[i * pitch_of(tile.shape)].field[f] = moments[f];
  }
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
  const Real black[kAdjustedFields] = {sum, difference, sum * sum, difference * difference, 1, 0};
  const int64_t first = offset_of(pass.fields, tile.plane, 0, 0, run.source_column);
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

template <class Real, int Fields>
HF_FUNCTION void store_fields(HF_CONSTANT Pass<Real>& pass, HF_THREAD const Buffers& buffers,
                              HF_THREAD const Tile<Real>& tile, ColumnRun run,
                              HF_THREAD const Real (&values)[kRun][Fields]) {
  HF_DEVICE Real* out = buffer_of<Real>(buffers, kFieldsOut) +
                        offset_of(pass.fields, tile.plane, 0, run.row, run.column);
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

}  // namespace similarity
}  // namespace halofuse
