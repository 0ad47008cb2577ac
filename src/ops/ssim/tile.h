// The general GPU kernel: any window, padding, mask, dtype and strides, on CUDA and Metal.
//
// A group loads a tile with its halos into shared memory and shrinks it in place, one filter at a
// time. For the default window that is 45 x 45 inputs, 35 x 35 window centres and 25 x 25
// gradients. pass.h says which of the steps a launch runs.
#pragma once

#include "ops/ssim/tile_io.h"

namespace halofuse {
namespace ssim {

template <class Real, bool Masked>
struct TileKernel {
  enum : int32_t { kFields = Masked ? 5 : 4 };
  using TileCell = Cell<Real, kFields>;
  enum : int32_t { kCells = (kSharedBytes - 2 * kShiftSamples * sizeof(Real)) / sizeof(TileCell) };

  using Parameters = Pass<Real>;
  struct Shared {
    TileCell cells[kCells];
    Real samples[2 * kShiftSamples];
  };

  static HF_FUNCTION int centres_of(HF_CONSTANT TileAxis& axis) {
    return axis.owned + 2 * axis.adjoint;
  }
  static HF_FUNCTION int inputs_of(HF_CONSTANT TileAxis& axis) {
    return centres_of(axis) + 2 * axis.forward;
  }

  // Passes that exchange fields must agree on the shift, so they sample the whole plane.
  static HF_FUNCTION Shift<Real> find_shift(HF_CONSTANT Parameters& pass,
                                            HF_THREAD const Buffers& buffers,
                                            HF_THREAD const Tile<Real>& tile,
                                            HF_SHARED Shared& shared, int member) {
    HF_CONSTANT Extents& extents = pass.problem.extents;
    if (member < kShiftSamples) {
      Span rows = {0, extents.rows};
      Span columns = {0, extents.columns};
      if (pass.from == kImages && pass.to == kOutputs) {
        rows = clipped_span(tile.top, pass.rows.owned, extents.rows);
        columns = clipped_span(tile.left, pass.columns.owned, extents.columns);
      }
      store_sample(shared.samples, member,
                   sample_box(pass.problem, buffers, tile.range, tile.plane,
                              Span{0, extents.slices}, rows, columns, member));
    }
    group_barrier();
    return choose_shift(pass.problem, buffers, tile.plane, shared.samples);
  }

  // Returns this thread's share of the sum of |x - y|.
  static HF_FUNCTION Real load_tile(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                    HF_THREAD const Tile<Real>& tile, HF_SHARED TileCell* cells,
                                    int member) {
    const int height = inputs_of(pass.rows);
    const int width = inputs_of(pass.columns);
    const int top = tile.top - pass.rows.adjoint - pass.rows.forward;
    const int left = tile.left - pass.columns.adjoint - pass.columns.forward;
    Real l1 = 0;
    for (int task = member; task < width * ceil_div(height, kLoadRun); task += kGroupSize) {
      const int index = int(uint32_t(task) / uint32_t(width));
      const int row = index * kLoadRun;
      const int column = task - index * width;
      const InputRun run = input_run(pass, top + row, left + column);
      HF_SHARED TileCell* first = cells + (row * pass.pitch + column);
      if (pass.from == kImages) {
        l1 += load_images(pass, buffers, tile, run, height - row, first);
      } else {
        load_fields(pass, buffers, tile, run, height - row, first);
      }
    }
    return l1;
  }

  // Turns a run's moments into its slopes, and writes the map. Returns the weighted sum of
  // 1 - ssim over the centres that the tile owns.
  static HF_FUNCTION Real evaluate(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                   HF_THREAD const Tile<Real>& tile, ColumnRun run, Real weight,
                                   HF_THREAD Real (&values)[kRun][kFields]) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    const bool column_counts = is_centre(run.column, problem.extents.columns, problem.margin) &&
                               is_centre(tile.slice, problem.extents.slices, problem.slice_margin);
    const bool owns_column = within(run.column - tile.left, pass.columns.owned);
    const Stabilisers<Real> stabilisers = stabilisers_of(problem, tile.range);
    Real mask[kRun];
    Real weights[kRun];
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) mask[i] = weights[i] = 0;
    if (column_counts) {
      load_mask<Masked>(problem, buffers, tile, run, mask);
      HF_UNROLL
      for (int i = 0; i < kRun; ++i)
        weights[i] = weight * share_of(mask[i], problem.writes_map != 0);
      apply_upstream(problem, buffers, tile, run, weights);
    }

    Real sum = 0;
    Real dissimilarities[kRun];
    uint32_t owned = 0;
    uint32_t visible = 0;
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const Real scale = Masked ? inverse_coverage(values[i][kFields - 1]) : 1;
      const Similarity<Real> at = similarity(
          values[i][kSum] * scale, values[i][kDifference] * scale, values[i][kSumSquared] * scale,
          values[i][kDifferenceSquared] * scale, tile.shift, stabilisers);
      const bool counts = column_counts && i < run.count &&
                          is_centre(run.row + i, problem.extents.rows, problem.margin);
      const bool seen = counts && mask[i] != 0;
      Real slopes[4];
      slopes_of(at, weights[i] * scale, slopes);
      HF_UNROLL
      for (int f = 0; f < 4; ++f) values[i][f] = seen ? slopes[f] : 0;
      dissimilarities[i] = seen ? 2 * at.half_dissimilarity : 0;
      if (counts && owns_column && within(run.row + i - tile.top, pass.rows.owned)) {
        sum += mask[i] * dissimilarities[i];
        owned |= 1U << i;
        visible |= uint32_t(seen) << i;
      }
    }
    if (problem.writes_map && has_results(problem)) {
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if ((owned >> i & 1U) == 0) continue;
        store_map(problem, buffers, tile, run.row + i, run.column, (visible >> i & 1U) != 0,
                  dissimilarities[i]);
      }
    }
    return sum;
  }

  // The adjoint along one axis of `size`, for a run that starts at pixel `first`.
  static HF_FUNCTION void adjoint_run(HF_CONSTANT Problem<Real>& problem,
                                      HF_SHARED const TileCell* cells, Run run, int radius,
                                      int first, int size,
                                      HF_THREAD Real (&values)[kRun][kFields]) {
    if (run.count <= 0) return;
    if (slope_count(problem) == 3) {
      filter_run<3>(cells, run, problem.flipped_taps, radius, values);
    } else {
      filter_run<4>(cells, run, problem.flipped_taps, radius, values);
    }
    fold_run<4>(cells, run, problem.taps, radius, problem.border, first, size, values);
  }

  // Once every thread has read its inputs, puts each run's values in their place.
  static HF_FUNCTION void replace(HF_SHARED TileCell* cells, Run run,
                                  HF_THREAD const Real (&values)[kRun][kFields]) {
    group_barrier();
    store_run(cells, run, values);
    group_barrier();
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    HF_CONSTANT TileAxis& rows = pass.rows;
    HF_CONSTANT TileAxis& columns = pass.columns;
    HF_SHARED TileCell* cells = shared.cells;
    const int member = place.member;

    const uint32_t tiles_in_slice = uint32_t(rows.tiles) * uint32_t(columns.tiles);
    const uint32_t tiles_in_plane = tiles_in_slice * uint32_t(problem.extents.slices);
    const uint32_t plane_index = place.group / tiles_in_plane;
    const uint32_t tile_index = place.group % tiles_in_plane;
    const uint32_t in_slice = tile_index % tiles_in_slice;
    Tile<Real> tile = {plane_at(problem.extents, plane_index),
                       int(tile_index / tiles_in_slice),
                       int(in_slice / uint32_t(columns.tiles)) * rows.owned,
                       int(in_slice % uint32_t(columns.tiles)) * columns.owned,
                       range_of(problem, buffers),
                       {0, 0}};
    const Weights<Real> weights = weights_of(problem, buffers, tile.plane, tile.range);
    tile.shift = find_shift(pass, buffers, tile, shared, member);

    Pair<Real> sums = {0, load_tile(pass, buffers, tile, cells, member)};
    group_barrier();

    // `down` is the run of a column that `values` holds.
    Real values[kRun][kFields];
    Run down = run_of(member, centres_of(columns), 1, centres_of(rows), pass.pitch);
    if (pass.from != kSlopes) {
      if (columns.forward > 0) {
        const Run across = run_of(member, inputs_of(rows), pass.pitch, centres_of(columns), 1);
        if (across.count > 0)
          filter_run<kFields>(cells, across, problem.taps, columns.forward, values);
        replace(cells, across, values);
      }
      if (down.count > 0) filter_run<kFields>(cells, down, problem.taps, rows.forward, values);
    }
    if (evaluates(pass) && down.count > 0) {
      const ColumnRun centres = {tile.top - rows.adjoint + down.start,
                                 tile.left - columns.adjoint + down.line, down.count};
      sums.first = evaluate(pass, buffers, tile, centres, weights.ssim, values);
    }
    if (rows.adjoint + columns.adjoint > 0) {
      if (evaluates(pass)) replace(cells, down, values);
      if (columns.adjoint > 0) {
        const Run across = run_of(member, centres_of(rows), pass.pitch, columns.owned, 1);
        adjoint_run(problem, cells, across, columns.adjoint, tile.left + across.start,
                    problem.extents.columns, values);
        replace(cells, across, values);
      }
      down = run_of(member, columns.owned, 1, rows.owned, pass.pitch);
      adjoint_run(problem, cells, down, rows.adjoint, tile.top + down.start, problem.extents.rows,
                  values);
    }

    const ColumnRun owned = {tile.top + down.start, tile.left + down.line,
                             lesser(down.count, problem.extents.rows - tile.top - down.start)};
    if (owned.count > 0 && owned.column < problem.extents.columns) {
      if (pass.to != kOutputs) {
        store_fields(pass, buffers, tile, owned, values);
      } else if (present(problem.grad_x)) {
        store_gradients(problem, buffers, tile, owned, weights.l1, values);
      }
    }

    if (problem.writes_map || !has_results(problem)) return;
    if (pass.from != kImages && !evaluates(pass)) return;
    group_barrier();
    sums = group_sum(reinterpret_cast<HF_SHARED Real*>(cells), member, sums);
    if (member != 0) return;
    if (evaluates(pass)) {
      write_partial(problem.dissimilarity_sums, buffers, plane_index, tile_index, sums.first);
    }
    if (pass.from == kImages) {
      write_partial(problem.l1_sums, buffers, plane_index, tile_index, sums.second);
    }
  }
};

}  // namespace ssim
}  // namespace halofuse
