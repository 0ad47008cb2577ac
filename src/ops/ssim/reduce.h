// The small kernels on either side of the main one: the survey and totals of a mask before it,
// and the final sum after it. All add in a fixed order.
#pragma once

#include "ops/ssim/pixels.h"

namespace halofuse {
namespace ssim {

template <class Real>
struct ReductionScratch {
  Real terms[2 * kGroupSize];
};

// Every `step`th of `count` terms from `first` on.
template <class Real>
HF_FUNCTION Real strided_sum(HF_DEVICE const Real* terms, int64_t count, int first, int step) {
  Total<Real> total = {0, 0};
  for (int64_t base = first; base < count; base += 4 * int64_t(step)) {
    Real loaded[4];
    HF_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int64_t index = base + int64_t(i) * step;
      loaded[i] = index < count ? terms[index] : 0;
    }
    accumulate(total, (loaded[0] + loaded[1]) + (loaded[2] + loaded[3]));
  }
  return rounded(total);
}

// A share of the mask's sums over the centres and the pixels of one result.
template <class Real>
HF_FUNCTION Pair<Real> sum_survey(HF_CONSTANT Problem<Real>& problem,
                                  HF_THREAD const Buffers& buffers, int64_t result, int first,
                                  int step) {
  const int64_t plane = result * problem.planes_per_result;
  const int64_t count = problem.planes_per_result * problem.survey_chunks;
  return {strided_sum(survey_of(problem, buffers, kCentreWeight, plane), count, first, step),
          strided_sum(survey_of(problem, buffers, kPixelWeight, plane), count, first, step)};
}

template <class Real>
HF_FUNCTION void write_mask_totals(HF_THREAD const Buffers& buffers, int64_t result,
                                   Pair<Real> totals) {
  buffer_of<Real>(buffers, kMaskTotals)[2 * result] = totals.first;
  buffer_of<Real>(buffers, kMaskTotals)[2 * result + 1] = totals.second;
}

// A share of one result's sums of 1 - ssim and of |x - y|.
template <class Real>
HF_FUNCTION Pair<Real> sum_partials(HF_CONSTANT Problem<Real>& problem,
                                    HF_THREAD const Buffers& buffers, int64_t result, int first,
                                    int step) {
  HF_DEVICE const Real* partials = buffer_of<Real>(buffers, kPartials);
  const int64_t windows = problem.planes_per_result * problem.dissimilarity_sums.per_plane;
  const int64_t pixels = problem.planes_per_result * problem.l1_sums.per_plane;
  return {strided_sum(partials + problem.dissimilarity_sums.first + result * windows, windows,
                      first, step),
          strided_sum(partials + problem.l1_sums.first + result * pixels, pixels, first, step)};
}

template <class Real>
HF_FUNCTION void write_mean(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                            int64_t result, Pair<Real> sums) {
  const Pair<Real> normalisers = normalisers_of(problem, buffers, result);
  write_result(problem, buffers, plane_at(problem.extents, result * problem.planes_per_result), 0,
               0, 0, sums.first * normalisers.first,
               sums.second * normalisers.second / range_of(problem, buffers));
}

template <class Real>
HF_FUNCTION void write_survey(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                              int64_t plane_index, int chunk, Pair<Real> weights,
                              Shift<Real> sample) {
  survey_of(problem, buffers, kCentreWeight, plane_index)[chunk] = weights.first;
  survey_of(problem, buffers, kPixelWeight, plane_index)[chunk] = weights.second;
  survey_of(problem, buffers, kSampleSum, plane_index)[chunk] = sample.sum;
  survey_of(problem, buffers, kSampleDifference, plane_index)[chunk] = sample.difference;
}

// One group a chunk. Chunk k of n takes rows k, k + n, ..., so that the first few chunks between
// them see whatever part of the plane is visible.
template <class Real>
struct SurveyMask {
  using Parameters = Problem<Real>;
  struct Shared {
    Real terms[2 * kGroupSize];
    Real samples[2 * kGroupSize];
  };
  enum : int32_t { kScanRun = 8 };

  struct Findings {
    Total<Real> centres;
    Total<Real> pixels;
    int slice;  // of a visible pixel, or -1
    int row;
    int column;
  };

  static HF_FUNCTION void scan(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                               Plane plane, int slice, int row, int first_column,
                               HF_THREAD Findings& found) {
    const int width = problem.extents.columns;
    int columns[kScanRun];
    Real weights[kScanRun];
    HF_UNROLL
    for (int i = 0; i < kScanRun; ++i)
      columns[i] = lesser(first_column + i * kGroupSize, width - 1);
    gather(buffers.at[kMask], problem.mask.type, offset_of(problem.mask, plane, slice, row, 0),
           problem.mask.column, columns, weights);
    Real centres = 0;
    Real pixels = 0;
    int visible = -1;
    HF_UNROLL
    for (int i = 0; i < kScanRun; ++i) {
      const int column = first_column + i * kGroupSize;
      if (column < width) pixels += weights[i];
      if (is_centre(column, width, problem.margin)) centres += weights[i];
      if (weights[i] != 0) visible = columns[i];
    }
    accumulate(found.pixels, pixels);
    if (is_centre(row, problem.extents.rows, problem.margin) &&
        is_centre(slice, problem.extents.slices, problem.slice_margin)) {
      accumulate(found.centres, centres);
    }
    if (visible >= 0) {
      found.slice = slice;
      found.row = row;
      found.column = visible;
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const uint32_t plane_index = place.group / uint32_t(problem.survey_chunks);
    const int chunk = int(place.group % uint32_t(problem.survey_chunks));
    const Plane plane = plane_at(problem.extents, plane_index);
    Findings found = {{0, 0}, {0, 0}, -1, 0, 0};
    for (int slice = 0; slice < problem.extents.slices; ++slice) {
      for (int row = chunk; row < problem.extents.rows; row += problem.survey_chunks) {
        for (int column = place.member; column < problem.extents.columns;
             column += kScanRun * kGroupSize) {
          scan(problem, buffers, plane, slice, row, column, found);
        }
      }
    }
    const Shift<Real> sample = found.slice < 0
                                   ? no_sample<Real>()
                                   : sample_at(problem, buffers, range_of(problem, buffers), plane,
                                               found.slice, found.row, found.column);
    store_sample(shared.samples, place.member, sample);
    group_barrier();
    if (place.member < kGroupSize / kShiftSamples) {
      // Only this member reads these 16 samples, so their best can replace the first.
      const int first = place.member * kShiftSamples;
      store_sample(shared.samples, first, best_sample(shared.samples + 2 * first, 1));
    }
    const Pair<Real> weights = group_sum(shared.terms, place.member,
                                         Pair<Real>{rounded(found.centres), rounded(found.pixels)});
    if (place.member == 0) {
      write_survey(problem, buffers, plane_index, chunk, weights,
                   best_sample(shared.samples, kShiftSamples));
    }
  }
};

// One group a result.
template <class Real>
struct TotalMask {
  using Parameters = Problem<Real>;
  using Shared = ReductionScratch<Real>;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const Pair<Real> share = sum_survey(problem, buffers, place.group, place.member, kGroupSize);
    const Pair<Real> totals = group_sum(shared.terms, place.member, share);
    if (place.member == 0) write_mask_totals(buffers, place.group, totals);
  }
};

// One group a result.
template <class Real>
struct Finish {
  using Parameters = Problem<Real>;
  using Shared = ReductionScratch<Real>;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const Pair<Real> share = sum_partials(problem, buffers, place.group, place.member, kGroupSize);
    const Pair<Real> sums = group_sum(shared.terms, place.member, share);
    if (place.member == 0) write_mean(problem, buffers, place.group, sums);
  }
};

}  // namespace ssim
}  // namespace halofuse
