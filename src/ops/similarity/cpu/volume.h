// What a volume adds to the CPU kernel. Each slice goes through the tile kernel as an image would,
// with its moments summed over the neighbouring slices as they are loaded. The slopes, filtered
// within the slice, wait in workspace until every slice has them; a second pass filters them across
// the slices and writes the gradient.
#pragma once

#include "ops/similarity/cpu/reader.h"
#include "ops/similarity/cpu/writer.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real, bool Masked>
class SsimVolume {
  using Scratch = SsimScratch<Real>;

 public:
  explicit SsimVolume(const SsimColumns<Real>& columns)
      : columns_(columns),
        problem_(columns.problem),
        tile_(columns.tile),
        scratch_(columns.scratch),
        reader_(columns) {}

  void load_moments(int row, typename Scratch::Moments& moments) const {
    const int length = columns_.length(columns_.inputs);
    const bool adjusts = problem_.adjusts_luminance != 0;
    constexpr int kAdjustedMoment = Masked ? 5 : 4;
    for (int f = 0; f < kAdjustedMoment + int{adjusts}; ++f)
      std::memset(moments.field[f].at, 0, length * sizeof(Real));
    for (int k = 0; k <= 2 * problem_.radius; ++k) {
      reader_.load(tile_.slice - problem_.radius + k, row, scratch_.neighbour);
      const Vec<Real> tap = problem_.window.rows.taps[k];
      const Vec<Real> shift = scratch_.difference_shift.at[0];
      for (int e = 0; e < length; e += Vec<Real>::kLanes) {
        const auto read = [e](const Line<Real>& line) { return Vec<Real>::load(line.at + e); };
        const auto add = [&](int f, Vec<Real> term) {
          (read(moments.field[f]) + term).store(moments.field[f].at + e);
        };
        const Vec<Real> weight = Masked ? tap * read(scratch_.neighbour.mask) : tap;
        const Vec<Real> sum = read(scratch_.neighbour.sum);
        const Vec<Real> difference = read(scratch_.neighbour.difference) - shift;
        add(similarity::kSum, weight * sum);
        add(similarity::kDifference, weight * difference);
        add(similarity::kSumSquared, weight * sum * sum);
        add(similarity::kDifferenceSquared, weight * difference * difference);
        if constexpr (Masked) add(similarity::kCoverage, weight);
        if (adjusts) add(kAdjustedMoment, weight * read(scratch_.neighbour.adjusted));
      }
    }
  }

  void keep_slopes(int row, const typename Scratch::Slopes& slopes) const {
    for (int f = 0; f < slope_count(problem_); ++f) {
      std::memcpy(kept(f, tile_.slice, row), slopes.field[f].at,
                  tile_.columns.count * sizeof(Real));
    }
  }

  void finish() const {
    const int radius = problem_.radius;
    const int slices = problem_.extents.slices;
    typename Scratch::Slopes& slopes = scratch_.slopes;
    for (int row = tile_.rows.first; row < tile_.rows.first + tile_.rows.count; ++row) {
      for (int f = 0; f < slope_count(problem_); ++f) {
        Real* __restrict sums = slopes.field[f].at;
        const int length = tile_.columns.count;
        std::memset(sums, 0, length * sizeof(Real));
        for (int k = 0; k <= 2 * radius; ++k) {
          const int centre = tile_.slice - radius + k;
          if (!within(centre, slices)) continue;
          Real tap = problem_.window.rows.taps[2 * radius - k];
          if (repeats_pixels(problem_.border))
            tap += folded_tap(problem_.window.rows.taps, radius, slices, problem_.border,
                              tile_.slice, centre);
          const Real* terms = kept(f, centre, row);
          for (int e = 0; e < length; ++e) sums[e] += tap * terms[e];
        }
      }
      reader_.load(tile_.slice, row, scratch_.neighbour);
      SsimWriter<Real, Masked>(columns_).store_gradients(row, scratch_.neighbour, slopes);
    }
  }

 private:
  // (plane, slice, row, field, column)
  Real* kept(int field, int slice, int row) const {
    const Extents& size = problem_.extents;
    const int64_t line = (index_of(size, tile_.plane) * size.slices + slice) * size.rows + row;
    return buffer_of<Real>(columns_.buffers, similarity::kFieldsOut) +
           (line * slope_count(problem_) + field) * size.columns + tile_.columns.first;
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  const similarity::CpuTile& tile_;
  Scratch& scratch_;
  SsimReader<Real, Masked> reader_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
