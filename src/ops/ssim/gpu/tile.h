// The tile kernel, for what cannot stream, such as volumes, float64 and windows of more than 15. It
// takes every option, dtype and stride, on CUDA and Metal.
//
// A group loads a tile with its halos into shared memory and shrinks it in place, one filter at a
// time. It then goes on to the tile below, through a short stack of them that shares one shift and
// one sum. pass.h says which of the steps a launch runs.
#pragma once

#include "ops/ssim/gpu/tile_outputs.h"

namespace halofuse {
namespace ssim {

template <class Real, TileFields Fields, class Shape = PlannedShape>
struct TileKernel {
  enum : int32_t { kFields = Fields, kSlopeFields = Fields == kAdjustedFields ? 5 : 4 };
  enum : int32_t { kGroupsPerCore = sizeof(Real) == 4 ? 3 : 1 };  // A double takes two registers.
  using Outputs = TileRun<Real, kFields>;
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

  static HF_FUNCTION void load_tile(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                    HF_THREAD const Tile<Real>& tile, HF_SHARED TileCell* cells,
                                    int thread_id) {
    const int height = inputs_of(tile.shape.rows);
    const int width = inputs_of(tile.shape.columns);
    const int top = tile.top - tile.shape.rows.adjoint - tile.shape.rows.forward;
    const int left = tile.left - tile.shape.columns.adjoint - tile.shape.columns.forward;
    for (int task = thread_id; task < width * ceil_div(height, kLoadRun); task += kGroupSize) {
      const int index = int(uint32_t(task) / uint32_t(width));
      const int row = index * kLoadRun;
      const int column = task - index * width;
      const InputRun run = input_run(pass, tile, top + row, left + column);
      HF_SHARED TileCell* first = cells + (row * pitch_of(tile.shape) + column);
      if (tile.shape.from == kImages) {
        load_images(pass.problem, buffers, tile, run, height - row, first);
      } else {
        load_fields(pass, buffers, tile, run, height - row, first);
      }
    }
  }

  // Turns a window's moments into its slopes. Returns its 1 - ssim.
  static HF_FUNCTION Real evaluate_window(Shift<Real> shift, Stabilisers<Real> stabilisers,
                                          Real weight, HF_THREAD Real (&values)[kFields]) {
    const Real scale =
        Fields > kPlainFields ? inverse_coverage(values[min<int>(kCoverage, kFields - 1)]) : 1;
    Real m[kFields];
    HF_UNROLL
    for (int f = 0; f < kFields; ++f) m[f] = values[f] * scale;
    if (Fields == kAdjustedFields) {
      const Similarity<Real> at =
          adjusted_similarity(m[kSum], m[kDifference], m[kSumSquared], m[kDifferenceSquared],
                              m[kFields - 1], shift, stabilisers);
      Real slopes[5];
      adjusted_slopes_of(at, weight * scale, slopes);
      HF_UNROLL
      for (int f = 0; f < kSlopeFields; ++f) values[f] = slopes[f];
      return 2 * at.half_dissimilarity;
    }
    const Similarity<Real> at = similarity(m[kSum], m[kDifference], m[kSumSquared],
                                           m[kDifferenceSquared], shift, stabilisers);
    Real slopes[4];
    slopes_of(at, weight * scale, slopes);
    HF_UNROLL
    for (int f = 0; f < 4; ++f) values[f] = slopes[f];
    return 2 * at.half_dissimilarity;
  }

  // Turns a run's moments into its slopes, and records the positions that the tile owns. Returns
  // their weighted sums of 1 - ssim and of |x - y|.
  static HF_FUNCTION Pair<Real> evaluate(HF_CONSTANT Problem<Real>& problem,
                                         HF_THREAD const Buffers& buffers,
                                         HF_THREAD const Tile<Real>& tile, ColumnRun run,
                                         HF_THREAD Real (&values)[kRun][kFields]) {
    HF_CONSTANT Extents& size = problem.extents;
    const bool has_centres = is_centre(run.column, size.columns, problem.margin) &&
                             is_centre(tile.slice, size.slices, problem.slice_margin);
    const uint32_t centres = bits_within(run.row - problem.margin, has_centres ? run.count : 0,
                                         size.rows - 2 * problem.margin);
    const bool owns_column =
        within(run.column - tile.left, min(tile.shape.columns.owned, size.columns - tile.left));
    const uint32_t owned = bits_within(run.row - tile.top, owns_column ? run.count : 0,
                                       min(tile.shape.rows.owned, tile.bottom - tile.top));
    const Outputs outputs = {&problem, &buffers, &tile, run};
    typename Outputs::Terms terms;
    outputs.read_weights(terms);
    const Stabilisers<Real> stabilisers = stabilisers_of(problem, tile.range);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const bool counts = has_bit(centres, i) && terms.mask[i] != 0;
      const Real weight = tile.weights.ssim * terms.counts[i] * terms.pixel_weights[i];
      terms.dissimilarities[i] =
          evaluate_window(tile.shift, stabilisers, counts ? weight : 0, values[i]);
    }
    return outputs.record(terms, owned, centres);
  }

  // The adjoint along one axis of `size`, for a run that starts at pixel `first`.
  static HF_FUNCTION void adjoint_run(HF_CONSTANT Problem<Real>& problem,
                                      HF_SHARED const TileCell* cells, Run run, int radius,
                                      int first, int size,
                                      HF_THREAD Real (&values)[kRun][kFields]) {
    if (run.count <= 0) return;
    if (present(problem.grad_y)) {
      filter_run<kSlopeFields>(cells, run, problem.flipped_taps, radius, values);
    } else {
      filter_run<kSlopeFields - 1>(cells, run, problem.flipped_taps, radius, values);
    }
    fold_run<kSlopeFields>(cells, run, problem.taps, radius, problem.border, first, size, values);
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
    Pair<Real> sums = {0, 0};
    load_tile(pass, buffers, tile, cells, thread_id);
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
      sums = evaluate(problem, buffers, tile, centres, values);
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
        Outputs{&problem, &buffers, &tile, owned}.store_gradients(values);
      }
    }
    return sums;
  }

  // Stack `index` of a plane.
  static HF_FUNCTION void run_stack(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                    HF_SHARED Shared& shared, Plane plane, uint32_t index,
                                    int thread_id) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    const uint32_t across = uint32_t(pass.stacks_across);
    const uint32_t in_slice = uint32_t(pass.stacks_down) * across;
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
    tile.shift = find_shift(pass, buffers, tile, shared, thread_id);

    Pair<Real> sums = {0, 0};
    for (; tile.top < tile.bottom; tile.top += tile.shape.rows.owned) {
      const Pair<Real> own =
          run_tile(pass, buffers, tile, shared.cells, compiler_no_hoist(thread_id));
      sums = {sums.first + own.first, sums.second + own.second};
      group_barrier();
    }

    if (problem.writes_map != 0 || !has_results(problem) || !evaluates(shape)) return;
    sums = group_sum(reinterpret_cast<HF_SHARED Real*>(shared.cells), thread_id, sums);
    if (thread_id != 0) return;
    const int64_t plane_index = index_of(problem.extents, plane);
    const int64_t partial = pass.first_partial + index;
    write_partial(problem.dissimilarity_sums, buffers, plane_index, partial, sums.first);
    write_partial(problem.l1_sums, buffers, plane_index, partial, sums.second / range);
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const uint32_t in_plane = uint32_t(pass.stacks_down * pass.stacks_across * pass.slices.count);
    const int64_t turns = channels_in_turn(pass.problem);
    HF_NO_UNROLL
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Plane plane = plane_at(pass.problem.extents, place.group / in_plane * turns + turn);
      run_stack(pass, buffers, shared, plane, place.group % in_plane, place.thread_id);
    }
  }
};

template <Stage From>
using DefaultVolumeKernel = TileKernel<float, kPlainFields, DefaultVolumeShape<From>>;

}  // namespace ssim
}  // namespace halofuse
