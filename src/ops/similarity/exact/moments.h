// SSIM at one window and its derivative, in a form that loses nothing to brightness.
//
// A number's rounding is relative to its size, so each is taken about something near it:
//
//   - A filter subtracts an anchor, which is one of its own inputs, before it squares. If that has
//     the weight w, then (mean - anchor)^2 <= variance / w, and the variance's error is relative.
//   - A mean stays in two parts, the anchor and an offset. The next filter takes those means as its
//     inputs, and adds their variances to its own: the law of total variance.
//   - The adjoint retraces those steps, so it too multiplies only by distances within one window.
//
// A walk gives the gradient of one image, here x. Its fields are the other image, y, and d = x - y.
// Both factors of SSIM have the shape f = (2 x y + C) / (2 x y + d^2 + C), of the means or of the
// deviations from them, and with D for that denominator
//
//     1 - f = d^2 / D      df / dx = 2 ((1 - f) y - f d) / D
//
// Nothing there cancels as the images converge, nor where one of them is black or flat.
#pragma once

#include "ops/similarity/math.h"

namespace halofuse {
namespace similarity {
namespace exact {

template <class Real>
struct alignas(2 * sizeof(Real)) Level {
  Real other;
  Real difference;
};

template <class Real>
HF_FUNCTION Level<Real> operator+(Level<Real> a, Level<Real> b) {
  return {a.other + b.other, a.difference + b.difference};
}

template <class Real>
HF_FUNCTION Level<Real> operator-(Level<Real> a, Level<Real> b) {
  return {a.other - b.other, a.difference - b.difference};
}

// Of a pixel, a column of a window, or a window. While a filter adds them up, they are weighted
// sums about its anchor.
template <class Real>
struct Moments {
  Level<Real> offset;  // of the means, from an anchor
  Real covariance;     // of x and y
  Real variance;       // of d
  Real coverage;       // the mean of a mask that hides pixels
  Real adjusted;       // the mean of the adjusted image less y
};

// An input's terms in those sums. `distance` is from the filter's anchor to the input's.
template <bool Masked, class Real>
HF_FUNCTION Moments<Real> terms_of(Moments<Real> input, Level<Real> distance) {
  const Level<Real> u = distance + input.offset;
  const Real weight = Masked ? input.coverage : 1;
  return {{weight * u.other, weight * u.difference},
          weight * (u.other * (u.other + u.difference) + input.covariance),
          weight * (u.difference * u.difference + input.variance),
          weight,
          weight * input.adjusted};
}

// Adding to -0 changes no number, so the compiler may leave that out.
template <class Real>
HF_FUNCTION Moments<Real> no_moments() {
  const Real zero = Real(-0.0F);
  return {{zero, zero}, zero, zero, zero, zero};
}

template <class Real>
HF_FUNCTION void add(Real tap, Moments<Real> terms, HF_THREAD Moments<Real>& sums) {
  sums.offset.other += tap * terms.offset.other;
  sums.offset.difference += tap * terms.offset.difference;
  sums.covariance += tap * terms.covariance;
  sums.variance += tap * terms.variance;
  sums.coverage += tap * terms.coverage;
  sums.adjusted += tap * terms.adjusted;
}

template <bool Masked, class Real>
HF_FUNCTION Moments<Real> about_their_means(Moments<Real> sums) {
  const Real scale = Masked ? inverse_coverage(sums.coverage) : 1;
  const Level<Real> mean = {scale * sums.offset.other, scale * sums.offset.difference};
  return {mean, scale * sums.covariance - mean.other * (mean.other + mean.difference),
          scale * sums.variance - mean.difference * mean.difference, sums.coverage,
          scale * sums.adjusted};
}

// The gradient at a pixel of weight 1 in a window, as a function of its distance from an anchor.
template <class Real>
struct Slopes {
  Real at_anchor;
  Real by_other;
  Real by_difference;
};

template <class Real>
HF_FUNCTION Real gradient_at(Slopes<Real> slopes, Level<Real> distance) {
  return slopes.at_anchor + distance.other * slopes.by_other +
         distance.difference * slopes.by_difference;
}

// The same function, about an anchor at that distance from its own.
template <class Real>
HF_FUNCTION Slopes<Real> moved(Slopes<Real> slopes, Level<Real> distance) {
  return {gradient_at(slopes, distance), slopes.by_other, slopes.by_difference};
}

template <class Real>
HF_FUNCTION Slopes<Real> no_slopes() {
  return {Real(-0.0F), Real(-0.0F), Real(-0.0F)};
}

template <class Real>
HF_FUNCTION void add(Real tap, Slopes<Real> terms, HF_THREAD Slopes<Real>& sums) {
  sums.at_anchor += tap * terms.at_anchor;
  sums.by_other += tap * terms.by_other;
  sums.by_difference += tap * terms.by_difference;
}

template <class Real>
struct Factor {
  Real value;
  Real loss;  // 1 - value
  Real inverse_denominator;
};

// From x y, d^2 and 2 C, which may be infinite.
template <class Real>
HF_FUNCTION Factor<Real> factor_of(Real product, Real difference_squared, Real stabiliser) {
  const Real numerator = 2 * product + stabiliser / 2;
  const Real inverse = reciprocal(numerator + difference_squared);
  const Real loss = difference_squared * inverse;
  return {loss < Real(0.5F) ? 1 - loss : numerator * inverse, loss, inverse};
}

// What the luminance compares: the means of x, y and d.
template <class Real>
struct Means {
  Real own;
  Real other;
  Real difference;
};

template <class Real>
HF_FUNCTION Means<Real> means_of(Level<Real> anchor, Level<Real> offset) {
  return {(anchor.other + anchor.difference) + (offset.other + offset.difference),
          anchor.other + offset.other, anchor.difference + offset.difference};
}

// Whether pixels of either sign have left means so far below their own size that a filter's
// rounding shows in the luminance. Pixels of one sign, up to 10,000 ranges, never do.
template <class Real>
HF_FUNCTION bool means_cancel(Means<Real> means, Moments<Real> window,
                              Stabilisers<Real> stabilisers) {
  const Real squares = means.own * means.own + means.other * means.other;
  return sizeof(Real) == 4 && 2 * window.covariance + window.variance >
                                  Real(1e6F) * (squares + stabilisers.luminance / 2);
}

template <class Real>
struct Evaluated {
  Real similarity;
  Real dissimilarity;
  Slopes<Real> slopes;  // about the means, so that the constant is the luminance's alone
};

// For a window whose ssim counts `weight` times in the result.
template <class Real>
HF_FUNCTION Evaluated<Real> evaluate(Means<Real> means, Moments<Real> moments,
                                     Stabilisers<Real> stabilisers, Real weight) {
  const Factor<Real> l = factor_of(means.own * means.other, means.difference * means.difference,
                                   stabilisers.luminance);
  const Factor<Real> cs = factor_of(moments.covariance, moments.variance, stabilisers.contrast);
  const Real by_l = 2 * weight * cs.value;
  const Real by_cs = 2 * weight * l.value * cs.inverse_denominator;
  return {l.value * cs.value,
          l.loss + l.value * cs.loss,
          {by_l * ((l.loss * means.other - l.value * means.difference) * l.inverse_denominator),
           by_cs * cs.loss, -by_cs * cs.value}};
}

// From slopes of weight 1, by matching the gradient with mean + 2 x square + y product.
template <class Real>
HF_FUNCTION MomentDerivatives<Real> derivatives_of(Means<Real> means, Slopes<Real> slopes) {
  return {gradient_at(slopes, Level<Real>{-means.other, -means.difference}),
          slopes.by_difference / 2, slopes.by_other - slopes.by_difference};
}

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
