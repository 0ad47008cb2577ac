// The tile kernel, for what cannot stream: volumes, float64 and windows of more than 15. It takes
// any padding, mask, dtype and strides, on CUDA and Metal.
//
// A group loads a tile with its halos into shared memory and shrinks it in place, one filter at a
// time. It then goes on to the tile below, through a short stack of them that shares one shift and
// one sum. pass.h says which of the steps a launch runs.
#pragma once

#include "ops/ssim/gpu/tile_io.h"

namespace halofuse {
namespace ssim {

template <class Real, bool Masked, class Shape = PlannedShape>
struct TileKernel {
  enum : int32_t { kFields = Masked ? 5 : 4 };
  using TileCell = Cell<Real, kFields>;
  enum : int32_t { kCells = (kSharedBytes - 2 * kShiftSamples * sizeof(Real)) / sizeof(TileCell) };

  using Parameters = Pass<Real>;
  struct Shared {
    TileCell cells[kCells];
    Real samples[2 * kShiftSamples];
  };

  // Passes that exchange fields must agree on the shift, so they sample the whole plane.
  static HF_FUNCTION Shift<Real> find_shift(HF_CONSTANT Parameters& pass,
                                            HF_THREAD const Buffers& buffers,
                                            HF_THREAD const Tile<Real>& tile,
                                            HF_SHARED Shared& shared, int thread_id) {
    HF_CONSTANT Extents& extents = pass.problem.extents;
    if (thread_id < kShiftSamples) {
      Span rows = {0, extents.rows};
      Span columns = {0, extents.columns};
      if (tile.shape.from == kImages && tile.shape.to == kOutputs) {
        rows = Span{tile.top, tile.bottom - tile.top};
        columns = clipped_span(tile.left, tile.shape.columns.owned, extents.columns);
      }
      store_sample(shared.samples, thread_id,
                   sample_box(pass.problem, buffers, tile.range, tile.plane,
                              Span{0, extents.slices}, rows, columns, thread_id));
    }
    group_barrier();
    return choose_shift(pass.problem, buffers, tile.range, tile.plane, shared.samples);
  }

  // Returns this thread's share of the sum of |x - y|.
  static HF_FUNCTION Real load_tile(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                    HF_THREAD const Tile<Real>& tile, HF_SHARED TileCell* cells,
                                    int thread_id) {
    const int height = inputs_of(tile.shape.rows);
    const int width = inputs_of(tile.shape.columns);
    const int top = tile.top - tile.shape.rows.adjoint - tile.shape.rows.forward;
    const int left = tile.left - tile.shape.columns.adjoint - tile.shape.columns.forward;
    Real l1 = 0;
    for (int task = thread_id; task < width * ceil_div(height, kLoadRun); task += kGroupSize) {
      const int index = int(uint32_t(task) / uint32_t(width));
      const int row = index * kLoadRun;
      const int column = task - index * width;
      const InputRun run = input_run(pass, tile, top + row, left + column);
      HF_SHARED TileCell* first = cells + (row * pitch_of(tile.shape) + column);
      if (tile.shape.from == kImages) {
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
                                   HF_THREAD const Tile<Real>& tile, ColumnRun run,
                                   HF_THREAD Real (&values)[kRun][kFields]) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    const bool column_counts = is_centre(run.column, problem.extents.columns, problem.margin) &&
                               is_centre(tile.slice, problem.extents.slices, problem.slice_margin);
    const uint32_t counts = column_counts ? bits_within(run.row - problem.margin, run.count,
                                                        problem.extents.rows - 2 * problem.margin)
                                          : 0;
    const uint32_t owned =
        within(run.column - tile.left, tile.shape.columns.owned)
            ? counts & bits_within(run.row - tile.top, kRun,
                                   min(tile.shape.rows.owned, tile.bottom - tile.top))
            : 0;
    const Stabilisers<Real> stabilisers = stabilisers_of(problem, tile.range);
    Real mask[kRun];
    Real weights[kRun];
    load_mask<Masked>(problem, buffers, tile,
                      ColumnRun{run.row, column_counts ? run.column : 0, run.count}, mask);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i)
      weights[i] = tile.weights.ssim * position_weight(mask[i], problem.writes_map != 0);
    if (column_counts) apply_upstream(problem, buffers, tile, run, weights);

    Real sum = 0;
    Real halves[kRun];
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const Real scale = Masked ? inverse_coverage(values[i][kFields - 1]) : 1;
      const Similarity<Real> at = similarity(
          values[i][kSum] * scale, values[i][kDifference] * scale, values[i][kSumSquared] * scale,
          values[i][kDifferenceSquared] * scale, tile.shift, stabilisers);
      Real slopes[4];
      slopes_of(at, has_bit(counts, i) ? weights[i] * scale : 0, slopes);
      HF_UNROLL
      for (int f = 0; f < 4; ++f) values[i][f] = slopes[f];
      halves[i] = at.half_dissimilarity;
      if (has_bit(owned, i)) sum += mask[i] * halves[i];
    }
    if (problem.writes_map != 0 && has_results(problem) && owned != 0) {
      store_map(problem, buffers, tile, run, owned, mask, halves);
    }
    return 2 * sum;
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

  // Returns this thread's share of the tile's sums of 1 - ssim and of |x - y|.
  static HF_FUNCTION Pair<Real> run_tile(HF_CONSTANT Parameters& pass,
                                         HF_THREAD const Buffers& buffers,
                                         HF_THREAD const Tile<Real>& tile,
                                         HF_SHARED TileCell* cells, int thread_id) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    const TileAxis rows = tile.shape.rows;
    const TileAxis columns = tile.shape.columns;
    Pair<Real> sums = {0, load_tile(pass, buffers, tile, cells, thread_id)};
    group_barrier();

    // `down` is the run of a column that `values` holds.
    Real values[kRun][kFields];
    Run down = run_of(thread_id, centres_of(columns), 1, centres_of(rows), pitch_of(tile.shape));
    if (tile.shape.from != kSlopes) {
      if (columns.forward > 0) {
        const Run across =
            run_of(thread_id, inputs_of(rows), pitch_of(tile.shape), centres_of(columns), 1);
        if (across.count > 0)
          filter_run<kFields>(cells, across, problem.taps, columns.forward, values);
        replace(cells, across, values);
      }
      if (down.count > 0) filter_run<kFields>(cells, down, problem.taps, rows.forward, values);
    }
    if (evaluates(tile.shape) && down.count > 0) {
      const ColumnRun centres = {tile.top - rows.adjoint + down.start,
                                 tile.left - columns.adjoint + down.line, down.count};
      sums.first = evaluate(pass, buffers, tile, centres, values);
    }
    if (rows.adjoint + columns.adjoint > 0) {
      if (evaluates(tile.shape)) replace(cells, down, values);
      if (columns.adjoint > 0) {
        const Run across =
            run_of(thread_id, centres_of(rows), pitch_of(tile.shape), columns.owned, 1);
        adjoint_run(problem, cells, across, columns.adjoint, tile.left + across.start,
                    problem.extents.columns, values);
        replace(cells, across, values);
      }
      down = run_of(thread_id, columns.owned, 1, rows.owned, pitch_of(tile.shape));
      adjoint_run(problem, cells, down, rows.adjoint, tile.top + down.start, problem.extents.rows,
                  values);
    }

    const ColumnRun owned = {tile.top + down.start, tile.left + down.line,
                             min(down.count, tile.bottom - tile.top - down.start)};
    if (owned.count > 0 && owned.column < problem.extents.columns) {
      if (tile.shape.to != kOutputs) {
        store_fields(pass, buffers, tile, owned, values);
      } else if (rows.adjoint + columns.adjoint > 0) {
        store_gradients(problem, buffers, tile, owned, values);
      }
    }
    return sums;
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    const uint32_t across = uint32_t(pass.stacks_across);
    const uint32_t in_slice = uint32_t(pass.stacks_down) * across;
    const uint32_t in_plane = in_slice * uint32_t(pass.slices.count);
    const uint32_t plane_index = place.group / in_plane;
    const uint32_t index = place.group % in_plane;
    const Plane plane = plane_at(problem.extents, plane_index);
    const Real range = range_of(problem, buffers, plane);
    const TileShape shape = Shape::of(pass.shape);
    const int top =
        pass.rows.first + int(index % in_slice / across) * shape.rows.owned * pass.stack;
    Tile<Real> tile = {shape,
                       plane,
                       pass.slices.first + int(index / in_slice),
                       top,
                       int(index % across) * shape.columns.owned,
                       min(top + shape.rows.owned * pass.stack, pass.rows.first + pass.rows.count),
                       range,
                       {0, 0},
                       weights_of(problem, buffers, plane, range)};
    tile.shift = find_shift(pass, buffers, tile, shared, place.thread_id);

    Pair<Real> sums = {0, 0};
    for (; tile.top < tile.bottom; tile.top += tile.shape.rows.owned) {
      const Pair<Real> own =
          run_tile(pass, buffers, tile, shared.cells, compiler_no_hoist(place.thread_id));
      sums = {sums.first + own.first, sums.second + own.second};
      group_barrier();
    }

    if (problem.writes_map != 0 || !has_results(problem)) return;
    if (tile.shape.from != kImages && !evaluates(tile.shape)) return;
    sums = group_sum(reinterpret_cast<HF_SHARED Real*>(shared.cells), place.thread_id, sums);
    if (place.thread_id != 0) return;
    const int64_t partial = pass.first_partial + index;
    const bool counts = within(tile.slice - pass.counted_slices.first, pass.counted_slices.count);
    if (evaluates(shape))
      write_partial(problem.dissimilarity_sums, buffers, plane_index, partial, sums.first);
    if (shape.from == kImages)
      write_partial(problem.l1_sums, buffers, plane_index, partial,
                    counts ? sums.second / range : 0);
  }
};

template <Stage From>
using DefaultVolumeKernel = TileKernel<float, false, DefaultVolumeShape<From>>;

}  // namespace ssim
}  // namespace halofuse
