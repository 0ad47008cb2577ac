// The small kernels on either side of the main one: the survey and totals of a mask before it,
// and the final sum after it. All add in a fixed order.
#pragma once

#include "ops/ssim/pixels.h"

namespace halofuse {
namespace ssim {

template <class Real>
HF_FUNCTION HF_DEVICE Real* survey_of(HF_CONSTANT Problem<Real>& problem,
                                      HF_THREAD const Buffers& buffers, SurveyField field,
                                      int64_t plane_index) {
  const int64_t planes = problem.extents.images * problem.extents.channels;
  return buffer_of<Real>(buffers, kSurvey) + (field * planes + plane_index) * problem.survey_chunks;
}

template <class Real>
struct Series {
  HF_DEVICE const Real* at;
  int64_t count;
};

// Eight terms, `step` apart.
template <class Real>
HF_FUNCTION Real sum_eight(Series<Real> terms, int64_t first, int step) {
  Real t[8];
  HF_UNROLL
  for (int i = 0; i < 8; ++i) {
    const int64_t index = first + int64_t(i) * step;
    t[i] = index < terms.count ? terms.at[index] : 0;
  }
  return ((t[0] + t[1]) + (t[2] + t[3])) + ((t[4] + t[5]) + (t[6] + t[7]));
}

// Every `step`th term from `first` on. The two sums share a loop, and so their waits for memory.
template <class Real>
HF_FUNCTION Pair<Real> strided_sums(Series<Real> one, Series<Real> other, int first, int step) {
  Total<Real> totals[2] = {{0, 0}, {0, 0}};
  HF_NO_UNROLL
  for (int64_t base = first; base < max(one.count, other.count); base += 8 * int64_t(step)) {
    accumulate(totals[0], sum_eight(one, base, step));
    accumulate(totals[1], sum_eight(other, base, step));
  }
  return {rounded(totals[0]), rounded(totals[1])};
}

// The mask's sums over the centres and over the pixels of a result.
template <class Real>
struct MaskTerms {
  using Parameters = Problem<Real>;

  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Problem<Real>& problem,
                                    HF_THREAD const Buffers& buffers, int64_t result, int first,
                                    int step) {
    const int64_t plane = result * problem.planes_per_result;
    const int64_t count = problem.planes_per_result * problem.survey_chunks;
    return strided_sums<Real>({survey_of(problem, buffers, kMaskOverCentres, plane), count},
                              {survey_of(problem, buffers, kMaskOverPixels, plane), count}, first,
                              step);
  }

  static HF_FUNCTION void write(HF_CONSTANT Problem<Real>& /*problem*/,
                                HF_THREAD const Buffers& buffers, int64_t result,
                                Pair<Real> totals) {
    buffer_of<Real>(buffers, kMaskTotals)[2 * result] = totals.first;
    buffer_of<Real>(buffers, kMaskTotals)[2 * result + 1] = totals.second;
  }
};

// A result's sums of 1 - ssim and of |x - y| / data_range.
template <class Real>
struct ResultTerms {
  using Parameters = Problem<Real>;

  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Problem<Real>& problem,
                                    HF_THREAD const Buffers& buffers, int64_t result, int first,
                                    int step) {
    HF_DEVICE const Real* partials = buffer_of<Real>(buffers, kPartials);
    const int64_t windows = problem.planes_per_result * problem.dissimilarity_sums.per_plane;
    const int64_t pixels = problem.planes_per_result * problem.l1_sums.per_plane;
    return strided_sums<Real>(
        {partials + problem.dissimilarity_sums.first + result * windows, windows},
        {partials + problem.l1_sums.first + result * pixels, pixels}, first, step);
  }

  static HF_FUNCTION void write(HF_CONSTANT Problem<Real>& problem,
                                HF_THREAD const Buffers& buffers, int64_t result, Pair<Real> sums) {
    const Pair<Real> normalisers = normalisers_of(problem, buffers, result);
    const Plane plane = plane_at(problem.extents, result * problem.planes_per_result);
    const Real mean = sums.first * normalisers.first;
    const Real dissimilarity = present(problem.pixel_weight) ? mean : not_negative(mean);
    const Real l1 = sums.second * normalisers.second;
    HF_UNROLL
    for (int slot = kResult; slot <= kSsimTerm; ++slot) {
      HF_CONSTANT Layout& layout = result_layout(problem, slot);
      if (!present(layout)) continue;
      result_buffer<Real>(buffers, slot)[problem.first_result + offset_of(layout, plane, 0, 0, 0)] =
          combined(formula_of(problem, slot), dissimilarity, l1);
    }
  }
};

template <class Real>
HF_FUNCTION void write_survey(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                              int64_t plane_index, int chunk, Pair<Real> weights) {
  survey_of(problem, buffers, kMaskOverCentres, plane_index)[chunk] = weights.first;
  survey_of(problem, buffers, kMaskOverPixels, plane_index)[chunk] = weights.second;
}

// One group a chunk. A plane is cut into patches, and chunk k of n takes patches k, k + n, ...
template <class Real>
struct SurveyMask {
  using Parameters = Problem<Real>;
  using Shared = SumScratch<Real>;
  enum : int32_t { kPatchRows = 16 };

  struct Findings {
    Total<Real> centres;
    Total<Real> pixels;
  };

  static HF_FUNCTION int64_t patches_in_plane(HF_CONSTANT Extents& extents) {
    return int64_t(ceil_div(extents.rows, int(kPatchRows))) *
           ceil_div(extents.columns, kGroupSize) * extents.slices;
  }

  // One column of a patch.
  static HF_FUNCTION void scan(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                               Plane plane, int slice, int top, int column,
                               HF_THREAD Findings& found) {
    const int height = problem.extents.rows;
    int rows[kPatchRows];
    Real weights[kPatchRows];
    HF_UNROLL
    for (int i = 0; i < kPatchRows; ++i) rows[i] = min(top + i, height - 1);
    gather_rows(buffers, kMask, problem.mask.type, problem.mask, plane, slice, rows, column,
                weights);
    const uint32_t inside = bits_within(top, kPatchRows, height);
    const uint32_t counts =
        bits_within(top - problem.margin, kPatchRows, height - 2 * problem.margin);
    Real pixels = 0;
    Real centres = 0;
    HF_UNROLL
    for (int i = 0; i < kPatchRows; ++i) {
      if (has_bit(inside, i)) pixels += weights[i];
      if (has_bit(counts, i)) centres += weights[i];
    }
    accumulate(found.pixels, pixels);
    if (is_centre(column, problem.extents.columns, problem.margin) &&
        is_centre(slice, problem.extents.slices, problem.slice_margin)) {
      accumulate(found.centres, centres);
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const uint32_t plane_index = place.group / uint32_t(problem.survey_chunks);
    const int chunk = int(place.group % uint32_t(problem.survey_chunks));
    const Plane plane = plane_at(problem.extents, plane_index);
    const uint32_t across = uint32_t(ceil_div(problem.extents.columns, kGroupSize));
    const uint32_t down = uint32_t(ceil_div(problem.extents.rows, int(kPatchRows)));
    const uint32_t patches = uint32_t(patches_in_plane(problem.extents));
    Findings found = {{0, 0}, {0, 0}};
    for (uint32_t patch = uint32_t(chunk); patch < patches;
         patch += uint32_t(problem.survey_chunks)) {
      const int column = int(patch % across) * kGroupSize + place.thread_id;
      if (column >= problem.extents.columns) continue;
      scan(problem, buffers, plane, int(patch / across / down),
           int(patch / across % down) * kPatchRows, column, found);
    }
    const Pair<Real> weights = group_sum(shared.terms, place.thread_id,
                                         Pair<Real>{rounded(found.centres), rounded(found.pixels)});
    if (place.thread_id == 0) write_survey(problem, buffers, plane_index, chunk, weights);
  }
};

// These have one group a result.
template <class Real>
using TotalMask = GroupSums<Real, MaskTerms<Real>>;
template <class Real>
using Finish = GroupSums<Real, ResultTerms<Real>>;

}  // namespace ssim
}  // namespace halofuse
