// Choosing the Shift of a piece from a few of its pixels. A poor choice costs time, not accuracy:
// the guard looks at every window.
#pragma once

#include "ops/ssim/pixels.h"

namespace halofuse {
namespace ssim {

HF_CONSTEXPR int kShiftSamples = 16;

// Stands for a pixel that is hidden or not finite.
HF_CONSTEXPR float kNoSample = 3e38F;

// Stores the s and d of sample `index` of a lattice over a box, as samples[index][2]. Slices and
// rows advance together, so that swapping those axes gives the same samples.
template <class Calls, class Real>
HF_FUNCTION void take_sample(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                             Real range, Plane plane, Span slices, Span rows, Span columns,
                             int index, HF_SHARED Real* samples) {
  const int64_t down = 2 * index + 1;
  const int64_t across = 2 * (index * 7 % kShiftSamples) + 1;
  const int steps = 2 * kShiftSamples;
  const int slice = slices.first + int(slices.count * down / steps);
  const int row[1] = {rows.first + int(rows.count * down / steps)};
  const int column = columns.first + int(columns.count * across / steps);
  Real visible[1] = {1};
  if (Calls::hides(problem.mask))
    gather_rows(buffers, kMask, problem.mask, plane, slice, row, column, visible);
  const Pixels<Real, 1> pixel =
      read_pixels<Calls>(problem, buffers, range, plane, slice, row, column);
  const Real sum = shifted_sum(pixel.x[0], pixel.y[0], problem.mixing, Real(0));
  const Real difference = difference_of(pixel.x[0], pixel.y[0], problem.mixing);
  const bool serves = visible[0] != 0 && is_finite(sum) && is_finite(difference);
  samples[2 * index] = serves ? sum : Real(kNoSample);
  samples[2 * index + 1] = serves ? difference : Real(kNoSample);
}

// Both are 0 if no sample serves.
template <class Real>
struct Sampled {
  Shift<Real> least;  // in magnitude
  Shift<Real> mean;
};

template <class Real>
HF_FUNCTION Sampled<Real> summary_of(HF_SHARED const Real* samples) {
  Shift<Real> least = {Real(kNoSample), Real(kNoSample)};
  Shift<Real> total = {0, 0};
  Real count = 0;
  HF_UNROLL
  for (int i = 0; i < kShiftSamples; ++i) {
    const Shift<Real> sample = {samples[2 * i], samples[2 * i + 1]};
    if (sample.sum == Real(kNoSample)) continue;
    if (magnitude(sample.sum) < magnitude(least.sum)) least.sum = sample.sum;
    if (magnitude(sample.difference) < magnitude(least.difference))
      least.difference = sample.difference;
    total = Shift<Real>{total.sum + sample.sum, total.difference + sample.difference};
    count += 1;
  }
  if (count == 0) return {total, total};
  return {least, {total.sum * reciprocal(count), total.difference * reciprocal(count)}};
}

// With eight digits, it leaves saturated pixels an exact square. They are many and all alike, so a
// rounding there would not average out.
template <class Real>
HF_FUNCTION Real shortened(Real shift) {
  return sizeof(Real) == 4 ? bits_as<float>(bits_as<uint32_t>(float(shift)) & 0xffff0000U) : shift;
}

// The shift of s starts from the least sample, which removes a common offset and spares the dark
// pixels of an HDR image, and moves towards their mean by at most the range. Among ordinary values
// it then keeps from black and white, so that either is within reach if the samples missed it.
template <class Real>
HF_FUNCTION Shift<Real> shift_of(Sampled<Real> sampled, Real range) {
  const Real sum =
      sampled.least.sum + max(-range, min(sampled.mean.sum - sampled.least.sum, range));
  const bool is_ordinary = magnitude(sum - range) < Real(1.25F) * range;
  const Real inside = max(Real(0.4F) * range, min(sum, Real(1.65F) * range));
  return {is_ordinary ? shortened(inside) : sum, sampled.least.difference};
}

}  // namespace ssim
}  // namespace halofuse
