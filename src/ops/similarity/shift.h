// Choosing the Shift of a piece from a few of its pixels. A poor choice costs time, not accuracy:
// the guard looks at every window.
#pragma once

#include "ops/similarity/pixels.h"

namespace halofuse {
namespace similarity {

HF_CONSTEXPR int kShiftSamples = 16;

// Stands for a pixel that is hidden or not finite.
HF_CONSTEXPR float kNoSample = 3e38F;

HF_FUNCTION int lattice_point(Span span, int index) {
  return span.first +
         int(uint64_t(uint32_t(span.count)) * uint32_t(2 * index + 1) / (2 * kShiftSamples));
}

// The s and d of sample `index` of a lattice over a rectangle.
template <class Calls, class Real>
HF_FUNCTION Shift<Real> take_sample(HF_CONSTANT Problem<Real>& problem,
                                    HF_THREAD const Buffers& buffers, Real range, Plane plane,
                                    Span rows, Span columns, int index) {
  const int row[1] = {lattice_point(rows, index)};
  const int column = lattice_point(columns, index * 7 & (kShiftSamples - 1));
  Real visible[1];
  read_factors(buffers, kMask, Calls::mask_type(problem.mask), problem.mask, plane,
               column_of(0, row, column), visible);
  const Pixels<Real, 1> pixel =
      read_pixels<Calls>(problem, buffers, range, plane, column_of(0, row, column));
  const Real sum = shifted_sum(pixel.x[0], pixel.y[0], problem.mixing, Real(0));
  const Real difference = pixel.difference[0];
  const bool serves = visible[0] != 0 && is_finite(sum) && is_finite(difference);
  return {serves ? sum : Real(kNoSample), serves ? difference : Real(kNoSample)};
}

// Of the samples that serve.
template <class Real>
struct Sampled {
  Shift<Real> least;  // in magnitude
  Shift<Real> total;
  Real count;
};

template <class Real>
HF_FUNCTION Sampled<Real> summary_of(Shift<Real> sample) {
  const bool serves = sample.sum != Real(kNoSample);
  return {sample, {serves ? sample.sum : 0, serves ? sample.difference : 0}, Real(serves ? 1 : 0)};
}

template <class Real>
HF_FUNCTION Real nearer_zero(Real a, Real b) {
  return magnitude(b) < magnitude(a) ? b : a;
}

template <class Real>
HF_FUNCTION Sampled<Real> merged(Sampled<Real> a, Sampled<Real> b) {
  return {
      {nearer_zero(a.least.sum, b.least.sum), nearer_zero(a.least.difference, b.least.difference)},
      {a.total.sum + b.total.sum, a.total.difference + b.total.difference},
      a.count + b.count};
}

// Samples are stored as (sample, 2).
template <class Real>
HF_FUNCTION void store_sample(HF_SHARED Real* samples, int index, Shift<Real> sample) {
  // NOLINTNEXTLINE(*-widening-of-*)
  samples[2 * index] = sample.sum;
  samples[2 * index + 1] = sample.difference;
}

// In pairs, so that few steps wait for another.
template <class Real>
HF_FUNCTION Sampled<Real> summary_of(HF_SHARED const Real* samples) {
  Sampled<Real> tree[2 * kShiftSamples - 1];
  HF_UNROLL
  for (int i = 0; i < kShiftSamples; ++i)
    // NOLINTNEXTLINE(*-widening-of-*)
    tree[i] = summary_of(Shift<Real>{samples[2 * i], samples[2 * i + 1]});
  HF_UNROLL
  for (int i = 0; i < kShiftSamples - 1; ++i)
    tree[kShiftSamples + i] = merged(tree[2 * i], tree[2 * i + 1]);
  return tree[2 * kShiftSamples - 2];
}

template <class Real>
HF_FUNCTION Shift<Real> mean_of(Sampled<Real> sampled) {
  const Real share = reciprocal(max(sampled.count, Real(1)));
  return {share * sampled.total.sum, share * sampled.total.difference};
}

// With eight digits, it leaves saturated pixels an exact square. They are many and all alike, so a
// rounding there would not average out.
template <class Real>
HF_FUNCTION Real shortened(Real shift) {
  return sizeof(Real) == 4 ? bits_as<float>(bits_as<uint32_t>(float(shift)) & 0xffff0000U) : shift;
}

// The shift of s is the samples' mean. Among ordinary values it keeps from black and white, so that
// either is within reach if the samples missed it. That of d is the least sample, so that areas
// where the images are equal stay exact.
template <class Real>
HF_FUNCTION Shift<Real> shift_of(Sampled<Real> sampled, Real range) {
  const Real sum = mean_of(sampled).sum;
  const bool is_ordinary = magnitude(sum - range) < Real(1.25F) * range;
  const Real inside = max(Real(0.4F) * range, min(sum, Real(1.65F) * range));
  return {is_ordinary ? shortened(inside) : sum, sampled.count > 0 ? sampled.least.difference : 0};
}

}  // namespace similarity
}  // namespace halofuse
