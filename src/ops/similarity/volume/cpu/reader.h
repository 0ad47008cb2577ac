// How the CPU kernel reads voxels: in plain loops that the compiler vectorises, unless the call has
// a rare option that needs careful.h.
#pragma once

#include <initializer_list>

#include "ops/similarity/cpu/columns.h"
#include "ops/similarity/volume/cpu/careful.h"
#include "ops/similarity/volume/cpu/cells.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// Whether both fields of a voxel may have a low part. Otherwise only x - y has.
template <class Real>
HF_FUNCTION bool has_both_lows(const similarity::Problem<Real>& problem) {
  return problem.composites != 0 || problem.mixing == 0 || present(problem.multiplier);
}

template <class Real>
class VoxelReader {
  using Span = similarity::Span;
  using Input = typename SsimScratch<Real>::Input;

 public:
  VoxelReader(const SsimColumns<Real>& columns, similarity::Image image)
      : columns_(columns),
        problem_(columns.problem),
        careful_{problem_, columns.buffers, columns.tile.plane, columns.range, image},
        searches_(volume::searches(problem_)) {}

  const volume::CarefulReader<Real>& careful() const { return careful_; }

  // These columns of a row of the padded image.
  void read(int slice, int row, Span span, VoxelLines<Real>& out) const {
    slice = source_of(slice, problem_.extents.slices, problem_.border);
    row = source_of(row, problem_.extents.rows, problem_.border);
    if (slice < 0 || row < 0) return blacken(0, span.count, out);
    const Span loaded = columns_.overlap(span, 0);
    const int first = loaded.first - span.first;
    if (has_both_lows(problem_) || problem_.adjusts_luminance != 0) {
      careful_.read(slice, row, loaded,
                    {out.other.at + first, out.own.at + first, out.low_other.at + first,
                     out.low_own.at + first, out.coverage.at + first, out.adjusted.at + first});
    } else {
      read_plainly(slice, row, loaded, first, out);
    }
    pad(span, loaded, 0, first, out);
    pad(span, loaded, first + loaded.count, span.count, out);
  }

  // What SsimWriter needs of a row of the image: the mask at its centres, and its owned pixels.
  void describe(int slice, int row, Input& input) const {
    if (present(surveyed_mask(problem_))) {
      const Span span = columns_.overlap(columns_.centres, 0);
      read_mask(slice, row, span, input.mask.at + columns_.index(span, columns_.inputs));
    }
    if (!needs_l1(problem_) && problem_.composites == 0) return;
    const Span span = columns_.owned;
    const int first = columns_.index(span, columns_.inputs);
    const bool adjusts = present(problem_.adjusted);
    Real* __restrict differences = (adjusts ? input.adjusted : input.difference).at + first;
    if (adjusts && problem_.composites != 0)
      careful_.compare(slice, row, span, false, differences, input.slopes[0].at + first);
    if (adjusts || has_both_lows(problem_)) {
      careful_.compare(slice, row, span, adjusts, differences,
                       input.slopes[adjusts ? 1 : 0].at + first);
    } else {
      const Real* xs = read_image(false, slice, row, span);
      const Real* ys = read_image(true, slice, row, span);
      for (int i = 0; i < span.count; ++i) differences[i] = xs[i] - ys[i];
    }
    if (!present(problem_.mask)) return;
    const Real* mask = input.mask.at + first;
    for (int i = 0; i < span.count; ++i) differences[i] = mask[i] == 0 ? 0 : differences[i];
  }

 private:
  // In place, or in a spare row.
  HF_FUNCTION const Real* read_image(bool is_y, int slice, int row, Span span) const {
    const Layout& layout = is_y ? problem_.y : problem_.x;
    Real* spare = columns_.scratch.spare[is_y ? 1 : 0].at;
    const Real* values =
        columns_.rows_of(is_y ? similarity::kY : similarity::kX, layout, slice, span)
            .read(row, spare);
    if ((is_y ? problem_.rescales_y : problem_.rescales_x) != 0)
      rescale(layout.type, span.count, spare);
    return values;
  }

  void rescale(Element type, int count, Real* __restrict values) const {
    const Real range = columns_.range;
    for (int i = 0; i < count; ++i) values[i] = in_range(problem_, type, range, values[i]);
  }

  void read_mask(int slice, int row, Span span, Real* __restrict weights) const {
    const Real* mask = columns_.rows_of(similarity::kMask, surveyed_mask(problem_), slice, span)
                           .read(row, columns_.scratch.spare[2].at);
    for (int i = 0; i < span.count; ++i) weights[i] = mask_weight(mask[i]);
  }

  // Into the elements from `first` on. Those of the fields that it leaves are 0 already.
  void read_plainly(int slice, int row, Span span, int first, VoxelLines<Real>& out) const {
    using V = Vec<Real>;
    const bool is_y = careful_.image == similarity::kImageY;
    const Real* others = read_image(!is_y, slice, row, span);
    const Real* owns = read_image(is_y, slice, row, span);
    Real* coverage = out.coverage.at + first;
    const bool is_masked = present(problem_.mask);
    const bool subtracts = problem_.correlates == 0;
    if (is_masked) {
      read_mask(slice, row, span, coverage);
    } else if (searches_) {
      for (int i = 0; i < span.count; ++i) coverage[i] = 1;
    }
    const auto take = [&]<class T>(int i) {
      T other = load_as<T>(others + i);
      T own = load_as<T>(owns + i);
      if (is_masked) {
        const T weight = magnitude(load_as<T>(coverage + i));
        other = if_at_most(weight, T(0), T(0), other);
        own = if_at_most(weight, T(0), T(0), own);
      }
      if (subtracts) {
        const Total<T> difference = exact_sum(own, T(-0.0F) - other);
        own = difference.high;
        store_to(out.low_own.at + first + i, difference.low);
      }
      store_to(out.other.at + first + i, other);
      store_to(out.own.at + first + i, own);
    };
    if (span.count < V::kLanes) {
      for (int i = 0; i < span.count; ++i) take.template operator()<Real>(i);
      return;
    }
    // The last vector overlaps the one before it.
    for (int i = 0; i < span.count; i += V::kLanes)
      take.template operator()<V>(min(i, span.count - V::kLanes));
  }

  static HF_FUNCTION void blacken(int first, int end, VoxelLines<Real>& out) {
    for (int i = first; i < end; ++i) {
      out.other.at[i] = out.own.at[i] = out.low_other.at[i] = out.low_own.at[i] = 0;
      out.adjusted.at[i] = 0;
      out.coverage.at[i] = 1;
    }
  }

  // A mirror image that was not loaded reaches no window that exists.
  HF_FUNCTION void pad(Span span, Span loaded, int first, int end, VoxelLines<Real>& out) const {
    if (first == end) return;
    blacken(first, end, out);
    for (int i = first; repeats_pixels(problem_.border) && i < end; ++i) {
      const int source = source_of(span.first + i, problem_.extents.columns, problem_.border);
      if (source < 0 || !within(source - loaded.first, loaded.count)) continue;
      for (Line<Real>* line :
           {&out.other, &out.own, &out.low_other, &out.low_own, &out.coverage, &out.adjusted})
        line->at[i] = line->at[source - span.first];
    }
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  volume::CarefulReader<Real> careful_;
  bool searches_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
