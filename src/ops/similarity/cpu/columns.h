// The columns of a CPU tile: where they lie in the caller's tensors and in the scratch rows.
#pragma once

#include "backends/cpu/rows.h"
#include "ops/similarity/cpu/scratch.h"
#include "ops/similarity/cpu/window.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
struct SsimColumns {
  using Span = similarity::Span;

  const similarity::Problem<Real>& problem;
  const Buffers& buffers;
  const similarity::CpuTile& tile;
  SsimScratch<Real>& scratch;
  int step = tile.channels;
  Real range = range_of(problem, buffers, tile.plane);
  SsimTaps<Real> taps{problem};
  Span owned = tile.columns;
  Span centres = widened(owned, has_gradient(problem) ? problem.radius : 0);
  Span inputs = widened(centres, problem.radius);
  Span loaded = overlap(inputs, 0);               // the inputs that are in the image
  Span counted = overlap(owned, problem.margin);  // the windows that count towards the value

  static Span widened(Span span, int halo) { return {span.first - halo, span.count + 2 * halo}; }

  // The part of a span that is at least `margin` from the image's edges.
  Span overlap(Span span, int margin) const {
    const int first = max(span.first, margin);
    const int last = min(span.first + span.count, problem.extents.columns - margin);
    return last > first ? Span{first, last - first} : Span{span.first, 0};
  }

  // A span's length in a flat row, and where it starts in that of another.
  int length(Span span) const { return span.count * step; }
  int index(Span span, Span row) const { return (span.first - row.first) * step; }

  Rows<Real> rows_of(similarity::Slot slot, const Layout& layout, int slice, Span span) const {
    return {buffers.at[slot], layout, tile.plane, slice, span.first, span.count, step};
  }

  // A map lacks the margin, which must also be taken off the index of a row.
  Rows<Real> map_rows(similarity::Slot slot, const Layout& layout, Span span) const {
    return rows_of(slot, layout, tile.slice - problem.window.slices.margin,
                   {span.first - problem.margin, span.count});
  }

  // Fills the scratch rows that hold what depends on a column's channel or place.
  void prepare() const {
    // The slices of a volume share their slopes, so they must agree on the shift.
    const Extents& size = problem.extents;
    const Span rows = problem.window.slices.radius > 0 ? Span{0, size.rows} : tile.rows;
    const Span columns = problem.window.slices.radius > 0 ? Span{0, size.columns} : owned;
    for (int channel = 0; channel < step; ++channel) {
      const Plane plane = {tile.plane.image, tile.plane.channel + channel};
      Real samples[2 * similarity::kShiftSamples];
      for (int i = 0; i < similarity::kShiftSamples; ++i)
        store_sample(samples, i,
                     similarity::take_sample<similarity::Serves<>>(
                         problem, buffers, range, plane, {0, size.slices}, rows, columns, i));
      const similarity::Sampled<Real> sampled = similarity::summary_of<Real>(samples);
      const similarity::Shift<Real> shift = shift_of(sampled, range);
      scratch.guards[channel] = guard_of(problem, buffers, plane, range);
      scratch.guards[channel].first_doubt += doubt_of_samples(problem, sampled, range);
      const similarity::Weights<Real> weights = weights_of(problem, buffers, plane, range);
      for (int pixel = 0; pixel < inputs.count; ++pixel) {
        const int i = pixel * step + channel;
        const bool counts =
            similarity::is_centre(centres.first + pixel, size.columns, problem.margin);
        scratch.sum_shift.at[i] = shift.sum;
        scratch.difference_shift.at[i] = shift.difference;
        scratch.ssim_weight.at[i] = counts ? weights.ssim : 0;
        scratch.l1_weight.at[i] = weights.l1;
        scratch.ones.at[i] = 1;
        scratch.share.at[i] = scratch.guards[channel].share;
        scratch.clipped_share.at[i] = scratch.guards[channel].clipped_share;
        scratch.reach.at[i] = scratch.mean_doubt.at[i] = scratch.gradient_doubt.at[i] = 0;
        scratch.dissimilarity_sums.at[i] = scratch.l1_sums.at[i] = 0;
      }
    }
  }
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
