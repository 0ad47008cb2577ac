// One call, as every back end receives it, and the formula:
//
//     a = mu1^2 + mu2_sq + c1             l  = (2 mu1 mu2 + c1) / a
//     b = xx - mu1^2 + sigma2_sq + c2     cs = (2 (xy - mu1 mu2) + c2) / b      ssim = l cs
#pragma once

#include "portable/walk.h"

namespace halofuse {
namespace from_moments {

enum Moment : int32_t { kMu1, kMu2, kXx, kXy, kMu2Squared, kVariance2, kMoments };

// Operands and buffers: the moments, then these. A backward pass reads its upstream as the map.
enum Slot : int32_t { kMap = kMoments, kFirstGradient, kSlots = kFirstGradient + kMoments };

template <class Real>
struct Problem {
  Walk walk;
  Operand operands[kSlots];
  Real c1;
  Real c2;
  int32_t backward;
};

template <class Real>
struct Terms {
  Real mu1;
  Real mu2;
  Real inverse_a;
  Real inverse_b;
  Real luminance;
  Real contrast;
};

// At element i of each moment's array.
template <class Real, class Arrays>
HF_FUNCTION Terms<Real> terms_of(HF_THREAD const Arrays& moments, int i, Real c1, Real c2) {
  const Real mu1 = moments[kMu1][i];
  const Real mu2 = moments[kMu2][i];
  const Real inverse_a = 1 / (mu1 * mu1 + moments[kMu2Squared][i] + c1);
  const Real inverse_b = 1 / ((moments[kXx][i] - mu1 * mu1) + moments[kVariance2][i] + c2);
  return {mu1,
          mu2,
          inverse_a,
          inverse_b,
          (2 * mu1 * mu2 + c1) * inverse_a,
          (2 * (moments[kXy][i] - mu1 * mu2) + c2) * inverse_b};
}

template <class Real>
HF_FUNCTION Real ssim_of(Terms<Real> at) {
  return at.luminance * at.contrast;
}

// Into element i of each gradient's array.
template <class Real, class Arrays>
HF_FUNCTION void gradients_of(Terms<Real> at, Real upstream, HF_THREAD Arrays& gradients, int i) {
  const Real by_luminance = upstream * at.contrast * at.inverse_a;
  const Real by_contrast = upstream * at.luminance * at.inverse_b;
  const Real by_product = 2 * (by_luminance - by_contrast);
  const Real by_a = -by_luminance * at.luminance;
  const Real by_b = -by_contrast * at.contrast;
  gradients[kMu1][i] = at.mu2 * by_product + 2 * at.mu1 * (by_a - by_b);
  gradients[kMu2][i] = at.mu1 * by_product;
  gradients[kXx][i] = by_b;
  gradients[kXy][i] = 2 * by_contrast;
  gradients[kMu2Squared][i] = by_a;
  gradients[kVariance2][i] = by_b;
}

}  // namespace from_moments
}  // namespace halofuse
