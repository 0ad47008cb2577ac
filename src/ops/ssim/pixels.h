// Reading pixels, and choosing the Shift of a tile from a few of them.
#pragma once

#include "ops/ssim/problem.h"

namespace halofuse {
namespace ssim {

// Some pixels of one column, in the units of data_range.
template <class Real, int N>
struct Pixels {
  Real x[N];
  Real y[N];
};

template <class Real, int N>
HF_FUNCTION void gather_rows(HF_THREAD const Buffers& buffers, Slot slot,
                             HF_CONSTANT Layout& layout, Plane plane, int slice,
                             HF_THREAD const int (&rows)[N], int column,
                             HF_THREAD Real (&values)[N]) {
  gather(buffers.at[slot], layout.type, offset_of(layout, plane, slice, 0, column), layout.row,
         rows, values);
  if (slot != kMask) return;
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = mask_weight(values[i]);
}

// The mask that multiplies the images, or ones.
template <class Real, int N>
HF_FUNCTION void read_multipliers(HF_CONSTANT Problem<Real>& problem,
                                  HF_THREAD const Buffers& buffers, Plane plane, int slice,
                                  HF_THREAD const int (&rows)[N], int column,
                                  HF_THREAD Real (&values)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = 1;
  if (present(problem.multiplier))
    gather_rows(buffers, kMask, problem.multiplier, plane, slice, rows, column, values);
}

// With `adjusted`, any adjusted image stands in for x.
template <bool MayMultiply = true, class Real, int N>
HF_FUNCTION Pixels<Real, N> read_pixels(HF_CONSTANT Problem<Real>& problem,
                                        HF_THREAD const Buffers& buffers, Real range, Plane plane,
                                        int slice, HF_THREAD const int (&rows)[N], int column,
                                        bool adjusted = false) {
  Pixels<Real, N> pixels;
  const bool is_x = !adjusted || !present(problem.adjusted);
  HF_CONSTANT Layout& first = is_x ? problem.x : problem.adjusted;
  gather(is_x ? buffers.at[kX] : buffers.at[kAdjusted], first.type,
         offset_of(first, plane, slice, 0, column), first.row, rows, pixels.x);
  gather_rows(buffers, kY, problem.y, plane, slice, rows, column, pixels.y);
  if (problem.rescales_x) to_range(problem.x.type, range, pixels.x);
  if (problem.rescales_y) to_range(problem.y.type, range, pixels.y);
  if (!MayMultiply || !present(problem.multiplier)) return pixels;
  Real multipliers[N];
  read_multipliers(problem, buffers, plane, slice, rows, column, multipliers);
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    pixels.x[i] = rounded_product(multipliers[i], pixels.x[i]);
    pixels.y[i] = rounded_product(multipliers[i], pixels.y[i]);
  }
  return pixels;
}

// A candidate for the shift. The one closest to zero wins, which removes a common offset and spares
// dark pixels; one that is hidden or not finite is kNoSample, and loses to any other.
HF_CONSTEXPR float kNoSample = 3e38F;

template <class Real>
HF_FUNCTION Shift<Real> no_sample() {
  return {Real(kNoSample), Real(kNoSample)};
}

template <class Real>
HF_FUNCTION bool is_sample(Shift<Real> shift) {
  return shift.sum != Real(kNoSample);
}

template <class Real>
HF_FUNCTION Shift<Real> closest_to_zero(Shift<Real> a, Shift<Real> b) {
  return {magnitude(b.sum) < magnitude(a.sum) ? b.sum : a.sum,
          magnitude(b.difference) < magnitude(a.difference) ? b.difference : a.difference};
}

template <class Real>
HF_FUNCTION Shift<Real> sample_at(HF_CONSTANT Problem<Real>& problem,
                                  HF_THREAD const Buffers& buffers, Real range, Plane plane,
                                  int slice, int row, int column) {
  const int rows[1] = {row};
  Real visible[1] = {1};
  if (present(problem.mask)) {
    gather_rows(buffers, kMask, problem.mask, plane, slice, rows, column, visible);
  }
  const Pixels<Real, 1> pixel = read_pixels(problem, buffers, range, plane, slice, rows, column);
  const Shift<Real> sample = {shifted_sum(pixel.x[0], pixel.y[0], problem.mixing, Real(0)),
                              difference_of(pixel.x[0], pixel.y[0], problem.mixing)};
  if (visible[0] != 0 && is_finite(sample.sum) && is_finite(sample.difference)) return sample;
  return no_sample<Real>();
}

// A span of one axis, inside the image.
struct Span {
  int first;
  int count;
};

HF_FUNCTION Span clipped_span(int first, int count, int size) {
  const int begin = min(max(first, 0), size - 1);
  return {begin, max(min(first + count, size) - begin, 1)};
}

HF_CONSTEXPR int kShiftSamples = 16;

// Sample `index` of a lattice over a box. Slices and rows advance together, so that swapping those
// axes gives the same samples.
template <class Real>
HF_FUNCTION Shift<Real> sample_box(HF_CONSTANT Problem<Real>& problem,
                                   HF_THREAD const Buffers& buffers, Real range, Plane plane,
                                   Span slices, Span rows, Span columns, int index) {
  const int64_t down = 2 * index + 1;
  const int64_t across = 2 * (index * 7 % kShiftSamples) + 1;
  const int steps = 2 * kShiftSamples;
  return sample_at(problem, buffers, range, plane, slices.first + int(slices.count * down / steps),
                   rows.first + int(rows.count * down / steps),
                   columns.first + int(columns.count * across / steps));
}

template <class Real>
HF_FUNCTION HF_DEVICE Real* survey_of(HF_CONSTANT Problem<Real>& problem,
                                      HF_THREAD const Buffers& buffers, SurveyField field,
                                      int64_t plane_index) {
  const int64_t planes = problem.extents.images * problem.extents.channels;
  return buffer_of<Real>(buffers, kSurvey) + (field * planes + plane_index) * problem.survey_chunks;
}

// Samples are stored as (sample, 2).
template <class Real>
HF_FUNCTION void store_sample(HF_SHARED Real* samples, int index, Shift<Real> sample) {
  samples[2 * index] = sample.sum;
  samples[2 * index + 1] = sample.difference;
}

// The best of kShiftSamples samples, `stride` apart.
template <class Real>
HF_FUNCTION Shift<Real> best_sample(HF_SHARED const Real* samples, int stride) {
  Shift<Real> best = no_sample<Real>();
  HF_UNROLL
  for (int i = 0; i < kShiftSamples; ++i) {
    best = closest_to_zero(best, Shift<Real>{samples[2 * i * stride], samples[2 * i * stride + 1]});
  }
  return best;
}

// The shift for a tile. It starts from the best of the samples, and moves towards their mean s by
// at most the data range: that quarters the squares of an ordinary image, and still spares the dark
// pixels of an HDR one. If the mask hid every sample, a visible pixel that the survey found
// elsewhere in the plane serves.
template <class Real>
HF_FUNCTION Shift<Real> choose_shift(HF_CONSTANT Problem<Real>& problem,
                                     HF_THREAD const Buffers& buffers, Real range, Plane plane,
                                     HF_SHARED const Real* samples) {
  if (problem.shifts == 0) return {0, 0};
  Shift<Real> best = best_sample(samples, 1);
  Real excess = 0;
  Real count = 0;
  HF_UNROLL
  for (int i = 0; i < kShiftSamples; ++i) {
    if (samples[2 * i] == Real(kNoSample)) continue;
    excess += samples[2 * i] - best.sum;
    count += 1;
  }
  if (count > 0)
    return {best.sum + max(-range, min(excess * reciprocal(count), range)), best.difference};
  for (int chunk = 0; !is_sample(best) && chunk < problem.survey_chunks; ++chunk) {
    const int64_t index = index_of(problem.extents, plane);
    best.sum = survey_of(problem, buffers, kSampleSum, index)[chunk];
    best.difference = survey_of(problem, buffers, kSampleDifference, index)[chunk];
  }
  if (is_sample(best)) return best;
  return {0, 0};
}

}  // namespace ssim
}  // namespace halofuse
