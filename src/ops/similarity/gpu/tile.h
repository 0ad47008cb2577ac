// The tile kernel, for what cannot stream, such as windows of more than 25. It
// takes every option, dtype and stride, on CUDA and Metal.
//
// A group loads a tile with its halos into shared memory and shrinks it in place, one filter at a
// time. It then goes on to the tile below, through a short stack of them that shares one shift and
// one sum. pass.h says which of the steps a launch runs.
#pragma once

#include "ops/similarity/gpu/tile_io.h"
#include "ops/similarity/outputs.h"

namespace halofuse {
namespace similarity {

template <class Real, TileFields Fields, class Known = NoFacts, bool Composites = false>
struct TileKernel {
  enum : int32_t { kFields = Fields, kSlopeFields = Fields == kAdjustedFields ? 5 : 4 };
  enum : int32_t { kGroupsPerCore = sizeof(Real) == 4 ? 3 : 1 };  // A double takes two registers.
  using Calls = TileCalls<Fields, Known, Composites>;
  using Outputs = RunOutputs<Real, kRun, Calls>;
  using TileCell = Cell<Real, kFields>;
  enum : int32_t { kCells = (kSharedBytes - 2 * kShiftSamples * sizeof(Real)) / sizeof(TileCell) };

  using Parameters = Pass<Real>;
  struct Shared {
    TileCell cells[kCells];
    Real samples[2 * kShiftSamples];
  };

  // Passes that exchange fields must agree on the shift, so they sample the whole plane.
  static HF_FUNCTION Sampled<Real> sample(HF_CONSTANT Parameters& pass,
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
                   take_sample<Calls>(pass.problem, buffers, tile.range, tile.plane, rows, columns,
                                      thread_id));
    }
    group_barrier();
    return summary_of<Real>(shared.samples);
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
        load_images<Calls>(pass.problem, buffers, tile, run, height - row, first);
      } else {
        load_fields(pass, buffers, tile, run, height - row, first);
      }
    }
  }

  static HF_FUNCTION Outputs outputs_of(HF_CONSTANT Problem<Real>& problem,
                                        HF_THREAD const Buffers& buffers,
                                        HF_THREAD const Tile<Real>& tile, ColumnRun run) {
    return {&problem, &buffers, tile.plane, 0, tile.range, tile.weights, run.row, run.column};
  }

  // Turns a window's moments into their means, and gives its slopes.
  static HF_FUNCTION Similarity<Real> evaluate_window(Shift<Real> shift,
                                                      Stabilisers<Real> stabilisers, Real weight,
                                                      HF_THREAD Real (&m)[kFields],
                                                      HF_THREAD Real (&slopes)[5]) {
    const Real scale =
        Fields > kPlainFields ? inverse_coverage(m[min<int>(kCoverage, kFields - 1)]) : 1;
    HF_UNROLL
    for (int f = 0; f < kFields; ++f) m[f] *= scale;
    const Similarity<Real> at =
        similarity_of_moments<Fields == kAdjustedFields>(m, m[kFields - 1], shift, stabilisers);
    if (Fields == kAdjustedFields) {
      adjusted_slopes_of(at, weight * scale, weight * scale, slopes);
      return at;
    }
    Real usual[4];
    slopes_of(at, weight * scale, weight * scale, usual);
    HF_UNROLL
    for (int f = 0; f < 4; ++f) slopes[f] = usual[f];
    return at;
  }

  // Turns a run's moments into its slopes, and records the positions that the tile owns. Returns
  // their weighted sums of 1 - ssim and of |x - y|.
  static HF_FUNCTION Pair<Real> evaluate(HF_CONSTANT Problem<Real>& problem,
                                         HF_THREAD const Buffers& buffers,
                                         HF_THREAD const Tile<Real>& tile, ColumnRun run,
                                         HF_THREAD Real (&values)[kRun][kFields],
                                         HF_THREAD Pair<Real>& doubts) {
    const Outputs outputs = outputs_of(problem, buffers, tile, run);
    const uint32_t centres = outputs.centres() & bits_within(0, kRun, run.count);
    const bool owns_column = within(
        run.column - tile.left, min(tile.shape.columns.owned, problem.extents.columns - tile.left));
    const uint32_t owned = bits_within(run.row - tile.top, owns_column ? run.count : 0,
                                       min(tile.shape.rows.owned, tile.bottom - tile.top));
    typename Outputs::Terms terms;
    outputs.read_weights(terms);
    const Stabilisers<Real> stabilisers = stabilisers_of(problem, tile.range);
    Real reaches[kRun];
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const bool counts = has_bit(centres, i) && terms.mask[i] != 0;
      const Real weight = tile.weights.ssim * terms.counts[i] * terms.pixel_weights[i];
      Real slopes[5];
      const Similarity<Real> at =
          evaluate_window(tile.shift, stabilisers, counts ? weight : 0, values[i], slopes);
      terms.dissimilarities[i] = 2 * at.half_dissimilarity;
      const Real sum_squared = values[i][kSumSquared];
      const Real difference_squared = values[i][kDifferenceSquared];
      reaches[i] = reach_of(sum_squared, difference_squared);
      if (has_bit(centres, i) && reaches[i] > tile.guard.most_reach) doubts.first = kGraveDoubt;
      if (watches_mean<Real>() && i == 2 && has_bit(centres, i))
        doubts = added(
            doubts, terms.mask[i],
            doubts_of(at, sum_squared, difference_squared, reaches[2] == reaches[0], tile.guard));
      HF_UNROLL
      for (int f = 0; f < kSlopeFields; ++f) values[i][f] = slopes[f];
    }
    return outputs.record(terms, owned, centres);
  }

  // Combines the filtered slopes with the pixels.
  static HF_FUNCTION void store_gradients(HF_CONSTANT Problem<Real>& problem,
                                          HF_THREAD const Buffers& buffers,
                                          HF_THREAD const Tile<Real>& tile, ColumnRun run,
                                          HF_THREAD const Real (&slopes)[kRun][kFields]) {
    const Outputs outputs = outputs_of(problem, buffers, tile, run);
    typename Outputs::Terms terms;
    outputs.read_weights(terms);
    const Pixels<Real, kRun> pair = outputs.pixels(false);
    Pixels<Real, kRun> compared = pair;
    if (Calls::has(problem.adjusted)) compared = outputs.pixels(true);

    HF_NO_UNROLL
    for (int image = kImageX; image < Calls::kImages; ++image) {
      if (!present(gradient_layout(problem, Image(image)))) continue;
      Real gradients[kRun];
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const Real difference = pair.difference[i] - tile.shift.difference;
        gradients[i] =
            ssim_gradient(image == kImageX ? slopes[i][kConstantForX] : slopes[i][kSlopeFields - 1],
                          slopes[i][kBySum], slopes[i][kByDifference],
                          shifted_sum(pair.x[i], pair.y[i], problem.mixing, tile.shift.sum),
                          image == kImageX ? difference : -difference);
        if (Calls::kExtras && image == kImageAdjusted)
          gradients[i] = Fields == kAdjustedFields ? slopes[i][kForAdjusted] : 0;
      }
      outputs.store_gradient(Image(image), Span{run.row, run.count}, terms,
                             image == kImageX ? pair : compared, gradients);
    }
  }

  // The adjoint along one axis of `size`, for a run that starts at pixel `first`.
  static HF_FUNCTION void adjoint_run(HF_CONSTANT Problem<Real>& problem,
                                      HF_SHARED const TileCell* cells, Run run, int radius,
                                      int first, int size,
                                      HF_THREAD Real (&values)[kRun][kFields]) {
    if (run.count <= 0) return;
    if (present(problem.grad_y)) {
      filter_run<kSlopeFields>(cells, run, flipped(problem.window.rows.taps, radius), radius,
                               values);
    } else {
      filter_run<kSlopeFields - 1>(cells, run, flipped(problem.window.rows.taps, radius), radius,
                                   values);
    }
    fold_run<kSlopeFields>(cells, run, problem.window.rows.taps, radius, problem.border, first,
                           size, values);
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
                                         HF_SHARED TileCell* cells, int thread_id,
                                         HF_THREAD Pair<Real>& doubts) {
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
          filter_run<kFields>(cells, across, problem.window.rows.taps, columns.forward, values);
        replace(cells, across, values);
      }
      if (down.count > 0)
        filter_run<kFields>(cells, down, problem.window.rows.taps, rows.forward, values);
    }
    if (evaluates(tile.shape) && down.count > 0) {
      const ColumnRun centres = {tile.top - rows.adjoint + down.start,
                                 tile.left - columns.adjoint + down.line, down.count};
      sums = evaluate(problem, buffers, tile, centres, values, doubts);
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

  // Stack `index` of a plane.
  static HF_FUNCTION void run_stack(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                    HF_SHARED Shared& shared, Plane plane, uint32_t index,
                                    int thread_id) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    const uint32_t across = uint32_t(pass.stacks_across);
    const Real range = range_of(problem, buffers, plane);
    const TileShape shape = known_shape<Known>(pass.shape);
    const int top = int(index / across) * shape.rows.owned * pass.stack;
    Tile<Real> tile = {shape,
                       plane,

                       top,
                       int(index % across) * shape.columns.owned,
                       min(top + shape.rows.owned * pass.stack, +problem.extents.rows),
                       range,
                       {0, 0},
                       weights_of(problem, buffers, plane, range),
                       {0, 0, 0, 0, 0}};
    const Sampled<Real> sampled = sample(pass, buffers, tile, shared, thread_id);
    tile.shift = shift_of(sampled, range);
    if (evaluates(shape)) {
      tile.guard = guard_of(problem, buffers, plane, range);
      tile.guard.first_doubt += doubt_of_samples(problem, sampled, range);
    }

    Pair<Real> sums = {0, 0};
    Pair<Real> doubts = {tile.guard.first_doubt, 0};
    for (; tile.top < tile.bottom; tile.top += tile.shape.rows.owned) {
      const Pair<Real> own =
          run_tile(pass, buffers, tile, shared.cells, compiler_no_hoist(thread_id), doubts);
      sums = Pair<Real>{sums.first + own.first, sums.second + own.second};
      group_barrier();
    }

    if (!evaluates(shape)) return;
    record_tile(problem, buffers, reinterpret_cast<HF_SHARED Real*>(shared.cells), thread_id, plane,
                index, Pair<Real>{sums.first, sums.second / range}, doubts);
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const uint32_t in_plane = uint32_t(pass.stacks_down * pass.stacks_across);
    const int64_t turns = channels_in_turn(pass.problem);
    HF_NO_UNROLL
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Plane plane = plane_at(pass.problem.extents, place.group / in_plane * turns + turn);
      run_stack(pass, buffers, shared, plane, place.group % in_plane, place.thread_id);
    }
  }
};

}  // namespace similarity
}  // namespace halofuse
