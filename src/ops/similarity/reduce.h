// The small kernels on either side of the main one: the totals of a mask's survey before it,
// and the final sum after it. All add in a fixed order.
#pragma once

#include "ops/similarity/pixels.h"

namespace halofuse {
namespace similarity {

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
    const Real dissimilarity = present(problem.pixel_weight) ? mean : bounded(problem, mean);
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

// These have one group a result.
template <class Real>
using TotalMask = GroupSums<Real, MaskTerms<Real>>;
template <class Real>
using Finish = GroupSums<Real, ResultTerms<Real>>;

}  // namespace similarity
}  // namespace halofuse
