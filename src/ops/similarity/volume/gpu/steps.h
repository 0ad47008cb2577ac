// What a thread does in a plane, whichever way it is walked: read voxels, filter, evaluate windows,
// and store gradients.
#pragma once

#include "ops/similarity/exact/correlation_score.h"
#include "ops/similarity/exact/reader.h"
#include "ops/similarity/outputs.h"
#include "ops/similarity/volume/gpu/cells.h"

namespace halofuse {
namespace similarity {
namespace volume {

template <class Shape>
struct Steps {
  using Real = typename Shape::Real;
  using Calls = typename Shape::Calls;
  using Voxel = AnchoredMoments<Real>;
  using Score =
      Conditional<Shape::kCorrelates, exact::CorrelationScore<Real>, exact::SsimScore<Real>>;
  using Outputs = RunOutputs<Real, Shape::kBatch, Calls, Shape::kHasPixelTerm>;
  enum : int32_t { kBatch = Shape::kBatch };

  HF_CONSTANT Pass<Real>* pass;
  exact::Reader<Real, Calls, true, Score::kSubtracts> reader;
  Weights<Real> weights;
  HF_DEVICE Real* kept;  // the plane's slopes, if it is a volume's
  Total<Real> sums[2];   // of the terms and of |x - y|; or in a recount, of ssim and of the mask

  HF_FUNCTION HF_CONSTANT Problem<Real>& problem() const { return pass->problem; }
  HF_FUNCTION Border border() const { return Calls::border(problem().border); }
  HF_FUNCTION bool recounts() const { return Calls::kExtras && pass->limit > 0; }

  HF_FUNCTION Outputs outputs_at(int slice, int top, int column) const {
    return {reader.problem, reader.buffers, reader.plane, slice,
            reader.range,   weights,        top,          column};
  }

  // From this position of the padded image, down or across the slices.
  template <int N, bool Deep>
  HF_FUNCTION exact::Located<N, Deep> locate(int slice, int row, int column) const {
    return reader.template locate<N, Deep>(slice, row,
                                           source_of(column, problem().extents.columns, border()));
  }

  template <int N, bool Deep>
  HF_FUNCTION void decode(exact::Fetched<Real, N> fetched, exact::Located<N, Deep> at,
                          HF_THREAD Voxel* line) const {
    const exact::Inputs<Real, N> voxels = reader.inputs_of(fetched, at.access, at.live);
    HF_UNROLL
    for (int j = 0; j < N; ++j) line[j] = Voxel{voxels.anchors[j], voxels.moments[j]};
  }

  // These two make the outputs from position `first` on, of an axis of this size.
  template <class Axis, class Inputs, int N>
  HF_FUNCTION void filter(Axis axis, int /*first*/, int /*size*/, HF_THREAD const Inputs& in,
                          HF_THREAD AnchoredMoments<Real> (&out)[N]) const {
    filter_moments<Score::kSubtracts>(axis, in, out);
  }

  template <class Axis, class Inputs, int N>
  HF_FUNCTION void filter(Axis axis, int first, int size, HF_THREAD const Inputs& in,
                          HF_THREAD AnchoredSlopes<Real> (&out)[N]) const {
    collect_slopes(axis, Placing{first, size, border()}, in, out);
  }

  template <class Rows, class Element>
  HF_FUNCTION void filter_down(int top, HF_THREAD const Rows& rows,
                               HF_THREAD Element (&out)[kBatch]) const {
    filter(typename Shape::Down{&problem().window.rows}, top, problem().extents.rows, rows, out);
  }

  // A run of one line of cells, whose first output is in this column.
  template <class Element>
  HF_FUNCTION void filter_along(int column, CellLine<Shape, Element> from,
                                CellLine<Shape, Element> to) const {
    Element out[Shape::kLength];
    filter(typename Shape::Along{&problem().window.columns}, column, problem().extents.columns,
           from, out);
    to.put(1, out);
  }

  // Gives the slopes of a batch's windows, and records those with a bit in `owned`.
  HF_FUNCTION void evaluate(Outputs outputs, uint32_t owned, HF_THREAD const Voxel* voxels,
                            HF_THREAD const AnchoredMoments<Real> (&windows)[kBatch],
                            HF_THREAD AnchoredSlopes<Real> (&slopes)[kBatch]) {
    const Score score = score_like(Score{});
    const uint32_t centres = outputs.centres();
    exact::Means<Real> means[kBatch];
    uint32_t cancel = 0;
    HF_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      means[i] = means_of(windows[i].anchor, windows[i].moments.offset);
      if (score.cancellation(means[i], windows[i].moments) > 0) cancel |= 1U << i;
    }
    reader.mend_means(cancel & centres, outputs.slice, outputs.row, outputs.column, true, means);

    typename Outputs::Terms terms;
    outputs.read_weights(terms);
    Real visible = 0;
    HF_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const Moments<Real> moments = windows[i].moments;
      const Real weight = weights.ssim / 4 * terms.counts[i] * terms.pixel_weights[i] *
                          (Shape::kSearches ? inverse_coverage(moments.coverage) : 1);
      const exact::Evaluated<Real> window = score.evaluate(means[i], moments, weight);
      terms.dissimilarities[i] = recounts() ? window.score : window.term;
      if (has_bit(owned & centres, i)) visible += terms.mask[i];

      const bool counts = has_bit(centres, i) && terms.mask[i] != 0;
      slopes[i].anchor = Shape::kSearches ? windows[i].anchor : voxels[i].anchor;
      slopes[i].slopes =
          moved(window.slopes, (slopes[i].anchor - windows[i].anchor) - moments.offset);
      if (!counts) slopes[i].slopes = Slopes<Real>{0, 0, 0};
      if (!counts && Shape::kSearches) slopes[i].anchor = Level<Real>{0, 0};
    }
    if (pass->records == 0) return;
    const Pair<Real> batch = outputs.record(terms, owned, centres);
    sums[0] = plus(sums[0], batch.first);
    if (Shape::kHasPixelTerm || Calls::kExtras)
      sums[1] = plus(sums[1], recounts() ? visible : batch.second);
  }

  HF_FUNCTION void store_gradients(
      Outputs outputs, Span owned, HF_THREAD const Voxel* voxels,
      HF_THREAD const AnchoredSlopes<Real> (&collected)[kBatch]) const {
    Real gradients[kBatch];
    HF_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      Level<Real> distance = voxels[i].moments.offset;
      if (Shape::kSearches) distance = (voxels[i].anchor - collected[i].anchor) + distance;
      gradients[i] = gradient_at(collected[i].slopes, distance);
    }
    outputs.finish_gradient(reader.image, owned, gradients);
  }

 private:
  HF_FUNCTION exact::SsimScore<Real> score_like(exact::SsimScore<Real> /*kind*/) const {
    return {stabilisers_of(problem(), reader.range), reader.image,
            Shape::kSearches && Calls::kExtras && problem().adjusts_luminance != 0};
  }
  HF_FUNCTION exact::CorrelationScore<Real> score_like(
      exact::CorrelationScore<Real> /*kind*/) const {
    return {&problem().correlation, Shape::Facts::squared(), Shape::Facts::floored()};
  }
};

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
