// Local correlation and its slopes, from the moments of x and y; Correlation states the formula.
//
// A pixel of weight g moves the covariance by g (y - its mean) and x's variance by 2 g (x - its
// mean), so the slopes have no constant about the means. Each variance is inverted by itself, since
// their product may overflow where neither does.
#pragma once

#include "ops/similarity/exact/ssim_score.h"

namespace halofuse {
namespace similarity {
namespace exact {

template <class Real>
HF_FUNCTION bool has_floors(HF_CONSTANT Correlation<Real>& constants) {
  return constants.least_variance != 0 || constants.numerator_eps != 0 ||
         constants.denominator_eps != 0;
}

template <class Real>
struct CorrelationScore {
  enum : int32_t { kSubtracts = 0 };

  HF_CONSTANT Correlation<Real>* constants;
  bool squared;
  bool is_floored;

  template <class T>
  static HF_FUNCTION T cancellation(Means<T> /*means*/, Moments<T> /*window*/) {
    return T(0);
  }

  template <class T>
  HF_FUNCTION Evaluated<T> evaluate(Means<T> /*means*/, Moments<T> moments, T weight) const {
    const T over_x = inverse_of(moments.variance);
    const T over_y = inverse_of(moments.other_variance);
    T score;
    T by_covariance;
    T by_variance;  // times -2 / over_x
    if (squared) {
      const T ratio = moments.covariance * over_x * over_y;
      score = ratio * moments.covariance;
      T twice = T(2);
      if (is_floored) {
        const T over_both = over_x * over_y;
        const T damping = reciprocal(T(constants->denominator_eps) * over_both + T(1));
        score = damping * (score + T(constants->numerator_eps) * over_both);
        twice = twice * damping;
      }
      by_covariance = twice * ratio;
      by_variance = twice * score;
    } else {
      by_covariance = quick_root(over_x) * quick_root(over_y);
      by_variance = score = moments.covariance * by_covariance;
    }
    if (is_floored)
      by_variance = if_at_most(moments.variance, T(constants->least_variance), T(0), by_variance);
    return {
        score, score, {T(-0.0F), T(-0.0F) - weight * by_covariance, weight * by_variance * over_x}};
  }

 private:
  // Only rounding can take a variance below 0. A NaN stays.
  template <class T>
  HF_FUNCTION T inverse_of(T variance) const {
    const T least = T(constants->least_variance);
    variance = is_floored ? if_at_most(variance, least, least, variance) : magnitude(variance);
    return reciprocal(variance + T(constants->eps));
  }
};

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
