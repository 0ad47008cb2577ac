// What one lane of the exact routine does with each batch; walk.h describes the schedule.
#pragma once

#include "ops/similarity/exact/pending.h"
#include "ops/similarity/exact/reader.h"
#include "ops/similarity/outputs.h"

namespace halofuse {
namespace similarity {
namespace exact {

// Every `top` is that of a batch's window centres.
template <class Shape>
struct Lane {
  using Real = typename Shape::Real;
  enum : int32_t { kRun = Shape::kRun, kChunk = Shape::kChunk };
  enum : int32_t { kAnchor = kRun > 1 ? 1 : 0 };  // its place in a run
  template <int N>
  using Outputs = RunOutputs<Real, N, typename Shape::Calls>;

  Seat<Shape> seat;
  Reader<Real, typename Shape::Calls, false> reader;
  Pending<Shape, Shape::kKeepsInputs != 0> pending;
  Weights<Real> weights;
  bool sums_similarity;  // and the mask, in place of 1 - ssim and |x - y|
  Total<Real> sums[2];

  // These pass from one step of a batch to a later one.
  Level<Real> anchor;
  Inputs<Real, kChunk> kept;  // see kKeepsInputs
  Level<Real> run_anchor;
  Slopes<Real> run_slopes[kRun];
  Real run_terms[kRun];

  HF_FUNCTION void take_up(Piece piece, int lane) {
    seat.take(piece, lane);
    reader.plane = plane_at(problem().extents, piece.first_plane + seat.neighbour);
    reader.range = range_of(problem(), *reader.buffers, reader.plane);
    weights = weights_of(problem(), *reader.buffers, reader.plane, reader.range);
    sums[0] = sums[1] = Total<Real>{0, 0};
  }

  HF_FUNCTION void start_walk(int first_row) {
    if (seat.has_gradients() && seat.owns_column()) pending.start(seat, first_row);
  }

  // As a column: its moments, filtered down the rows. Its own comes last, to leave its anchor and
  // inputs.
  HF_FUNCTION void filter_columns(int top) {
    int turn = seat.second >= 0 ? 0 : 1;
    HF_NO_UNROLL
    do {
      filter_column(top, turn == 0 ? seat.second : seat.column, turn == 0 || seat.has_column());
    } while (++turn < 2);
  }

  // As a run of one row: filters the columns' moments along it, and evaluates its windows.
  HF_FUNCTION void filter_run(int top) {
    const int index = seat.is_active() ? seat.index : 0;
    const int row = int(uint32_t(index) % kRun);
    const int first = seat.column - seat.index + index - row;
    const int leftmost = seat.cell_of(first - radius());
    const int heaviest = leftmost + (kRun > 1 ? radius() + kAnchor : heaviest_tap(leftmost));
    run_anchor = seat.anchor_at(heaviest);

    // That column's mean is nearer the windows' than its anchor is.
    const Level<Real> pivot = run_anchor + seat.moments_at(row, heaviest).offset;
    Moments<Real> moments[kRun];
    clear(moments);
    HF_NO_UNROLL
    for (int chunk = 0; chunk < reach(); chunk += kChunk) {
      HF_UNROLL
      for (int j = chunk; j < chunk + kChunk; ++j) {
        if (j >= reach()) continue;
        add_to_run(j, seat.moments_at(row, leftmost + j), seat.anchor_at(leftmost + j) - pivot,
                   moments);
      }
    }
    evaluate_run(top + row, first, pivot, moments);
  }

  HF_FUNCTION void leave_windows() const {
    if (!seat.is_active()) return;
    const int row = int(uint32_t(seat.index) % kRun);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (seat.column - row + i < problem().extents.columns)
        seat.put_window(row, seat.cell - row + i, run_slopes[i], run_terms[i]);
    }
    if (seat.has_column()) seat.put_anchor(seat.cell, run_anchor);
    if (repeats_pixels(seat.border())) seat.blacken_padding();
  }

  // As a column: writes and adds up what needs no adjoint.
  HF_FUNCTION void record(int top) {
    const uint32_t owned = seat.owned_rows(top);
    if (owned == 0) return;
    const Outputs<kRun> outputs = outputs_at<kRun>(top, seat.column);
    typename Outputs<kRun>::Terms terms;
    outputs.read_weights(terms);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) terms.dissimilarities[i] = seat.term_at(i, seat.cell);
    const uint32_t centres = outputs.centres();
    Pair<Real> batch = outputs.record(terms, owned, centres);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (Shape::kHasExtras && sums_similarity && has_bit(owned & centres, i))
        batch.second += terms.mask[i];
    }
    add_to_sums(batch);
  }

  // As a column: collects the slopes of the windows that hold it, and hands them on to its pixels.
  // Those of padding go to its source.
  HF_FUNCTION void spread_slopes(int top) {
    if (!seat.owns_column()) return;
    Slopes<Real> slopes[kRun];
    collect_slopes(slopes);
    HF_NO_UNROLL
    for (int chunk = 0; chunk < reach(); chunk += kChunk) {
      const int first = top - radius() + chunk;
      const Inputs<Real, kChunk> inputs = anchored_inputs(first, seat.column);
      Real terms[kChunk];
      HF_UNROLL
      for (int j = 0; j < kChunk; ++j) {
        Slopes<Real> sum = no_slopes<Real>();
        HF_UNROLL
        for (int i = 0; i < kRun; ++i) {
          if (has_tap(chunk + j - i)) add(tap(chunk + j - i), slopes[i], sum);
        }
        terms[j] = gradient_at(sum, inputs.moments[j].offset);
      }
      pending.add(problem(), Span{first, min(int(kChunk), reach() - chunk)}, terms);
    }
  }

  // As a column: stores the gradients that no later batch reaches.
  HF_FUNCTION void finish_rows(int top) {
    if (!seat.owns_column()) return;
    top -= radius();
    const uint32_t owned = seat.owned_rows(top);
    Real gradients[kRun];
    pending.take(gradients);
    if (owned != 0)
      outputs_at<kRun>(top, seat.column).finish_gradient(image(), seat.piece.rows, gradients);
  }

  // With strides of 1 and then 16, these two leave a plane's sums with its first lane.
  HF_FUNCTION void leave_sums() const {
    if (!seat.is_active()) return;
    seat.put_anchor(seat.cell, Level<Real>{rounded(sums[0]), rounded(sums[1])});
  }

  HF_FUNCTION void collect_sums(int stride) {
    if (seat.index % (16 * stride) != 0) return;
    HF_NO_UNROLL
    for (int i = stride; i < min(16 * stride, seat.width - seat.index); i += stride) {
      const Level<Real> pair = seat.anchor_at(seat.cell + i);
      add_to_sums(Pair<Real>{pair.other, pair.own});
    }
  }

  // Of 1 - ssim and of |x - y| / data_range.
  HF_FUNCTION Pair<Real> sums_of_plane() const {
    return {rounded(sums[0]), rounded(sums[1]) / (sums_similarity ? 1 : reader.range)};
  }

 private:
  HF_FUNCTION HF_CONSTANT Problem<Real>& problem() const { return *reader.problem; }
  HF_FUNCTION Image image() const { return Shape::kImages > 1 ? reader.image : kImageX; }
  HF_FUNCTION int radius() const { return seat.radius(); }
  HF_FUNCTION int reach() const { return 2 * radius() + kRun; }  // how many inputs a run has
  HF_FUNCTION bool has_tap(int k) const { return within(k, 2 * radius() + 1); }
  HF_FUNCTION Real tap(int k) const { return problem().window.rows.taps[k]; }

  template <int N>
  HF_FUNCTION Outputs<N> outputs_at(int row, int column) const {
    return {reader.problem, reader.buffers, reader.plane, 0, reader.range, weights, row, column};
  }

  HF_FUNCTION void add_to_sums(Pair<Real> terms) {
    sums[0] = plus(sums[0], terms.first);
    sums[1] = plus(sums[1], terms.second);
  }

  static HF_FUNCTION void clear(HF_THREAD Moments<Real> (&run)[kRun]) {
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) run[i] = no_moments<Real>();
  }

  // Adds input j to each sum i of a run, with the tap j - i.
  HF_FUNCTION void add_to_run(int j, Moments<Real> input, Level<Real> distance,
                              HF_THREAD Moments<Real> (&run)[kRun]) const {
    const Moments<Real> terms = terms_of<Shape::kMasked>(input, distance);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (has_tap(j - i)) add(tap(j - i), terms, run[i]);
    }
  }

  HF_FUNCTION Inputs<Real, kChunk> about_anchor(Inputs<Real, kChunk> inputs) const {
    HF_UNROLL
    for (int j = 0; j < kChunk; ++j)
      inputs.moments[j].offset = (inputs.anchors[j] - anchor) + inputs.moments[j].offset;
    return inputs;
  }

  // With their offsets from the column's anchor.
  HF_FUNCTION Inputs<Real, kChunk> anchored_inputs(int top, int column) const {
    if (Shape::kKeepsInputs) return kept;
    return about_anchor(reader.template read<kChunk>(0, top, column));
  }

  // A pixel that weighs enough in that column of every window of the batch.
  HF_FUNCTION void choose_anchor(int top, int column) {
    if (kRun > 1) {
      anchor = Shape::kKeepsInputs ? kept.anchors[int(Shape::kRadius) + kAnchor]
                                   : reader.template read<1>(0, top + kAnchor, column).anchors[0];
      return;
    }
    Real most = 0;
    anchor = Level<Real>{0, 0};
    HF_NO_UNROLL
    for (int chunk = 0; chunk < reach(); chunk += kChunk) {
      const Inputs<Real, kChunk> inputs =
          Shape::kKeepsInputs ? kept
                              : reader.template read<kChunk>(0, top - radius() + chunk, column);
      HF_UNROLL
      for (int j = 0; j < kChunk; ++j) {
        if (!has_tap(chunk + j)) continue;
        const Real weight = tap(chunk + j) * inputs.moments[j].coverage;
        if (weight > most) anchor = inputs.anchors[j];
        most = max(most, weight);
      }
    }
  }

  HF_FUNCTION void filter_column(int top, int padded, bool has_cell) {
    const int column = min(padded, problem().extents.columns - 1);
    if (Shape::kKeepsInputs) kept = reader.template read<kChunk>(0, top - radius(), column);
    choose_anchor(top, column);
    if (Shape::kKeepsInputs) kept = about_anchor(kept);
    if (!has_cell) return;
    Moments<Real> moments[kRun];
    clear(moments);
    HF_NO_UNROLL
    for (int chunk = 0; chunk < reach(); chunk += kChunk) {
      const Inputs<Real, kChunk> inputs = anchored_inputs(top - radius() + chunk, column);
      HF_UNROLL
      for (int j = 0; j < kChunk; ++j)
        add_to_run(chunk + j, inputs.moments[j], no_moments<Real>().offset, moments);
    }
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) moments[i] = about_their_means<Shape::kMasked>(moments[i]);
    seat.put_with_copies(column, anchor, moments);
  }

  // Which column weighs most in the window that starts at this cell.
  HF_FUNCTION int heaviest_tap(int leftmost) const {
    int heaviest = 0;
    Real most = 0;
    for (int k = 0; k <= 2 * radius(); ++k) {
      const Real weight = tap(k) * seat.moments_at(0, leftmost + k).coverage;
      if (weight > most) heaviest = k;
      most = max(most, weight);
    }
    return heaviest;
  }

  // From sums about the pivot, to slopes about the run's anchor.
  HF_FUNCTION void evaluate_run(int row, int first, Level<Real> pivot,
                                HF_THREAD Moments<Real> (&moments)[kRun]) {
    const SsimScore<Real> score = {stabilisers_of(problem(), reader.range), image(),
                                   Shape::kAdjustsLuminance && problem().adjusts_luminance != 0};
    HF_CONSTANT Extents& size = problem().extents;
    const int margin = problem().margin;
    const int centres = is_centre(row, size.rows, margin) ? size.columns - 2 * margin : 0;
    Means<Real> means[kRun];
    uint32_t cancel = 0;
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      moments[i] = about_their_means<Shape::kMasked>(moments[i]);
      means[i] = means_of(pivot, moments[i].offset);
      if (score.cancellation(means[i], moments[i]) > 0) cancel |= 1U << i;
    }
    reader.mend_means(cancel, 0, row, first, false, means);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i)
      evaluate_window(i, outputs_at<1>(row, first + i), within(first + i - margin, centres),
                      means[i], moments[i], (run_anchor - pivot) - moments[i].offset, score);
  }

  HF_FUNCTION void evaluate_window(int i, Outputs<1> outputs, bool exists, Means<Real> means,
                                   Moments<Real> moments, Level<Real> to_anchor,
                                   SsimScore<Real> score) {
    typename Outputs<1>::Terms terms;
    outputs.read_weights(terms);
    const Real scale = Shape::kMasked ? inverse_coverage(moments.coverage) : 1;
    const bool has_derivatives = Shape::kHasExtras && present(problem().derivatives);
    const Real weight = weights.ssim / 4 * terms.counts[0] * terms.pixel_weights[0] * scale;
    const Evaluated<Real> window = score.evaluate(means, moments, has_derivatives ? 1 : weight);
    if (has_derivatives && seat.owns_window(outputs.row, outputs.column))
      outputs.store_derivatives(derivatives_of(means, window.slopes));
    const bool counts = exists && terms.mask[0] != 0;
    run_slopes[i] = counts ? moved(window.slopes, to_anchor) : no_slopes<Real>();
    run_terms[i] = Shape::kHasExtras && sums_similarity ? window.score : window.term;
  }

  // The adjoint along the rows, about this column's anchor.
  HF_FUNCTION void collect_slopes(HF_THREAD Slopes<Real> (&slopes)[kRun]) const {
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) slopes[i] = no_slopes<Real>();
    HF_NO_UNROLL
    for (int chunk = 0; chunk <= 2 * radius(); chunk += kChunk) {
      HF_UNROLL
      for (int k = chunk; k < chunk + kChunk; ++k) {
        if (has_tap(k)) collect_window(k, tap(2 * radius() - k), slopes);
      }
    }
    const int width = problem().extents.columns;
    if (!may_be_repeated(seat.column, width, radius(), seat.border())) return;
    HF_NO_UNROLL
    for (int k = 0; k <= 2 * radius(); ++k) {
      collect_window(k,
                     folded_tap(problem().window.rows.taps, radius(), width, seat.border(),
                                seat.column, seat.column - radius() + k),
                     slopes);
    }
  }

  HF_FUNCTION void collect_window(int k, Real weight,
                                  HF_THREAD Slopes<Real> (&slopes)[kRun]) const {
    const int cell = seat.cell - radius() + k;
    const Level<Real> distance = anchor - seat.anchor_at(cell);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) add(weight, moved(seat.slopes_at(i, cell), distance), slopes[i]);
  }
};

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
