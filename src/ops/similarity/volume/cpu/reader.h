// How the CPU kernel reads voxels: in plain loops that the compiler vectorises, unless the call has
// a rare option that needs careful.h.
#pragma once

#include "ops/similarity/cpu/columns.h"
#include "ops/similarity/volume/cpu/careful.h"
#include "ops/similarity/volume/cpu/rows.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// Otherwise a voxel has no low part but that of x - y, and no adjustment.
template <class Real>
HF_FUNCTION bool reads_carefully(const similarity::Problem<Real>& problem) {
  const bool rounds = present(problem.multiplier) && problem.multiplier.type != kBool;
  return problem.composites != 0 || problem.mixing == 0 || rounds || problem.adjusts_luminance != 0;
}

template <class Real>
class VoxelReader {
  using Span = similarity::Span;
  using Input = typename SsimScratch<Real>::Input;

 public:
  // It reads so many fields into `lines`, whose padding stays black unless it repeats voxels.
  VoxelReader(const SsimColumns<Real>& columns, similarity::Image image, Frame frame, int fields,
              Line<Real> (&lines)[kVoxelFields])
      : columns_(columns),
        problem_(columns.problem),
        careful_{problem_, columns.buffers, columns.tile.plane, columns.range, image},
        frame_(frame),
        loaded_(columns.overlap({frame.first, frame.length()}, 0)),
        fields_(fields),
        lines_(lines) {
    for (int f = 0; f < fields_; ++f) blacken(f, lines_[f].at);
  }

  const volume::CarefulReader<Real>& careful() const { return careful_; }

  // A row of the padded image.
  void read(int slice, int row, Real* out) const {
    slice = source_of(slice, problem_.extents.slices, problem_.border);
    row = source_of(row, problem_.extents.rows, problem_.border);
    if (slice < 0 || row < 0) {
      for (int f = 0; f < fields_; ++f) blacken(f, out + f * frame_.pitch);
      return;
    }
    if (reads_carefully(problem_)) {
      careful_.read(slice, row, loaded_,
                    {start_of(kOther), start_of(kOwn), start_of(kLowOther), start_of(kLowOwn),
                     start_of(kCoverage), start_of(kAdjustment)});
    } else {
      read_plainly(slice, row);
    }
    if (repeats_pixels(problem_.border)) {
      for (int column = columns_.inputs.first; column < 0; ++column) pad(column);
      const int end = columns_.inputs.first + columns_.inputs.count;
      for (int column = problem_.extents.columns; column < end; ++column) pad(column);
    }
    for (int f = 0; f < fields_; ++f) frame_.deal(lines_[f].at, out + f * frame_.pitch);
  }

  // What SsimWriter needs of a row of the image: the mask at its centres, and its owned pixels.
  void describe(int slice, int row, Input& input) const {
    if (present(surveyed_mask(problem_))) {
      const Span span = columns_.centres;
      read_mask(slice, row, span, input.mask.at + columns_.index(span, columns_.inputs));
    }
    if (!needs_l1(problem_) && problem_.composites == 0) return;
    const Span span = columns_.owned;
    const int first = columns_.index(span, columns_.inputs);
    const bool adjusts = present(problem_.adjusted);
    Real* __restrict differences = (adjusts ? input.adjusted : input.difference).at + first;
    if (adjusts && problem_.composites != 0)
      careful_.compare(slice, row, span, false, differences, input.slopes[0].at + first);
    if (adjusts || problem_.composites != 0 || present(problem_.multiplier)) {
      careful_.compare(slice, row, span, adjusts, differences,
                       input.slopes[adjusts ? 1 : 0].at + first);
    } else {
      const Real* xs = read_image(false, slice, row, span);
      const Real* ys = read_image(true, slice, row, span);
      const Real mixing = problem_.mixing;
      for (int i = 0; i < span.count; ++i)
        differences[i] = similarity::difference_of(xs[i], ys[i], mixing);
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

  Real* start_of(VoxelField field) const {
    return lines_[field].at + (loaded_.first - frame_.first);
  }

  void read_plainly(int slice, int row) const {
    const bool is_y = careful_.image == similarity::kImageY;
    const Real* others = read_image(!is_y, slice, row, loaded_);
    const Real* owns = read_image(is_y, slice, row, loaded_);
    const bool is_masked = present(problem_.mask);
    const bool subtracts = problem_.correlates == 0;
    if (is_masked) read_mask(slice, row, loaded_, start_of(kCoverage));
    Real* multipliers = present(problem_.multiplier) ? columns_.scratch.spare[3].at : nullptr;
    if (multipliers != nullptr) read_mask(slice, row, loaded_, multipliers);
    Line<Real>* lines = lines_;
    const auto take = [=, first = loaded_.first - frame_.first]<class T>(int i) {
      T other = load_as<T>(others + i);
      T own = load_as<T>(owns + i);
      if (is_masked) {
        const T weight = magnitude(load_as<T>(lines[kCoverage].at + first + i));
        other = if_at_most(weight, T(0), T(0), other);
        own = if_at_most(weight, T(0), T(0), own);
      }
      if (multipliers != nullptr) {
        other = other * load_as<T>(multipliers + i);
        own = own * load_as<T>(multipliers + i);
      }
      if (subtracts) {
        const Total<T> difference = exact_sum(own, T(-0.0F) - other);
        own = difference.high;
        store_as(lines[kLowOwn].at + first + i, difference.low);
      }
      store_as(lines[kOther].at + first + i, other);
      store_as(lines[kOwn].at + first + i, own);
    };
    using V = Vec<Real>;
    const int count = loaded_.count;
    if (count < V::kLanes) {
      for (int i = 0; i < count; ++i) take.template operator()<Real>(i);
      return;
    }
    // The last vector overlaps the one before it.
    for (int i = 0; i < count; i += V::kLanes)
      take.template operator()<V>(min(i, count - V::kLanes));
  }

  void blacken(int field, Real* row) const {
    for (int e = 0, end = frame_.length(); e < end; ++e) row[e] = field == kCoverage ? 1 : 0;
  }

  HF_FUNCTION void pad(int column) const {
    const int source = source_of(column, problem_.extents.columns, problem_.border);
    for (int f = 0; f < fields_; ++f)
      lines_[f].at[column - frame_.first] = lines_[f].at[source - frame_.first];
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  volume::CarefulReader<Real> careful_;
  Frame frame_;
  Span loaded_;  // its columns that are in the image
  int fields_;
  Line<Real>* lines_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
