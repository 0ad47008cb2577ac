// A window's moments, and their adjoint, in a form that loses nothing to brightness.
//
// A number's rounding is relative to its size, so each is taken about something near it:
//
//   - A filter subtracts an anchor, which is one of its own inputs, before it squares. If that has
//     the weight w, then (mean - anchor)^2 <= variance / w, and the variance's error is relative.
//   - A mean stays in two parts, the anchor and an offset. The next filter takes those means as its
//     inputs, and adds their variances to its own: the law of total variance.
//   - The adjoint retraces those steps, so it too multiplies only by distances within one window.
//
// A Score, of ssim_score.h or correlation_score.h, turns them into a number and its slopes. T is a
// scalar or a SIMD vector.
#pragma once

#include "ops/similarity/math.h"

namespace halofuse {
namespace similarity {
namespace exact {

// A walk gives the gradient of one image, its own: here x. If its Score `kSubtracts`, that field
// holds x - y, so that nothing cancels as the images converge.
template <class T>
struct alignas(sizeof(T) > 8 ? sizeof(T) : 2 * sizeof(T)) Level {
  T other;
  T own;
};

template <class T>
HF_FUNCTION Level<T> operator+(Level<T> a, Level<T> b) {
  return {a.other + b.other, a.own + b.own};
}

template <class T>
HF_FUNCTION Level<T> operator-(Level<T> a, Level<T> b) {
  return {a.other - b.other, a.own - b.own};
}

// x y
template <bool Subtracts, class T>
HF_FUNCTION T product_of(Level<T> level) {
  return level.other * (Subtracts ? level.other + level.own : level.own);
}

// Of a pixel, a line or a slice of a window, or a window. While a filter adds them up, they are
// weighted sums about its anchor. What a kernel never reads costs it nothing.
template <class T>
struct Moments {
  Level<T> offset;  // of the means, from an anchor
  T covariance;     // of x and y
  T variance;       // of the own field
  T coverage;       // the mean of a mask that hides pixels
  T adjusted;       // the mean of the adjusted image less y
  T other_variance;
};

// An input's terms in those sums. `distance` is from the filter's anchor to the input's.
template <bool Masked, bool Subtracts = true, class T>
HF_FUNCTION Moments<T> terms_of(Moments<T> input, Level<T> distance) {
  const Level<T> u = distance + input.offset;
  const T weight = Masked ? input.coverage : T(1);
  return {{weight * u.other, weight * u.own},
          weight * (product_of<Subtracts>(u) + input.covariance),
          weight * (u.own * u.own + input.variance),
          weight,
          weight * input.adjusted,
          weight * (u.other * u.other + input.other_variance)};
}

// Adding to -0 changes no number, so the compiler may leave that out.
template <class T>
HF_FUNCTION Moments<T> no_moments() {
  const T zero = T(-0.0F);
  return {{zero, zero}, zero, zero, zero, zero, zero};
}

template <class T>
HF_FUNCTION void add(T tap, Moments<T> terms, HF_THREAD Moments<T>& sums) {
  sums.offset.other += tap * terms.offset.other;
  sums.offset.own += tap * terms.offset.own;
  sums.covariance += tap * terms.covariance;
  sums.variance += tap * terms.variance;
  sums.coverage += tap * terms.coverage;
  sums.adjusted += tap * terms.adjusted;
  sums.other_variance += tap * terms.other_variance;
}

// From sums whose weights add up to 1 / scale.
template <bool Subtracts, class T>
HF_FUNCTION Moments<T> centred(Moments<T> sums, T scale) {
  const Level<T> mean = {scale * sums.offset.other, scale * sums.offset.own};
  return {mean,
          scale * sums.covariance - product_of<Subtracts>(mean),
          scale * sums.variance - mean.own * mean.own,
          sums.coverage,
          scale * sums.adjusted,
          scale * sums.other_variance - mean.other * mean.other};
}

template <bool Masked, class T>
HF_FUNCTION Moments<T> about_their_means(Moments<T> sums) {
  return centred<true>(sums, Masked ? inverse_coverage(sums.coverage) : T(1));
}

// The gradient at a pixel of weight 1 in a window, as a function of its distance from an anchor.
template <class T>
struct Slopes {
  T at_anchor;
  T by_other;
  T by_own;
};

template <class T>
HF_FUNCTION T gradient_at(Slopes<T> slopes, Level<T> distance) {
  return slopes.at_anchor + distance.other * slopes.by_other + distance.own * slopes.by_own;
}

// The same function, about an anchor at that distance from its own.
template <class T>
HF_FUNCTION Slopes<T> moved(Slopes<T> slopes, Level<T> distance) {
  return {gradient_at(slopes, distance), slopes.by_other, slopes.by_own};
}

template <class T>
HF_FUNCTION Slopes<T> no_slopes() {
  return {T(-0.0F), T(-0.0F), T(-0.0F)};
}

template <class T>
HF_FUNCTION void add(T tap, Slopes<T> terms, HF_THREAD Slopes<T>& sums) {
  sums.at_anchor += tap * terms.at_anchor;
  sums.by_other += tap * terms.by_other;
  sums.by_own += tap * terms.by_own;
}

// What a Score makes of a window.
template <class T>
struct Evaluated {
  T score;
  T term;            // see Problem
  Slopes<T> slopes;  // about the means, of 1 - term times a weight
};

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
