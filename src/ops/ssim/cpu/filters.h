// The filters of a CPU tile: loops over whole vectors, which know nothing of images.
//
// Each loop has one job and one field. With sixteen registers anything more spills, and a body that
// filters and then evaluates is too long for the processor to overlap one round with the next.
#pragma once

#include "backends/cpu/rows.h"
#include "ops/ssim/cpu/scratch.h"
#include "ops/ssim/cpu/window.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real, int Radius, bool Masked>
class SsimFilters {
  using V = Vec<Real>;
  using Window = SsimWindow<Real, Radius>;
  using Scratch = SsimScratch<Real>;
  using Input = typename Scratch::Input;
  using Moments = typename Scratch::Moments;
  using Slopes = typename Scratch::Slopes;

 public:
  // Neighbouring pixels of a channel are `step` elements apart.
  SsimFilters(const ssim::Problem<Real>& problem, Scratch& scratch, int step)
      : problem_(problem), scratch_(scratch), step_(step) {}

  // From the rows of a batch and the 2 * radius above them, into scratch.moments.
  void filter_moments_down(const Input* const* rows, int length) const {
    const Window window(problem_.taps, problem_.radius);
    Moments* out = scratch_.moments;
    const Real* shifts = scratch_.difference_shift.at;
    for (int e = 0; e < length; e += V::kLanes) {
      const auto mask = [&](int k) { return V::load(rows[k]->mask.at + e); };
      const auto moments_of = [&](int moment, int squared, const auto& read) {
        const auto weighted = [&](int k) { return Masked ? mask(k) * read(k) : read(k); };
        window.down(weighted, out, moment, e);
        window.down([&](int k) { return weighted(k) * read(k); }, out, squared, e);
      };
      const V shift = V::load(shifts + e);
      moments_of(ssim::kSum, ssim::kSumSquared,
                 [&](int k) { return V::load(rows[k]->sum.at + e); });
      moments_of(ssim::kDifference, ssim::kDifferenceSquared,
                 [&](int k) { return V::load(rows[k]->difference.at + e) - shift; });
      if constexpr (Masked) window.down(mask, out, ssim::kCoverage, e);
    }
    for (int e = 0; problem_.adjusts_luminance != 0 && e < length; e += V::kLanes) {
      const auto weighted = [&](int k) {
        const V difference = V::load(rows[k]->adjusted.at + e);
        return Masked ? V::load(rows[k]->mask.at + e) * difference : difference;
      };
      window.down(weighted, out, moment_count() - 1, e);
    }
  }

  // Row j of scratch.moments, in place. Each field's loop fetches one of the upcoming rows.
  void filter_moments_along(int j, int length, const Upcoming (&upcoming)[4]) const {
    Line<Real>* fields = scratch_.moments[j].field;
    for (int f = 0; f < moment_count(); ++f) {
      Window::along(problem_.taps, problem_.radius, step_, fields[f].at, fields[f].at, length,
                    upcoming[min(f, 3)]);
    }
  }

  // From scratch.slopes.
  void filter_slopes_along(Slopes& out, int length, const Upcoming (&upcoming)[3]) const {
    for (int f = 0; f < slope_count(problem_); ++f) {
      Window::along(problem_.flipped_taps, problem_.radius, step_, scratch_.slopes.field[f].at,
                    out.field[f].at, length, upcoming[min(f, 2)]);
    }
  }

  // Into scratch.filtered.
  void filter_slopes_down(const Slopes* const* rows, int length) const {
    fields_down(problem_.flipped_taps, rows, slope_count(problem_), scratch_.filtered, length);
  }

  // For a volume, whose moments are formed as it is loaded; into scratch.moments.
  void filter_moments_down(const Moments* const* rows, int length) const {
    fields_down(problem_.taps, rows, moment_count(), scratch_.moments, length);
  }

 private:
  int moment_count() const { return (Masked ? 5 : 4) + problem_.adjusts_luminance; }

  template <class Row>
  void fields_down(const Real* taps, const Row* const* rows, int count, Row* out,
                   int length) const {
    const Window window(taps, problem_.radius);
    for (int f = 0; f < count; ++f) {
      for (int e = 0; e < length; e += V::kLanes)
        window.down([&](int k) { return V::load(rows[k]->field[f].at + e); }, out, f, e);
    }
  }

  const ssim::Problem<Real>& problem_;
  Scratch& scratch_;
  int step_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
