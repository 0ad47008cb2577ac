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
struct CorrelationScore {
  enum : int32_t { kSubtracts = 0 };

  HF_CONSTANT Correlation<Real>* constants;
  bool squared;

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
      const T over_both = over_x * over_y;
      const Real floor = constants->denominator_eps;
      const T damping = floor == 0 ? T(1) : reciprocal(T(floor) * over_both + T(1));
      const T ratio = moments.covariance * over_x * over_y;
      score = damping * (ratio * moments.covariance + T(constants->numerator_eps) * over_both);
      by_covariance = T(2) * damping * ratio;
      by_variance = T(2) * damping * score;
    } else {
      by_covariance = quick_root(over_x) * quick_root(over_y);
      by_variance = score = moments.covariance * by_covariance;
    }
    by_variance = if_at_most(moments.variance, T(constants->least_variance), T(0), by_variance);
    return {
        score, score, {T(-0.0F), T(-0.0F) - weight * by_covariance, weight * by_variance * over_x}};
  }

 private:
  // A NaN stays.
  template <class T>
  HF_FUNCTION T inverse_of(T variance) const {
    const T least = T(constants->least_variance);
    return reciprocal(if_at_most(variance, least, least, variance) + T(constants->eps));
  }
};

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
