// What a thread of the streaming kernel does with each batch; stream.h describes the schedule.
#pragma once

#include "ops/similarity/gpu/stream_extras.h"
#include "ops/similarity/gpu/stream_filters.h"
#include "ops/similarity/gpu/stream_maps.h"

namespace halofuse {
namespace similarity {

// Every `row` is the image's, and the first of a batch.
template <class Shape>
struct StreamThread {
  using Real = typename Shape::Real;
  enum : int32_t { kRadius = Shape::kRadius, kRows = Shape::kRows };
  using Io = StreamIo<Shape>;
  using Extras = StreamExtras<Shape>;
  using Shared = typename Shape::Shared;

  // The bits of `flags`. Each thread has a column of the strip, unless the strip is narrow, and
  // the last few also have one input each of the side halos, whose place fills the higher bits.
  enum Flag : int32_t {
    kHasColumn,
    kColumnHasSource,
    kColumnIsCentre,
    kOwnsColumn,
    kHasHalo,
    kHaloHasSource,
    kFollowsAChannel,
    kHaloRow = 8,
    kHaloIndex = 16,
  };

  // Which rows of a batch count. The bits of `owned` start at the gradients' first row.
  struct Batch {
    uint32_t owned;
    uint32_t centres;
    bool folds;
  };

  // This thread's window centres in a batch, and what other tensors hold there.
  struct Centres {
    Positions<kRows> at;
    Bits<Real> mask[kRows];
    Real upstream[kRows];
    typename Extras::Fetched extras;
    typename Io::template Fetched<kRows> pixels;
  };

  Io io;
  Span rows;
  Span plain_rows;  // where a batch may start for all of its rows to count, and none to fold
  int thread_id;
  int flags;
  int column;  // these two are in the image: padding stands for its source
  int halo_column;
  typename Io::template Fetched<kRows> inputs;
  typename Io::template Fetched<1> halo_input;
  ColumnFilter<Real, kRadius> filters[Shape::kMoments + Shape::kSlopes];
  RunningSum<Real> half_dissimilarity;
  RunningSum<Real> l1;
  Pair<Real> doubts;
  StreamMaps<Shape> maps;

  HF_FUNCTION HF_CONSTANT Problem<Real>& problem() const { return io.pass->problem; }
  HF_FUNCTION bool writes_map() const {
    return !Shape::kHasGradient && Shape::result() >= kPlainMap;
  }
  HF_FUNCTION Guard<Real> guard() const {
    HF_SHARED const Guard<Real>& kept = io.shared->guard;
    return {kept.most_reach, kept.share, kept.clipped_share, kept.first_doubt, io.shared->range};
  }
  HF_FUNCTION bool has(Flag flag) const { return has_bit(uint32_t(flags), flag); }
  HF_FUNCTION uint32_t rows_if(Flag flag, uint32_t bits) const { return has(flag) ? bits : 0; }

  HF_FUNCTION void take_up(HF_THREAD const StreamStrip& strip) {
    const int width = problem().extents.columns;
    const Border border = Shape::border();
    rows = strip.rows;
    const int first = max(rows.first, int(kRadius)) + 2 * kRadius;
    plain_rows = Span{first, max(rows.first + rows.count - (kRows - 1) - first, 0)};

    const int own = strip.left + thread_id;
    column = source_of(own, width, border);
    if (thread_id < strip.width) {
      flags = 1 << kHasColumn | int(column >= 0) << kColumnHasSource |
              int(is_centre(own, width, problem().margin)) << kColumnIsCentre |
              int(within(own - strip.columns.first, strip.columns.count)) << kOwnsColumn;
    }
    if (Shape::kHasExtras && follows_a_channel(problem(), strip.plane))
      flags |= 1 << kFollowsAChannel;
    const int index = kGroupSize - 1 - thread_id;
    if (index >= 2 * kRadius * kRows) return;
    const int row = index / (2 * kRadius);
    const int offset = index % (2 * kRadius) - kRadius;
    const int beside = offset < 0 ? offset : strip.width + offset;
    halo_column = source_of(strip.left + beside, width, border);
    flags |= 1 << kHasHalo | int(halo_column >= 0) << kHaloHasSource | row << kHaloRow |
             Shape::staged_at(row, beside) << kHaloIndex;
  }

  HF_FUNCTION Batch batch_at(int row) const {
    if (within(row - plain_rows.first, plain_rows.count)) return {~0U, ~0U, false};
    const int first = max(rows.first - Shape::kCentreHalo, +problem().margin);
    const int end = min(rows.first + rows.count + Shape::kCentreHalo,
                        problem().extents.rows - problem().margin);
    return {bits_within(row - 2 * kRadius - rows.first, 2 * kRadius + kRows, rows.count),
            bits_within(row - kRadius - first, kRows, end - first),
            Shape::kHasGradient && batch_folds<Shape>(problem(), row - kRadius)};
  }

  HF_FUNCTION void fetch_inputs(int row) {
    const int height = problem().extents.rows;
    inputs = io.fetch_pixels(
        sources_from<kRows>(row, height, Shape::border(), column, has(kColumnHasSource)),
        Shape::kAdjustsLuminance);
    halo_input = decltype(halo_input){};  // or it would hold its registers all through the batch
    if (!has(kHasHalo)) return;
    halo_input = io.fetch_pixels(sources_from<1>(row + (flags >> kHaloRow & 0xff), height,
                                                 Shape::border(), halo_column, has(kHaloHasSource)),
                                 Shape::kAdjustsLuminance);
  }

  // Returns the weighted |x - y| of each pixel in `distances`.
  template <int N>
  HF_FUNCTION void stage(typename Io::template Fetched<N> fetched, int first,
                         HF_THREAD Real (&distances)[N]) const {
    HF_SHARED Shared& shared = *io.shared;
    const Shift<Real> shift = {shared.shift.sum, shared.shift.difference};
    Real mask[N];
    const Pixels<Real, N> pixels = io.pixels_of(fetched, mask);
    Real adjusted[N];
    if (Shape::kAdjustsLuminance) io.adjusted_differences(fetched, adjusted);
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      const int at = first + i * Shape::kStagedPitch;
      const Real difference = pixels.difference[i];
      shared.staged[at].sum = shifted_sum(pixels.x[i], pixels.y[i], problem().mixing, shift.sum);
      shared.staged[at].difference = io.pass->sign * difference - shift.difference;
      if (Shape::kHasFifth) shared.staged_fifth[at] = Shape::kMasked ? mask[i] : adjusted[i];
      distances[i] = position_weight(mask[i], writes_map()) * magnitude(difference);
    }
  }

  HF_FUNCTION void stage_inputs(Batch batch) {
    if (has(kHasHalo)) {
      Real unused[1];
      stage(halo_input, flags >> kHaloIndex, unused);
    }
    if (!has(kHasColumn)) return;
    Real distances[kRows];
    stage(inputs, Shape::staged_at(0, thread_id), distances);
    if (!Shape::kHasExtras && Shape::result() == kLossSums)
      l1.add(rows_if(kOwnsColumn, batch.owned >> 2 * kRadius), distances);
    if (Shape::kKeepsDistances && Shape::result() == kLossMap) maps.keep(distances);
  }

  // Which of the centres' rows have a pixel that this thread owns.
  HF_FUNCTION uint32_t owned_centres(Batch batch) const {
    return rows_if(kOwnsColumn, batch.owned >> kRadius);
  }

  HF_FUNCTION Centres fetch_centres(int row, Batch batch) const {
    Centres centres = {positions_from<kRows>(row, column, rows_if(kColumnIsCentre, batch.centres)),
                       {},
                       {},
                       {},
                       {}};
    if (Shape::kMasked) fetch(io.view(kMask), centres.at, centres.mask);
    io.read_upstream(centres.at, centres.upstream);
    if (!Shape::kHasExtras) return centres;
    // With no gradient there is no later stage, so the pixels' terms are finished here too.
    Positions<kRows> owned = centres.at;
    owned.live = owned_centres(batch);
    centres.extras = Extras{io}.fetch_weights(Shape::kHasGradient ? centres.at : owned,
                                              rows_if(kFollowsAChannel, owned.live));
    if (!Shape::kHasGradient) centres.pixels = io.fetch_pixels(owned, io.has(kAdjusted));
    return centres;
  }

  // Takes the batch down the column. It completes the windows that are centred from `row` on.
  HF_FUNCTION void filter_column(int row, Batch batch, HF_THREAD const Centres& centres) {
    HF_SHARED Shared& shared = *io.shared;
    Real values[kRows][4];  // the moments, and then the slopes
    Real fifth[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int at = Shape::cell_at(i, thread_id);
      read_cell(shared.cells[at], values[i]);
      HF_UNROLL
      for (int f = 0; f < 4; ++f)
        values[i][f] =
            filters[f].push(flipped(problem().window.rows.taps, Shape::kRadius), values[i][f]);
      fifth[i] = Shape::kHasFifth ? filters[Shape::kMoments - 1].push(
                                        flipped(problem().window.rows.taps, Shape::kRadius),
                                        shared.fifth_cells[at])
                                  : 1;
    }
    if (row + kRows <= rows.first - Shape::kCentreHalo) return;
    Real mask[kRows];
    Real halves[kRows];
    Real counts[kRows];
    read_counts(centres, mask, counts);
    evaluate(centres, fifth, mask, counts, values, halves, is_watched(row));

    Positions<kRows> owned = centres.at;
    owned.live = owned_centres(batch);
    if (Shape::kHasExtras && !Shape::kHasGradient) {
      Real distances[kRows];
      Extras{io}.record_terms(owned, centres.at.live, centres.extras, centres.pixels,
                              centres.upstream, halves, distances);
      if (Shape::result() == kLossSums) l1.add(owned.live, distances);
      if (writes_map()) return;
    } else if (Shape::kHasExtras) {
      Extras{io}.record_windows(owned, centres.at.live, centres.extras, mask, centres.upstream,
                                halves);
    }
    owned.live &= centres.at.live;
    if (Shape::kHasDerivatives) maps.store_derivatives(io, owned, values);
    if (writes_map()) return maps.store(io, owned, mask, halves);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) halves[i] *= counts[i];
    if (Shape::result() != kNoResult) half_dissimilarity.add(owned.live, halves);
    if (batch.folds) {
      filter_slopes_down(&shared.folded_taps[0], Shape::kTaps, values);
    } else if (Shape::kHasGradient) {
      filter_slopes_down(&problem().window.rows.taps[0], 0, values);
    }
  }

  // The guard looks at the third row of every other batch, from the strip's first own row on.
  HF_FUNCTION bool is_watched(int row) const {
    return uint32_t(row + 2 + 4 * kRows - rows.first) / kRows % 2 == 0;
  }

  // The mask at the centres, and how much each window counts.
  HF_FUNCTION void read_counts(HF_THREAD const Centres& centres, HF_THREAD Real (&mask)[kRows],
                               HF_THREAD Real (&counts)[kRows]) const {
    if (Shape::kMasked) decode_mask(Shape::type_of(kMask), centres.mask, mask);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (!Shape::kMasked) mask[i] = 1;
      counts[i] = position_weight(mask[i], Shape::Known::is_map());
    }
    if (Shape::kHasExtras) Extras{io}.weigh(centres.extras, counts);
  }

  // Turns the windows' moments into their slopes. Also gives half of their 1 - ssim.
  HF_FUNCTION void evaluate(HF_THREAD const Centres& centres, HF_THREAD const Real (&fifth)[kRows],
                            HF_THREAD const Real (&mask)[kRows],
                            HF_THREAD const Real (&counts)[kRows],
                            HF_THREAD Real (&values)[kRows][4], HF_THREAD Real (&halves)[kRows],
                            bool looks) {
    HF_SHARED const Shared& shared = *io.shared;
    Real reaches[kRows];
    Real furthest = 0;
    const Shift<Real> shift = {shared.shift.sum, shared.shift.difference};
    const Stabilisers<Real> stabilisers = {shared.stabilisers.luminance,
                                           shared.stabilisers.contrast};
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Real scale = Shape::kMasked ? inverse_coverage(fifth[i]) : 1;
      const bool has_slopes = Shape::kMasked ? counts[i] != 0 : has_bit(centres.at.live, i);
      Real weight = has_slopes ? counts[i] * shared.weights.ssim * centres.upstream[i] * scale : 0;
      if (Shape::kHasDerivatives) weight = 1;
      HF_THREAD Real(&m)[4] = values[i];
      HF_UNROLL
      for (int f = 0; f < 4; ++f) m[f] *= scale;
      const Similarity<Real> at =
          similarity_of_moments<Shape::kAdjustsLuminance != 0>(m, fifth[i], shift, stabilisers);
      halves[i] = at.half_dissimilarity;
      const Real sum_squared = m[kSumSquared];
      const Real difference_squared = m[kDifferenceSquared];
      const bool exists = has_bit(centres.at.live, i);
      reaches[i] = reach_of(sum_squared, difference_squared);
      if (exists) furthest = at_least(reaches[i], furthest);
      if (watches_mean<Real>() && i == 2 && exists && looks)
        doubts = added(
            doubts, mask[i],
            doubts_of(at, sum_squared, difference_squared, reaches[i] == reaches[0], guard()));
      if (Shape::kAdjustsLuminance) {
        Real slopes[5];
        adjusted_slopes_of(at, weight, weight, slopes);
        HF_UNROLL
        for (int f = 0; f < 4; ++f) m[f] = slopes[f];
      } else {
        slopes_of(at, weight, weight, m);
      }
    }
    if (furthest > shared.guard.most_reach) doubts.first = kGraveDoubt;
  }

  // Row i of the batch has the taps from i * pitch on.
  template <class Taps>
  HF_FUNCTION void filter_slopes_down(Taps taps, int pitch, HF_THREAD Real (&slopes)[kRows][4]) {
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      Real filtered[4] = {};
      HF_UNROLL
      for (int f = 0; f < Shape::kSlopes; ++f) {
        filtered[f] = filters[Shape::kMoments + f].push(taps + i * pitch, slopes[i][f]);
      }
      write_cell(io.shared->cells[Shape::cell_at(i, thread_id)], filtered);
    }
  }

  HF_FUNCTION void store_gradient(Positions<kRows> at, typename Io::template Fetched<kRows> fetched,
                                  typename Extras::Fetched extras,
                                  HF_THREAD const Real (&upstream)[kRows]) {
    HF_SHARED const Shared& shared = *io.shared;
    Real slopes[kRows][4];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i)
      read_cell(shared.cells[Shape::cell_at(i, thread_id)], slopes[i]);

    Real mask[kRows];
    const Pixels<Real, kRows> pixels = io.pixels_of(fetched, mask);
    Real differences[kRows];
    Real gradients[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Real mixing = problem().mixing;
      differences[i] = pixels.difference[i];
      gradients[i] =
          ssim_gradient(slopes[i][kConstantForX], slopes[i][kBySum], slopes[i][kByDifference],
                        shifted_sum(pixels.x[i], pixels.y[i], mixing, shared.shift.sum),
                        io.pass->sign * differences[i] - shared.shift.difference);
    }
    if (!Shape::kHasExtras) return finish_pixels(at, mask, upstream, differences, gradients);
    if (io.has(kAdjusted)) io.adjusted_differences(fetched, differences);
    Real distances[kRows];
    Extras{io}.finish_pixels(at, extras, fetched.slopes, mask, upstream, differences, gradients,
                             slopes, distances);
    if (Shape::result() == kLossSums) l1.add(at.live, distances);
  }

  // Applies the mask to SSIM's gradients, adds those of the L1 term, and stores them.
  HF_FUNCTION void finish_pixels(Positions<kRows> at, HF_THREAD const Real (&mask)[kRows],
                                 HF_THREAD const Real (&upstream)[kRows],
                                 HF_THREAD const Real (&differences)[kRows],
                                 HF_THREAD Real (&gradients)[kRows]) const {
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) gradients[i] *= mask[i];
    if (problem().l1_factor != 0) {
      HF_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Real weight = position_weight(mask[i], Shape::Known::is_map()) * upstream[i];
        gradients[i] += l1_gradient(differences[i], weight * io.shared->weights.l1);
      }
    }
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (mask[i] == 0) gradients[i] = 0;
    }
    io.store_gradient(kGradX, at, gradients);
  }

  // Takes in the inputs from this row on. They complete the windows kRadius rows above them, and
  // the gradients twice as far above.
  HF_FUNCTION void run_batch(int row) {
    HF_SHARED Shared& shared = *io.shared;
    const int run_row = int(uint32_t(thread_id) % kRows);
    const int run_column = thread_id - run_row;
    const Batch batch = batch_at(row);

    if (!Shape::kFetchesAhead) fetch_inputs(row);
    stage_inputs(batch);
    if (!Shape::kHasGradient && row + kRows < rows.first + rows.count + kRadius)
      fetch_inputs(row + kRows);
    const Centres centres = fetch_centres(row - kRadius, batch);
    group_barrier();
    if (batch.folds) fold_taps<Shape>(problem(), shared, row - kRadius, thread_id);
    if (has(kHasColumn))
      filter_moments_along<Shape>(problem().window.rows.taps, shared, run_row, run_column);
    group_barrier();
    if (has(kHasColumn)) filter_column(row - kRadius, batch, centres);
    if (!Shape::kHasGradient) return;

    if (Shape::kFetchesAhead) fetch_inputs(row + kRows);
    const int finished = row - 2 * kRadius;
    if (finished + kRows <= rows.first) return;
    group_barrier();
    filter_slopes_along<Shape>(flipped(problem().window.rows.taps, Shape::kRadius), shared, run_row,
                               run_column, has(kHasColumn));
    const Positions<kRows> owned =
        positions_from<kRows>(finished, column, rows_if(kOwnsColumn, batch.owned));
    const typename Io::template Fetched<kRows> pixels =
        io.fetch_pixels(owned, Shape::kHasExtras && io.has(kAdjusted));
    typename Extras::Fetched extras = {};
    if (Shape::kHasExtras) extras = Extras{io}.fetch_weights(owned, owned.live);
    Real upstream[kRows];
    io.read_upstream(
        positions_from<kRows>(finished, column, problem().l1_factor != 0 ? owned.live : 0),
        upstream);
    group_barrier();
    if (repeats_pixels(Shape::border())) fold_columns<Shape>(shared, thread_id);
    if (has(kOwnsColumn)) store_gradient(owned, pixels, extras, upstream);
  }
};

}  // namespace similarity
}  // namespace halofuse
