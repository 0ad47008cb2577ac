// Scalar arithmetic that each language spells differently.
#pragma once

#include "portable/qualifiers.h"

#if defined(__CUDACC_RTC__)
#define HF_MATH
#else
#define HF_MATH std
#endif

namespace halofuse {

template <class T>
HF_FUNCTION constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HF_FUNCTION constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
HF_FUNCTION constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

// Whether 0 <= index < size, in one comparison.
HF_FUNCTION bool within(int index, int size) { return uint32_t(index) < uint32_t(size); }

// A bit for each i in [0, count) with within(first + i, size). `count` is below 32.
HF_FUNCTION uint32_t bits_within(int first, int count, int size) {
  const int begin = min(max(-first, 0), count);
  const int end = min(max(size - first, begin), count);
  return (1U << end) - (1U << begin);
}

HF_FUNCTION bool has_bit(uint32_t bits, int index) { return (bits >> index & 1U) != 0; }

// Hides where a value came from. Indices that depend on it are then worked out where they are used,
// rather than ahead of an enclosing loop, where they would hold registers all through it.
HF_FUNCTION int compiler_no_hoist(int value) {
#if defined(__CUDA_ARCH__)
  asm volatile("" : "+r"(value));
#endif
  return value;
}

template <class To, class From>
HF_FUNCTION To bits_as(From from) {
#if defined(__METAL_VERSION__)
  return as_type<To>(from);
#else
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
#endif
}

template <class Real>
HF_FUNCTION Real magnitude(Real value) {
#if defined(__METAL_VERSION__)
  return ::metal::fabs(value);
#else
  return HF_MATH::fabs(value);
#endif
}

template <class Real>
HF_FUNCTION Real multiply_add(Real a, Real b, Real c) {
#if defined(__METAL_VERSION__)
  return ::metal::fma(a, b, c);
#else
  return HF_MATH::fma(a, b, c);
#endif
}

template <class Real>
HF_FUNCTION Real square_root(Real value) {
#if defined(__METAL_VERSION__)
  return ::metal::precise::sqrt(value);
#else
  return HF_MATH::sqrt(value);
#endif
}

// The overloads in std are inline functions, of which a large caller may leave a copy that was
// compiled for its instruction set.
#if defined(HALOFUSE_INSTRUCTION_SET)
HF_FUNCTION float magnitude(float value) { return ::fabsf(value); }
HF_FUNCTION float multiply_add(float a, float b, float c) { return ::fmaf(a, b, c); }
HF_FUNCTION float square_root(float value) { return ::sqrtf(value); }
#endif

template <class Real>
HF_FUNCTION Real logarithm(Real value) {
#if defined(__METAL_VERSION__)
  return ::metal::precise::log(value);
#else
  return HF_MATH::log(value);
#endif
}

template <class Real>
HF_FUNCTION Real exponential(Real value) {
#if defined(__METAL_VERSION__)
  return ::metal::precise::exp(value);
#else
  return HF_MATH::exp(value);
#endif
}

template <class Real>
HF_FUNCTION bool is_finite(Real value) {
  return value * Real(0) == Real(0);
}

// The larger of the two. A NaN `value` may be lost, so the caller must carry it by another route.
template <class Real>
HF_FUNCTION Real at_least(Real value, Real bound) {
#if defined(__CUDA_ARCH__)
  return fmax(value, bound);
#else
  return value > bound ? value : bound;
#endif
}

template <class Real>
HF_FUNCTION Real if_at_most(Real value, Real bound, Real yes, Real no) {
  return value <= bound ? yes : no;
}

// 1 / value, to within one unit in the last place, for a normal `value`.
template <class Real>
HF_FUNCTION Real reciprocal(Real value) {
  return Real(1) / value;
}

// A square root, likewise.
template <class Real>
HF_FUNCTION Real quick_root(Real value) {
  return square_root(value);
}

#if defined(__CUDA_ARCH__)
HF_FUNCTION float quick_root(float value) {
  float result;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

HF_FUNCTION float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}
#endif

// A sum that keeps what each addition rounds away (Knuth's two-sum). It stands in for float64,
// which Metal lacks and GeForce cards are slow at.
template <class Real>
struct alignas(2 * sizeof(Real)) Total {
  Real high;
  Real low;
};

template <class Real>
HF_FUNCTION Total<Real> exact_sum(Real a, Real b) {
  const Real sum = a + b;
  const Real kept = sum - a;
  return {sum, (a - (sum - kept)) + (b - kept)};
}

// The first product is rounded by itself, whatever the compiler would like to fuse it with.
template <class Real>
HF_FUNCTION Total<Real> times(Total<Real> a, Total<Real> b) {
  const Real product = a.high * b.high + Real(0);
  return {product, multiply_add(a.high, b.high, -product) + (a.high * b.low + a.low * b.high)};
}

template <class Real>
HF_FUNCTION Total<Real> plus(Total<Real> total, Real term) {
  const Total<Real> sum = exact_sum(total.high, term);
  return {sum.high, total.low + sum.low};
}

template <class Real>
HF_FUNCTION void accumulate(HF_THREAD Total<Real>& total, Real term) {
  total = plus(total, term);
}

template <class Real>
HF_FUNCTION void accumulate(HF_THREAD Total<Real>& total, Total<Real> term) {
  accumulate(total, term.high);
  total.low += term.low;
}

template <class Real>
HF_FUNCTION Real rounded(Total<Real> total) {
  return is_finite(total.high) ? total.high + total.low : total.high;
}

}  // namespace halofuse
