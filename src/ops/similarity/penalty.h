// The loss's pixel term at one pixel, from d = x - y. It is in the images' own units: like the sum
// of |d|, that of any other is divided by the range afterwards.
#pragma once

#include "portable/scalar.h"

namespace halofuse {
namespace similarity {

// The values of the public PixelLoss.
enum PenaltyKind : int32_t { kL1, kL2, kCharbonnier };

// Each function also takes the pixel's multiplying mask m, which d includes. If that `selects`, the
// term is m times that of d / m.
template <class Real>
struct Penalty {
  PenaltyKind kind;
  bool selects;
  Real range;
  Real eps;

  HF_FUNCTION Real of(Real difference, Real multiplier) const {
    if (kind == kL1) return magnitude(difference);
    if (kind == kL2) return difference * difference * inverse_unit(multiplier);
    const Real floor = (selects ? multiplier : 1) * (eps * range);
    return quick_root(difference * difference + floor * floor);
  }

  // The magnitude of its derivative.
  HF_FUNCTION Real steepness(Real difference, Real multiplier) const {
    if (kind == kL1) return 1;
    if (kind == kL2) return magnitude(difference) * (2 * inverse_unit(multiplier));
    const Real root = of(difference, multiplier);
    return magnitude(difference) * reciprocal(selects ? at_least(root, Real(1e-30F)) : root);
  }

 private:
  HF_FUNCTION Real inverse_unit(Real multiplier) const {
    return reciprocal(selects ? at_least(multiplier * range, Real(1e-30F)) : range);
  }
};

// value, negated if `sign` is negative.
template <class Real>
HF_FUNCTION Real times_sign(Real value, Real sign) {
  return sign < 0 ? -value : value;
}

#if defined(__CUDA_ARCH__)
HF_FUNCTION float times_sign(float value, float sign) {
  return bits_as<float>(bits_as<uint32_t>(value) ^ (bits_as<uint32_t>(sign) & 0x80000000U));
}
#endif

// The derivative of weight * |difference|, which is 0 at 0.
template <class Real>
HF_FUNCTION Real l1_gradient(Real difference, Real weight) {
  return difference == 0 ? Real(0) : times_sign(weight, difference);
}

// The derivative of weight * penalty.
template <class Real>
HF_FUNCTION Real gradient_of(Penalty<Real> penalty, Real difference, Real multiplier, Real weight) {
  const Real slope = weight * penalty.steepness(difference, multiplier);
  return penalty.kind == kL1 ? l1_gradient(difference, slope) : times_sign(slope, difference);
}

// From differences to their penalties' derivatives. A loop is vectorised only if it knows the kind.
template <class Real, int N>
HF_FUNCTION void to_gradients(Penalty<Real> penalty, HF_THREAD const Real (&multipliers)[N],
                              HF_THREAD Real (&values)[N]) {
  HF_UNROLL
  for (int kind = kL1; kind <= kCharbonnier; ++kind) {
    if (kind != penalty.kind) continue;
    const Penalty<Real> known = {PenaltyKind(kind), true, penalty.range, penalty.eps};
    HF_EACH
    for (int i = 0; i < N; ++i)
      values[i] = gradient_of(known, values[i], penalty.selects ? multipliers[i] : 1, Real(1));
  }
}

}  // namespace similarity
}  // namespace halofuse
