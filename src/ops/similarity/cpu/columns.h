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
  int radius = problem.window.columns.radius;
  int margin = problem.window.columns.margin;
  Span owned = tile.columns;
  Span wanted = widened(owned, has_gradient(problem) ? radius : 0);
  Span centres = is_square_ssim(problem) ? wanted : overlap(wanted, 0);
  Span inputs = widened(centres, radius);
  Span loaded = overlap(inputs, 0);       // the inputs that are in the image
  Span counted = overlap(owned, margin);  // the windows that count towards the value

  static Span widened(Span span, int halo) { return {span.first - halo, span.count + 2 * halo}; }

  // The part of a span that is at least this far from the image's edges.
  Span overlap(Span span, int distance) const {
    const int first = max(span.first, distance);
    const int last = min(span.first + span.count, problem.extents.columns - distance);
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
                   {span.first - margin, span.count});
  }

  // Fills the scratch rows that SsimWriter weighs by and adds to.
  void prepare_writer() const {
    for (int channel = 0; channel < step; ++channel) {
      const Plane plane = {tile.plane.image, tile.plane.channel + channel};
      const similarity::Weights<Real> weights = weights_of(problem, buffers, plane, range);
      for (int pixel = 0; pixel < inputs.count; ++pixel) {
        const int i = pixel * step + channel;
        const bool counts =
            similarity::is_centre(centres.first + pixel, problem.extents.columns, margin);
        scratch.ssim_weight.at[i] = counts ? weights.ssim : 0;
        scratch.l1_weight.at[i] = weights.l1;
        scratch.ones.at[i] = 1;
        scratch.dissimilarity_sums.at[i] = scratch.l1_sums.at[i] = 0;
      }
    }
  }

  // And those of each channel's shift and guard.
  void prepare_guard() const {
    for (int channel = 0; channel < step; ++channel) {
      const Plane plane = {tile.plane.image, tile.plane.channel + channel};
      Real samples[2 * similarity::kShiftSamples];
      for (int i = 0; i < similarity::kShiftSamples; ++i)
        store_sample(samples, i,
                     similarity::take_sample<similarity::Serves<>>(problem, buffers, range, plane,
                                                                   tile.rows, owned, i));
      const similarity::Sampled<Real> sampled = similarity::summary_of<Real>(samples);
      const similarity::Shift<Real> shift = shift_of(sampled, range);
      scratch.guards[channel] = guard_of(problem, buffers, plane, range);
      scratch.guards[channel].first_doubt += doubt_of_samples(problem, sampled, range);
      for (int i = channel; i < length(inputs); i += step) {
        scratch.sum_shift.at[i] = shift.sum;
        scratch.difference_shift.at[i] = shift.difference;
        scratch.share.at[i] = scratch.guards[channel].share;
        scratch.clipped_share.at[i] = scratch.guards[channel].clipped_share;
        scratch.reach.at[i] = scratch.mean_doubt.at[i] = scratch.gradient_doubt.at[i] = 0;
      }
    }
  }
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
