// What MS-SSIM adds to SSIM: pooling an image down a pyramid, multiplying the scales' values, and
// carrying their gradients back up. Each step is a function of one position, for every back end.
#pragma once

#include "ops/ssim/pixels.h"

namespace halofuse {
namespace ssim {

HF_CONSTEXPR int kMaxScales = 16;

// Beside kX to kResult, which keep their meaning.
enum PyramidSlot : int32_t {
  kCoarseX = kResult + 1,
  kCoarseY,
  kCoarseMask,
  kOwnGradient,
  kCoarseGradient,
  kGradient,
  kScaleValues,  // (scale, plane): first each scale's value, then the weight of its gradient
};

// One scale, and the next coarser one, whose tensors are all planar with these strides. Along an
// odd side, the first pool takes in a black pixel if `pads_odd_sides`, and otherwise the last pool
// takes its pixel twice.
template <class Real>
struct Step {
  Problem<Real> fine;
  Extents coarse_extents;
  Layout coarse;
  Layout own_gradient;
  Layout gradient;
  int32_t pads_odd_sides;
  int32_t scale;
  int32_t scales;
};

// The two pixels of a pool along one axis; -1 for a black one.
HF_FUNCTION int pooled_pixel(int pool, int which, int size, bool pads_odd_sides) {
  const int pixel = 2 * pool + which;
  return min(pads_odd_sides ? pixel - size % 2 : pixel, size - 1);
}

HF_FUNCTION int pool_of(int pixel, int size, bool pads_odd_sides) {
  return (pads_odd_sides ? pixel + size % 2 : pixel) / 2;
}

HF_FUNCTION int times_pooled(int pixel, int size, bool pads_odd_sides) {
  return !pads_odd_sides && size % 2 == 1 && pixel == size - 1 ? 2 : 1;
}

// Writes kRows coarse pixels of one column: the mean of the mask, and the images' means under it.
template <class Real>
struct Pool {
  using Parameters = Step<Real>;
  enum : int32_t { kRows = 4 };

  static HF_FUNCTION HF_CONSTANT Extents& extents(HF_CONSTANT Parameters& step) {
    return step.coarse_extents;
  }

  static HF_FUNCTION void at(HF_CONSTANT Parameters& step, HF_THREAD const Buffers& buffers,
                             Plane plane, int slice, int top, int column) {
    HF_CONSTANT Problem<Real>& fine = step.fine;
    const bool pads = step.pads_odd_sides != 0;
    const bool is_volume = fine.slice_radius > 0;
    const Real range = range_of(fine, buffers);
    int rows[2 * kRows];
    HF_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      rows[i] = max(pooled_pixel(top, i, fine.extents.rows, pads), 0);
    const bool black_row = pooled_pixel(top, 0, fine.extents.rows, pads) < 0;

    Real x[kRows] = {};
    Real y[kRows] = {};
    Real mask[kRows] = {};
    for (int layer = 0; layer < (is_volume ? 2 : 1); ++layer) {
      const int source_slice =
          is_volume ? pooled_pixel(slice, layer, fine.extents.slices, pads) : 0;
      HF_UNROLL
      for (int side = 0; side < 2; ++side) {
        const int source_column = pooled_pixel(column, side, fine.extents.columns, pads);
        const int safe_slice = max(source_slice, 0);
        const int safe_column = max(source_column, 0);
        const Pixels<Real, 2 * kRows> pixels =
            read_pixels(fine, buffers, range, plane, safe_slice, rows, safe_column);
        Real weights[2 * kRows];
        if (present(fine.mask))
          gather_rows(buffers, kMask, fine.mask, plane, safe_slice, rows, safe_column, weights);
        HF_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) {
          const bool black = source_slice < 0 || source_column < 0 || (i == 0 && black_row);
          const Real weight = black || !present(fine.mask) ? 1 : weights[i];
          mask[i / 2] += weight;
          if (black || weight == 0) continue;
          x[i / 2] += weight * pixels.x[i];
          y[i / 2] += weight * pixels.y[i];
        }
      }
    }

    const Real fraction = is_volume ? Real(0.125F) : Real(0.25F);
    int64_t offset = offset_of(step.coarse, plane, slice, top, column);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i, offset += step.coarse.row) {
      if (top + i >= step.coarse_extents.rows) continue;
      const Real inverse = present(fine.mask) ? inverse_coverage(mask[i]) : fraction;
      buffer_of<Real>(buffers, kCoarseX)[offset] = x[i] * inverse;
      buffer_of<Real>(buffers, kCoarseY)[offset] = y[i] * inverse;
      if (present(fine.mask)) buffer_of<Real>(buffers, kCoarseMask)[offset] = mask[i] * fraction;
    }
  }
};

// Writes kRows gradients of one column: the scale's own, weighted, plus pooling's adjoint of the
// coarser ones. Only the coarsest scale has yet to be weighted when it is read as the coarse one.
template <class Real>
struct Unpool {
  using Parameters = Step<Real>;
  enum : int32_t { kRows = 8 };

  static HF_FUNCTION HF_CONSTANT Extents& extents(HF_CONSTANT Parameters& step) {
    return step.fine.extents;
  }

  static HF_FUNCTION void at(HF_CONSTANT Parameters& step, HF_THREAD const Buffers& buffers,
                             Plane plane, int slice, int top, int column) {
    HF_CONSTANT Extents& size = step.fine.extents;
    const int64_t planes = size.images * size.channels;
    HF_DEVICE const Real* weights =
        buffer_of<Real>(buffers, kScaleValues) + step.scale * planes + index_of(size, plane);
    int rows[kRows];
    Real gradients[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) rows[i] = min(top + i, size.rows - 1);
    gather_as<Plain<Real>>(buffers.at[kOwnGradient],
                           offset_of(step.own_gradient, plane, slice, 0, column),
                           step.own_gradient.row, rows, gradients);
    const Real own_weight = weights[0];
    Real mask[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) mask[i] = 1;
    if (present(step.fine.mask))
      gather_rows(buffers, kMask, step.fine.mask, plane, slice, rows, column, mask);

    Real from_coarse[kRows] = {};
    if (step.scale + 1 < step.scales) {
      const bool pads = step.pads_odd_sides != 0;
      const bool is_volume = step.fine.slice_radius > 0;
      const int copies = times_pooled(column, size.columns, pads) *
                         (is_volume ? times_pooled(slice, size.slices, pads) : 1);
      const Real fraction = (step.scale + 2 == step.scales ? weights[planes] : 1) * Real(copies) *
                            (is_volume ? Real(0.125F) : Real(0.25F));
      const int64_t first =
          offset_of(step.coarse, plane, is_volume ? pool_of(slice, size.slices, pads) : 0, 0,
                    pool_of(column, size.columns, pads));
      int pools[kRows];
      HF_UNROLL
      for (int i = 0; i < kRows; ++i) pools[i] = pool_of(rows[i], size.rows, pads);
      gather_as<Plain<Real>>(buffers.at[kCoarseGradient], first, step.coarse.row, pools,
                             from_coarse);
      HF_UNROLL
      for (int i = 0; i < kRows; ++i)
        from_coarse[i] *= fraction * Real(times_pooled(rows[i], size.rows, pads));
      if (present(step.fine.mask)) {
        Real coverage[kRows];
        gather_as<Plain<Real>>(buffers.at[kCoarseMask], first, step.coarse.row, pools, coverage);
        HF_UNROLL
        for (int i = 0; i < kRows; ++i) from_coarse[i] *= mask[i] * inverse_coverage(coverage[i]);
      }
    }
    HF_UNROLL
    for (int i = 0; i < kRows; ++i)
      gradients[i] = mask[i] == 0 ? 0 : own_weight * gradients[i] + from_coarse[i];
    scatter(buffers.at[kGradient], step.gradient.type,
            offset_of(step.gradient, plane, slice, top, column), step.gradient.row, size.rows - top,
            gradients);
  }
};

// Runs one of those two at every position. Channels vary fastest, in case they share cache lines.
template <class Operation>
struct Sweep {
  using Parameters = typename Operation::Parameters;
  using Shared = NothingShared;

  static HF_FUNCTION int groups_across(HF_CONSTANT Extents& size) {
    return ceil_div(size.columns, 64);
  }
  static HF_FUNCTION int groups_down(HF_CONSTANT Extents& size) {
    return ceil_div(size.rows, kGroupSize / 64 * Operation::kRows);
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& step, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    HF_CONSTANT Extents& size = Operation::extents(step);
    const uint32_t patch = place.group / uint32_t(size.channels);
    const uint32_t band = patch / uint32_t(groups_across(size));
    const uint32_t slice = band / uint32_t(groups_down(size));
    const int column = int(patch % uint32_t(groups_across(size))) * 64 + place.thread_id % 64;
    const int top =
        (int(band % uint32_t(groups_down(size))) * (kGroupSize / 64) + place.thread_id / 64) *
        Operation::kRows;
    if (top >= size.rows || column >= size.columns) return;
    const Plane plane = {slice / uint32_t(size.slices), place.group % uint32_t(size.channels)};
    Operation::at(step, buffers, plane, int(slice % uint32_t(size.slices)), top, column);
  }
};

template <class Real>
struct Product {
  Problem<Real> problem;
  int32_t scales;
  Real exponents[kMaxScales];
};

template <class Real>
HF_FUNCTION Real power(Real base, Real exponent) {
#if defined(__METAL_VERSION__)
  return ::metal::exp(exponent * ::metal::log(base));
#else
  return std::exp(exponent * std::log(base));
#endif
}

// One group a result: the mean over its planes of the product of value^exponent.
template <class Real>
struct Multiply {
  using Parameters = Product<Real>;
  using Shared = SumScratch<Real>;

  // A partial sum. A value at or below 0 makes the product 0, with no gradient; a NaN stays.
  static HF_FUNCTION Real sum_planes(HF_CONSTANT Parameters& product,
                                     HF_THREAD const Buffers& buffers, int64_t result, int first,
                                     int step) {
    HF_CONSTANT Problem<Real>& problem = product.problem;
    const int64_t planes = problem.extents.images * problem.extents.channels;
    Total<Real> total = {0, 0};
    for (int64_t i = first; i < problem.planes_per_result; i += step) {
      const int64_t index = result * problem.planes_per_result + i;
      HF_DEVICE Real* values = buffer_of<Real>(buffers, kScaleValues) + index;
      Real value = 1;
      for (int scale = 0; scale < product.scales; ++scale) {
        const Real factor = values[scale * planes];
        if (factor <= 0 && product.exponents[scale] == 0) continue;
        value *= factor <= 0 ? 0 : power(factor, product.exponents[scale]);
      }
      accumulate(total, value);

      Real slope = value * problem.gain / Real(problem.planes_per_result);
      if (present(problem.upstream)) {
        slope *= load<Real>(buffers.at[kUpstream], problem.upstream.type,
                            offset_of(problem.upstream, plane_at(problem.extents, index), 0, 0, 0));
      }
      for (int scale = 0; scale < product.scales; ++scale) {
        const Real factor = values[scale * planes];
        values[scale * planes] = factor <= 0 ? 0 : slope * product.exponents[scale] / factor;
      }
    }
    return rounded(total);
  }

  static HF_FUNCTION void write(HF_CONSTANT Problem<Real>& problem,
                                HF_THREAD const Buffers& buffers, int64_t result, Real sum) {
    if (!present(problem.result)) return;
    const Plane plane = plane_at(problem.extents, result * problem.planes_per_result);
    buffer_of<Real>(buffers, kResult)[offset_of(problem.result, plane, 0, 0, 0)] =
        sum / Real(problem.planes_per_result);
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& product, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const Pair<Real> partial_sums = {
        sum_planes(product, buffers, place.group, place.thread_id, kGroupSize), 0};
    const Real sum = group_sum(shared.terms, place.thread_id, partial_sums).first;
    if (place.thread_id == 0) write(product.problem, buffers, place.group, sum);
  }
};

}  // namespace ssim
}  // namespace halofuse
