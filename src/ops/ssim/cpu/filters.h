// The arithmetic of a CPU tile: loops over whole vectors, which know nothing of images.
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
  static constexpr int kMoments = Masked ? 5 : 4;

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
  }

  // Filters row j of scratch.moments along itself and evaluates its windows, into
  // scratch.dissimilarity and, for windows of these weights, scratch.slopes.
  template <int SlopeCount>
  void evaluate(int j, const Real* weights, ssim::Stabilisers<Real> constants, int length,
                Upcoming x, Upcoming y) const {
    Scratch& scratch = scratch_;
    Line<Real>* fields = scratch.moments[j].field;
    for (int f = 0; f < kMoments; ++f) {
      Window::along(problem_.taps, problem_.radius, step_, fields[f].at, fields[f].at, length,
                    f == 0 ? x : (f == 2 ? y : nothing_upcoming()));
    }
    const ssim::Stabilisers<V> stabilisers = {constants.luminance, constants.contrast};
    for (int e = 0; e < length; e += V::kLanes) {
      V m[kMoments];
      HF_UNROLL
      for (int f = 0; f < kMoments; ++f) m[f] = V::load(fields[f].at + e);
      V scale = 1;
      if constexpr (Masked) {
        scale = ssim::inverse_coverage(m[ssim::kCoverage]);
        HF_UNROLL
        for (int f = 0; f < 4; ++f) m[f] = m[f] * scale;
      }
      const ssim::Shift<V> shift = {V::load(scratch.sum_shift.at + e),
                                    V::load(scratch.difference_shift.at + e)};
      const auto at = ssim::similarity(m[ssim::kSum], m[ssim::kDifference], m[ssim::kSumSquared],
                                       m[ssim::kDifferenceSquared], shift, stabilisers);
      (at.half_dissimilarity + at.half_dissimilarity).store(scratch.dissimilarity.at + e);
      if constexpr (SlopeCount > 0) {
        V slopes[4];
        ssim::slopes_of(at, V::load(weights + e) * scale, slopes);
        HF_UNROLL
        for (int f = 0; f < SlopeCount; ++f) slopes[f].store(scratch.slopes.field[f].at + e);
      }
    }
  }

  // From scratch.slopes.
  template <int SlopeCount>
  void filter_slopes_along(Slopes& out, int length, Upcoming gradient) const {
    for (int f = 0; f < SlopeCount; ++f) {
      Window::along(problem_.flipped_taps, problem_.radius, step_, scratch_.slopes.field[f].at,
                    out.field[f].at, length, f == 0 ? gradient : nothing_upcoming());
    }
  }

  // Into scratch.filtered.
  template <int SlopeCount>
  void filter_slopes_down(const Slopes* const* rows, int length) const {
    fields_down(problem_.flipped_taps, rows, SlopeCount, scratch_.filtered, length);
  }

  // For a volume, whose moments are formed as it is loaded; into scratch.moments.
  void filter_moments_down(const Moments* const* rows, int length) const {
    fields_down(problem_.taps, rows, kMoments, scratch_.moments, length);
  }

 private:
  // An address that is in cache already.
  Upcoming nothing_upcoming() const { return {reinterpret_cast<const uint8_t*>(&problem_), 0}; }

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
