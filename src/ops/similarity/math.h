// SSIM at one window and its derivative, for a scalar or a SIMD vector T.
//
// With s = x + y and d = x - y, four filters do where the textbook has five, and nothing cancels as
// the images converge. Write ms, md for the window's means of s and d, and vs, vd for their
// variances:
//
//     A = ms^2 + md^2 + 2 C1      p = md^2 / A      l  = 1 - 2 p
//     B = vs + vd + 2 C2          q = vd / B        cs = 1 - 2 q      ssim = l cs
//
// Kernels sum the dissimilarity 1 - ssim = 2 (p + l q), which is exactly 0 for equal images.
//
// A pixel of weight g in the window moves the means by g and the variances by 2 g (s - ms) and
// 2 g (d - md). Summed over windows, with G* the adjoint of the filter:
//
//     bs = l q / B      as = cs p ms / A - ms bs
//     bd = bs - l / B   ad = cs (p - 1) md / A - md bd
//
//     d(sum of ssim) / dx = 4 (G*(as + ad) + s G*bs + d G*bd)
//     d(sum of ssim) / dy = 4 (G*(as - ad) + s G*bs - d G*bd)
//
// If the luminance compares an adjusted image a with y, a fifth filter gives the mean of a - y. The
// ms and md of A and p are then the means of a + y and a - y, and the first terms of as and ad
// belong to a rather than to x.
#pragma once

#include "portable/scalar.h"

namespace halofuse {
namespace similarity {

// The fields that the window filters, and those that its adjoint does. An adjusted luminance adds
// a - y as the last moment, and its slope goes before y's.
enum Moment : int32_t { kSum, kDifference, kSumSquared, kDifferenceSquared, kCoverage };
enum Slope : int32_t { kConstantForX, kBySum, kByDifference, kConstantForY };
HF_CONSTEXPR int kForAdjusted = kConstantForY;

// Kernels subtract these from s and d before squaring, so that a variance does not drown in the
// rounding of a large mean. Only A and the luminance slopes see them added back. Where no one shift
// will do, guard.h calls for the formula of exact/moments.h.
template <class T>
struct Shift {
  T sum;
  T difference;
};

// 2 C1 and 2 C2.
template <class T>
struct Stabilisers {
  T luminance;
  T contrast;
};

template <class T>
struct Similarity {
  T shifted_sum;
  T shifted_difference;
  T mean_sum;
  T mean_difference;
  T difference_over_a;
  T inverse_b;
  T p;
  T q;
  T luminance;
  T half_dissimilarity;
};

template <class T>
HF_FUNCTION T one_less_twice(T value) {
#if defined(__CUDA_ARCH__)
  return multiply_add(T(-2), value, T(1));  // or it would become two additions
#else
  return T(1) - T(2) * value;
#endif
}

// For a sum that only rounding can take below 0. A NaN may be lost.
template <class T>
HF_FUNCTION T unsigned_sum(T a, T b) {
#if defined(__CUDA_ARCH__)
  return magnitude(a + b);  // which costs no instruction
#else
  return at_least(a + b, T(0));
#endif
}

// From the window's means and variances of the shifted s and d, and the unshifted means that the
// luminance compares. The variances may be in any unit that the contrast's stabiliser shares; vd
// stays below 0 if it was rounded there, since a clamp would bias the mean. The means carry any
// NaN.
template <class T>
HF_FUNCTION Similarity<T> similarity_of_means(T sum, T difference, T vs, T vd, T ms, T md,
                                              Stabilisers<T> stabilisers) {
  const T md_over_a = md * reciprocal(ms * ms + (md * md + stabilisers.luminance));
  const T inverse_b = reciprocal(unsigned_sum(vs, vd) + stabilisers.contrast);
  const T p = md * md_over_a;
  const T q = vd * inverse_b;
  const T l = one_less_twice(p);
  return {sum, difference, ms, md, md_over_a, inverse_b, p, q, l, p + l * q};
}

template <class T>
HF_FUNCTION Similarity<T> similarity_about(T sum, T difference, T vs, T vd, Shift<T> shift,
                                           Stabilisers<T> stabilisers) {
  return similarity_of_means(sum, difference, vs, vd, sum + shift.sum,
                             difference + shift.difference, stabilisers);
}

// With the luminance from the mean of a - y. The mean of a + y is that of s - d more.
template <class T>
HF_FUNCTION Similarity<T> adjusted_similarity(T sum, T difference, T vs, T vd,
                                              T adjusted_difference, Shift<T> shift,
                                              Stabilisers<T> stabilisers) {
  const T twice_y = (sum - difference) + (shift.sum - shift.difference);
  return similarity_of_means(sum, difference, vs, vd, twice_y + adjusted_difference,
                             adjusted_difference, stabilisers);
}

// From the window's means of the first four Moments, and that of a - y if it `Adjusts`.
template <bool Adjusts, class T>
HF_FUNCTION Similarity<T> similarity_of_moments(HF_THREAD const T* m, T adjusted_difference,
                                                Shift<T> shift, Stabilisers<T> stabilisers) {
  const T vs = m[kSumSquared] - m[kSum] * m[kSum];
  const T vd = m[kDifferenceSquared] - m[kDifference] * m[kDifference];
  return Adjusts ? adjusted_similarity(m[kSum], m[kDifference], vs, vd, adjusted_difference, shift,
                                       stabilisers)
                 : similarity_about(m[kSum], m[kDifference], vs, vd, shift, stabilisers);
}

// Under a mask the sums are divided by the coverage G*m. A window that sees nothing has sums of 0.
template <class T>
HF_FUNCTION T inverse_coverage(T coverage) {
  return reciprocal(at_least(coverage, T(1e-30F)));
}

// The first terms of as + ad, given md and -1; or of as - ad, given -md and 1.
template <class T>
HF_FUNCTION T luminance_slope(HF_THREAD const Similarity<T>& at, T weight, T md, T one) {
  return (weight + T(-2) * weight * at.q) * at.difference_over_a *
         (at.difference_over_a * (at.mean_sum + md) + one);
}

// The inputs of the adjoint filters, for a window whose ssim counts 4 * weight times in the result.
// If its variances were given `magnified` times too large, so is the second weight.
template <class T>
HF_FUNCTION void slopes_of(HF_THREAD const Similarity<T>& at, T weight, T magnified_weight,
                           HF_THREAD T (&slopes)[4]) {
  const T l_over_b = at.luminance * magnified_weight * at.inverse_b;
  const T bs = l_over_b * at.q;
  const T bd = bs - l_over_b;
  const T from_sum = at.shifted_sum * bs;
  const T from_difference = at.shifted_difference * bd;
  slopes[kConstantForX] =
      luminance_slope(at, weight, at.mean_difference, T(-1)) - from_sum - from_difference;
  slopes[kConstantForY] =
      luminance_slope(at, weight, T(0) - at.mean_difference, T(1)) - from_sum + from_difference;
  slopes[kBySum] = bs;
  slopes[kByDifference] = bd;
}

// For an `adjusted_similarity`.
template <class T>
HF_FUNCTION void adjusted_slopes_of(HF_THREAD const Similarity<T>& at, T weight, T magnified_weight,
                                    HF_THREAD T (&slopes)[5]) {
  T usual[4];
  slopes_of(at, weight, magnified_weight, usual);
  slopes[kConstantForX] =
      T(0) - (at.shifted_sum * usual[kBySum] + at.shifted_difference * usual[kByDifference]);
  slopes[kBySum] = usual[kBySum];
  slopes[kByDifference] = usual[kByDifference];
  slopes[kForAdjusted] = luminance_slope(at, weight, at.mean_difference, T(-1));
  slopes[kForAdjusted + 1] = usual[kConstantForY];
}

// From the filtered slopes and the pixel's own shifted s and d. For y, pass kConstantForY and -d.
template <class T>
HF_FUNCTION T ssim_gradient(T constant_slope, T by_sum, T by_difference, T sum, T difference) {
  return constant_slope + sum * by_sum + difference * by_difference;
}

// The derivatives of a window's ssim by the unshifted G*x, G*x^2 and G*(x y).
template <class T>
struct MomentDerivatives {
  T mean;
  T square;
  T product;
};

// From slopes of weight 1, by matching the gradient above with G*mean + 2 x G*square + y G*product.
template <class T>
HF_FUNCTION MomentDerivatives<T> moment_derivatives(HF_THREAD const T (&slopes)[4],
                                                    Shift<T> shift) {
  const T bs = slopes[kBySum];
  const T bd = slopes[kByDifference];
  return {4 * (slopes[kConstantForX] - shift.sum * bs - shift.difference * bd), 2 * (bs + bd),
          4 * (bs - bd)};
}

// A result is bias + l1 * (mean |x - y| / data_range) + dissimilarity * (1 - ssim).
template <class Real>
struct Formula {
  Real bias;
  Real l1;
  Real dissimilarity;
};

// A term that does not count stays out, even if it is NaN.
template <class Real>
HF_FUNCTION Real combined(Formula<Real> formula, Real dissimilarity, Real l1) {
  return formula.bias +
         (formula.dissimilarity == 0 ? Real(0) : formula.dissimilarity * dissimilarity) +
         (formula.l1 == 0 ? Real(0) : formula.l1 * l1);
}

// Where x = -y, rounding can take the dissimilarity just below 0. The clamp lets a NaN through.
template <class Real>
HF_FUNCTION Real not_negative(Real dissimilarity) {
  return dissimilarity < 0 ? Real(0) : dissimilarity;
}

// These two give s and d from a pair of stored images. With a `mixing` of 1 those are x and y. With
// 0 they are d and s already, as at MS-SSIM's coarser scales. The product is exact, and costs
// nothing where it fuses with an addition.

// s - shift. In this order it is exact when both images are near half the shift.
template <class T>
HF_FUNCTION T shifted_sum(T x, T y, T mixing, T shift) {
  return (mixing * x - shift) + y;
}

template <class T>
HF_FUNCTION T difference_of(T x, T y, T mixing) {
  return x - mixing * y;
}

}  // namespace similarity
}  // namespace halofuse
