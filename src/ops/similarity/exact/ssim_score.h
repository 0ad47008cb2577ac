// SSIM and its slopes, from the moments of y and of d = x - y.
//
// Both of its factors have the shape f = (2 x y + C) / (2 x y + d^2 + C), of the means or of the
// deviations from them, and with D for that denominator
//
//     1 - f = d^2 / D      df / dx = 2 ((1 - f) y - f d) / D
//
// Nothing there cancels as the images converge, nor where one of them is black or flat.
#pragma once

#include "ops/similarity/exact/moments.h"
#include "ops/similarity/problem.h"

namespace halofuse {
namespace similarity {
namespace exact {

template <class T>
struct Factor {
  T value;
  T loss;  // 1 - value
  T inverse_denominator;
};

// From x y, d^2 and 2 C, which may be infinite.
template <class T>
HF_FUNCTION Factor<T> factor_of(T product, T difference_squared, T stabiliser) {
  const T numerator = T(2) * product + T(0.5F) * stabiliser;
  const T inverse = reciprocal(numerator + difference_squared);
  const T loss = difference_squared * inverse;
  return {if_at_most(loss, T(0.5F), T(1) - loss, numerator * inverse), loss, inverse};
}

// What the luminance compares: the means of x, y and d.
template <class T>
struct Means {
  T own;
  T other;
  T difference;
};

template <class T>
HF_FUNCTION Means<T> means_of(Level<T> anchor, Level<T> offset) {
  return {(anchor.other + anchor.own) + (offset.other + offset.own), anchor.other + offset.other,
          anchor.own + offset.own};
}

template <class Real>
struct SsimScore {
  enum : int32_t { kSubtracts = 1 };

  Stabilisers<Real> stabilisers;
  Image image;   // whose gradient the walk gives
  bool adjusts;  // its luminance

  // Is above 0 if pixels of either sign have left means so far below their own size that a filter's
  // rounding shows in the luminance. Pixels of one sign, up to 10,000 ranges, never do.
  template <class T>
  HF_FUNCTION T cancellation(Means<T> means, Moments<T> window) const {
    if (sizeof(Real) != 4) return T(0);
    const T squares = means.own * means.own + means.other * means.other;
    return (T(2) * window.covariance + window.variance) -
           T(1e6F) * (squares + T(stabilisers.luminance / 2));
  }

  template <class T>
  HF_FUNCTION Evaluated<T> evaluate(Means<T> means, Moments<T> moments, T weight) const {
    const T e = moments.adjusted;
    if (adjusts) {
      means = image == kImageY ? Means<T>{means.own, means.own + e, T(0) - e}
                               : Means<T>{means.other + e, means.other, e};
    }
    const Factor<T> l = factor_of(means.own * means.other, means.difference * means.difference,
                                  T(stabilisers.luminance));
    const Factor<T> cs = factor_of(moments.covariance, moments.variance, T(stabilisers.contrast));
    const T by_l = T(2) * weight * cs.value;
    const T by_cs = T(2) * weight * l.value * cs.inverse_denominator;
    Slopes<T> slopes = {
        by_l * ((l.loss * means.other - l.value * means.difference) * l.inverse_denominator),
        by_cs * cs.loss, T(-0.0F) - by_cs * cs.value};

    // An adjusted luminance takes the constant from x, and nothing else depends on that image.
    if (image == (adjusts ? kImageX : kImageAdjusted)) slopes.at_anchor = T(0);
    if (image == kImageAdjusted) slopes.by_other = slopes.by_own = T(0);
    return {l.value * cs.value, l.loss + l.value * cs.loss, slopes};
  }
};

// From slopes of weight 1, by matching the gradient with mean + 2 x square + y product.
template <class Real>
HF_FUNCTION MomentDerivatives<Real> derivatives_of(Means<Real> means, Slopes<Real> slopes) {
  return {gradient_at(slopes, Level<Real>{-means.other, -means.difference}), slopes.by_own / 2,
          slopes.by_other - slopes.by_own};
}

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
