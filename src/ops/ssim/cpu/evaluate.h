// From a row of windows' moments to their dissimilarities and slopes.
#pragma once

#include "ops/ssim/cpu/scratch.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// Into scratch.dissimilarity and, for windows of these weights, scratch.slopes. Five slopes stand
// for an adjusted luminance.
template <class Real, bool Masked, int SlopeCount>
void evaluate_windows(SsimScratch<Real>& scratch, const Line<Real>* fields, const Real* weights,
                      ssim::Stabilisers<Real> constants, int length) {
  using V = Vec<Real>;
  constexpr bool kAdjusts = SlopeCount == 5;
  constexpr int kMoments = 4 + int{Masked} + int{kAdjusts};
  const ssim::Stabilisers<V> stabilisers = {constants.luminance, constants.contrast};
  for (int e = 0; e < length; e += V::kLanes) {
    V m[kMoments];
    HF_UNROLL
    for (int f = 0; f < kMoments; ++f) m[f] = V::load(fields[f].at + e);
    V scale = 1;
    if constexpr (Masked) {
      scale = ssim::inverse_coverage(m[ssim::kCoverage]);
      HF_UNROLL
      for (V& moment : m) moment = moment * scale;
    }
    const ssim::Shift<V> shift = {V::load(scratch.sum_shift.at + e),
                                  V::load(scratch.difference_shift.at + e)};
    const auto at =
        kAdjusts ? ssim::adjusted_similarity(m[ssim::kSum], m[ssim::kDifference],
                                             m[ssim::kSumSquared], m[ssim::kDifferenceSquared],
                                             m[kMoments - 1], shift, stabilisers)
                 : ssim::similarity(m[ssim::kSum], m[ssim::kDifference], m[ssim::kSumSquared],
                                    m[ssim::kDifferenceSquared], shift, stabilisers);
    (at.half_dissimilarity + at.half_dissimilarity).store(scratch.dissimilarity.at + e);
    if constexpr (SlopeCount > 0) {
      V slopes[kAdjusts ? 5 : 4];
      const V weight = V::load(weights + e) * scale;
      if constexpr (kAdjusts) {
        ssim::adjusted_slopes_of(at, weight, slopes);
      } else {
        ssim::slopes_of(at, weight, slopes);
      }
      HF_UNROLL
      for (int f = 0; f < SlopeCount; ++f) slopes[f].store(scratch.slopes.field[f].at + e);
    }
  }
}

template <class Real, bool Masked>
auto evaluator_for(const ssim::Problem<Real>& problem) {
  if (problem.adjusts_luminance != 0) return &evaluate_windows<Real, Masked, 5>;
  if (!has_gradient(problem)) return &evaluate_windows<Real, Masked, 0>;
  return present(problem.grad_y) ? &evaluate_windows<Real, Masked, 4>
                                 : &evaluate_windows<Real, Masked, 3>;
}

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
