// MS-SSIM's product of the scales' means, and the weight that it gives each scale's gradient.
//
// The kernels find a mean as 1 less the mean of 1 - ssim, which suits similar images but leaves an
// absolute error of 1e-7. The product takes a root of each mean and its gradient divides by it, so
// a mean near 0 needs more: a black image against a photograph has 2e-5 at the coarsest scale. Such
// a mean is summed again, from the textbook formula. Only the device knows when that is.
#pragma once

#include "ops/ssim/pyramid.h"

namespace halofuse {
namespace ssim {

// A recount is slow, so the finer scales, which have most of the pixels, get one only when their
// gradient needs it. A small mean at the coarsest, where luminance enters, also moves the value.
template <class Real>
HF_FUNCTION bool needs_recount(Real mean, bool is_coarsest) {
  return magnitude(mean) < (is_coarsest ? Real(1) / 32 : Real(1) / 256);
}

template <class Real>
struct Recount {
  Problem<Real> problem;
  int32_t scale;
  int32_t is_coarsest;
  int32_t chunks;  // of a plane; a group, or a CPU's task, takes one
};

// A chunk's sums of m * ssim and of m, into kRecounts. A thread takes kRows windows of one column.
template <class Real>
struct RecountTerms {
  using Parameters = Recount<Real>;
  enum : int32_t { kRows = 8 };
  enum Field : int32_t { kWeight, kOfX, kOfY, kOfSquares, kOfProduct, kFields };

  // Some pixels of one column, as x and y whatever the scale holds. Hidden ones are 0.
  struct Column {
    Real x[kRows];
    Real y[kRows];
    Real mask[kRows];
  };

  // Moments are taken about a visible pixel, so that they do not drown in a large mean.
  struct Origin {
    Real x;
    Real y;
  };

  static HF_FUNCTION Column read(HF_CONSTANT Problem<Real>& problem,
                                 HF_THREAD const Buffers& buffers, Plane plane, int slice, int top,
                                 int column) {
    slice = source_of(slice, problem.extents.slices, problem.border);
    column = source_of(column, problem.extents.columns, problem.border);
    int rows[kRows];
    bool exists[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int row = source_of(top + i, problem.extents.rows, problem.border);
      exists[i] = row >= 0 && slice >= 0 && column >= 0;
      rows[i] = max(row, 0);
    }
    const Pixels<Real, kRows> pixels =
        read_pixels(problem, buffers, range_of(problem, buffers, plane), plane, max(slice, 0), rows,
                    max(column, 0));
    Real mask[kRows] = {};
    if (present(problem.mask))
      gather_rows(buffers, kMask, problem.mask, plane, max(slice, 0), rows, max(column, 0), mask);
    Column found;
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      found.mask[i] = exists[i] && present(problem.mask) ? mask[i] : 1;
      const bool seen = exists[i] && found.mask[i] != 0;
      const Real first = seen ? pixels.x[i] : 0;
      const Real second = seen ? pixels.y[i] : 0;
      found.x[i] = problem.mixing == 0 ? (second + first) / 2 : first;
      found.y[i] = problem.mixing == 0 ? (second - first) / 2 : second;
    }
    return found;
  }

  // The moments of kRows rows, each filtered along itself and across the slices.
  static HF_FUNCTION void filter_rows(HF_CONSTANT Problem<Real>& problem,
                                      HF_THREAD const Buffers& buffers, Plane plane, int slice,
                                      int top, int column, Origin origin,
                                      HF_THREAD Real (&sums)[kFields][kRows]) {
    for (int across = 0; across <= 2 * problem.slice_radius; ++across) {
      for (int along = 0; along <= 2 * problem.radius; ++along) {
        const Real tap =
            problem.taps[along] * (problem.slice_radius > 0 ? problem.taps[across] : 1);
        const Column pixels = read(problem, buffers, plane, slice - problem.slice_radius + across,
                                   top, column - problem.radius + along);
        HF_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const Real weight = tap * pixels.mask[i];
          const Real x = pixels.x[i] - origin.x;
          const Real y = pixels.y[i] - origin.y;
          sums[kWeight][i] += weight;
          sums[kOfX][i] += weight * x;
          sums[kOfY][i] += weight * y;
          sums[kOfSquares][i] += weight * (x * x + y * y);
          sums[kOfProduct][i] += weight * (x * y);
        }
      }
    }
  }

  static HF_FUNCTION Real evaluate(HF_THREAD const Real (&sums)[kFields], Origin origin,
                                   Stabilisers<Real> doubled, bool with_luminance) {
    const Real inverse = inverse_coverage(sums[kWeight]);
    const Real x = sums[kOfX] * inverse;
    const Real y = sums[kOfY] * inverse;
    const Real variances = at_least(sums[kOfSquares] * inverse - (x * x + y * y), Real(0));
    const Real covariance = sums[kOfProduct] * inverse - x * y;
    const Real cs = (4 * covariance + doubled.contrast) / (2 * variances + doubled.contrast);
    if (!with_luminance) return cs;
    const Real mx = origin.x + x;
    const Real my = origin.y + y;
    return cs * ((4 * mx * my + doubled.luminance) / (2 * (mx * mx + my * my) + doubled.luminance));
  }

  static HF_FUNCTION Pair<Real> sum_column(HF_CONSTANT Parameters& recount,
                                           HF_THREAD const Buffers& buffers, Plane plane, int slice,
                                           int top, int column) {
    HF_CONSTANT Problem<Real>& problem = recount.problem;
    Column centres = read(problem, buffers, plane, slice, top, column);
    Origin origin = {0, 0};
    Pair<Real> totals = {0, 0};
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (top + i >= problem.extents.rows - problem.margin) centres.mask[i] = 0;
      if (centres.mask[i] != 0) origin = Origin{centres.x[i], centres.y[i]};
      totals.second += centres.mask[i];
    }
    if (totals.second == 0) return totals;

    Real windows[kRows][kFields] = {};
    for (int first = 0; first < kRows + 2 * problem.radius; first += kRows) {
      Real rows[kFields][kRows] = {};
      filter_rows(problem, buffers, plane, slice, top - problem.radius + first, column, origin,
                  rows);
      HF_UNROLL
      for (int pair = 0; pair < kRows * kRows; ++pair) {
        const int k = first + pair % kRows - pair / kRows;
        if (!within(k, 2 * problem.radius + 1)) continue;
        HF_UNROLL
        for (int f = 0; f < kFields; ++f)
          windows[pair / kRows][f] += problem.taps[k] * rows[f][pair % kRows];
      }
    }
    const Stabilisers<Real> stabilisers =
        stabilisers_of(problem, range_of(problem, buffers, plane));
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (centres.mask[i] == 0) continue;
      totals.first +=
          centres.mask[i] * evaluate(windows[i], origin, stabilisers, recount.is_coarsest != 0);
    }
    return totals;
  }

  static HF_FUNCTION bool is_needed(HF_CONSTANT Parameters& recount,
                                    HF_THREAD const Buffers& buffers, int64_t group) {
    HF_CONSTANT Extents& size = recount.problem.extents;
    const int64_t index =
        recount.scale * size.images * size.channels + uint32_t(group) / uint32_t(recount.chunks);
    return needs_recount(buffer_of<Real>(buffers, kScaleValues)[index], recount.is_coarsest != 0);
  }

  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Parameters& recount,
                                    HF_THREAD const Buffers& buffers, int64_t group, int first,
                                    int step) {
    HF_CONSTANT Problem<Real>& problem = recount.problem;
    HF_CONSTANT Extents& size = problem.extents;
    const int64_t index = uint32_t(group) / uint32_t(recount.chunks);
    const int64_t columns = size.columns - 2 * problem.margin;
    const int64_t bands = ceil_div(size.rows - 2 * problem.margin, int(kRows));
    const int64_t tasks = (size.slices - 2 * problem.slice_margin) * bands * columns;
    const int64_t each = ceil_div(tasks, int64_t(recount.chunks));
    const int64_t start = (group - index * recount.chunks) * each;
    Total<Real> similarity = {0, 0};
    Total<Real> weight = {0, 0};
    for (int64_t task = start + first; task < min(start + each, tasks); task += step) {
      const Pair<Real> sums = sum_column(recount, buffers, plane_at(size, index),
                                         problem.slice_margin + int(task / columns / bands),
                                         problem.margin + int(task / columns % bands) * kRows,
                                         problem.margin + int(task % columns));
      accumulate(similarity, sums.first);
      accumulate(weight, sums.second);
    }
    return {rounded(similarity), rounded(weight)};
  }

  static HF_FUNCTION void write(HF_CONSTANT Parameters& recount, HF_THREAD const Buffers& buffers,
                                int64_t group, Pair<Real> sums) {
    HF_CONSTANT Extents& size = recount.problem.extents;
    const int64_t chunk = recount.scale * size.images * size.channels * recount.chunks + group;
    buffer_of<Real>(buffers, kRecounts)[2 * chunk] = sums.first;
    buffer_of<Real>(buffers, kRecounts)[2 * chunk + 1] = sums.second;
  }
};

template <class Real>
struct RecountKernel {
  using Parameters = Recount<Real>;
  using Shared = SumScratch<Real>;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& recount, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    if (RecountTerms<Real>::is_needed(recount, buffers, place.group))
      GroupSums<Real, RecountTerms<Real>>::run(recount, buffers, shared, place);
  }
};

template <class Real>
struct Product {
  Problem<Real> problem;
  int32_t scales;
  int32_t chunks;  // of a recount
  Real exponents[kMaxScales];
};

// A result's sum, over its planes, of the product of mean^exponent.
template <class Real>
struct ProductTerms {
  using Parameters = Product<Real>;

  // `index` is that of the mean in kScaleValues.
  static HF_FUNCTION Real recounted(HF_CONSTANT Parameters& product,
                                    HF_THREAD const Buffers& buffers, int64_t index) {
    HF_DEVICE const Real* sums = buffer_of<Real>(buffers, kRecounts) + 2 * index * product.chunks;
    Total<Real> similarity = {0, 0};
    Total<Real> weight = {0, 0};
    for (int chunk = 0; chunk < product.chunks; ++chunk) {
      accumulate(similarity, sums[2 * chunk]);
      accumulate(weight, sums[2 * chunk + 1]);
    }
    return rounded(similarity) / rounded(weight);
  }

  // A mean at or below 0 makes the product 0, with no gradient; a NaN stays.
  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Parameters& product,
                                    HF_THREAD const Buffers& buffers, int64_t result, int first,
                                    int step) {
    HF_CONSTANT Problem<Real>& problem = product.problem;
    const int64_t planes = problem.extents.images * problem.extents.channels;
    Total<Real> total = {0, 0};
    for (int64_t i = first; i < problem.planes_per_result; i += step) {
      const int64_t index = result * problem.planes_per_result + i;
      HF_DEVICE Real* means = buffer_of<Real>(buffers, kScaleValues) + index;
      Real value = 1;
      for (int scale = 0; scale < product.scales; ++scale) {
        Real mean = means[scale * planes];
        if (needs_recount(mean, scale + 1 == product.scales))
          means[scale * planes] = mean = recounted(product, buffers, scale * planes + index);
        if (mean <= 0 && product.exponents[scale] == 0) continue;
        value *= mean <= 0 ? 0 : exponential(product.exponents[scale] * logarithm(mean));
      }
      accumulate(total, value);

      Real slope = value * problem.gain / Real(problem.planes_per_result);
      if (present(problem.upstream)) {
        slope *= load<Real>(buffers.at[kUpstream], problem.upstream.type,
                            offset_of(problem.upstream, plane_at(problem.extents, index), 0, 0, 0));
      }
      for (int scale = 0; scale < product.scales; ++scale) {
        const Real mean = means[scale * planes];
        means[scale * planes] = mean <= 0 ? 0 : slope * product.exponents[scale] / mean;
      }
    }
    return {rounded(total), 0};
  }

  static HF_FUNCTION void write(HF_CONSTANT Parameters& product, HF_THREAD const Buffers& buffers,
                                int64_t result, Pair<Real> sums) {
    HF_CONSTANT Problem<Real>& problem = product.problem;
    if (!present(problem.result)) return;
    const Plane plane = plane_at(problem.extents, result * problem.planes_per_result);
    buffer_of<Real>(buffers, kResult)[offset_of(problem.result, plane, 0, 0, 0)] =
        sums.first / Real(problem.planes_per_result);
  }
};

// One group a result.
template <class Real>
using Multiply = GroupSums<Real, ProductTerms<Real>>;

}  // namespace ssim
}  // namespace halofuse
