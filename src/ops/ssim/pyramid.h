// MS-SSIM's pyramid: pooling the images down it, and carrying the gradients back up. Each step is a
// function of one position, for every back end.
//
// The coarser scales hold d = x - y and s = x + y. Pooled apart, x and y would each be rounded, and
// as the images converge that rounding would be most of their difference. Their residues (see
// pixels.h) keep what bright pixels would lose.
#pragma once

#include "ops/ssim/exact/reader.h"

namespace halofuse {
namespace ssim {

HF_CONSTEXPR int kMaxScales = 16;

// Beside kX to kResult and kResidues, which keep their meaning.
enum PyramidSlot : int32_t {
  kCoarseDifference = kResult + 1,
  kCoarseSum,
  kCoarseMask,
  kCoarseResidues,
  kOwnGradient = kResidues + 1,
  kCoarseGradient,
  kGradient,
  kScaleValues,  // (scale, plane): first each scale's value, then the weight of its gradient
  kRecounts,     // (scale, 2, plane, chunk)
  kPixelMeans = kFieldsIn,  // of each plane's pixel terms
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
  Image image;  // whose gradient is carried up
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

// Writes kRows coarse pixels of one column: the mean of the mask, and those of d and s under it.
// These are taken about the pool's first visible pixel, so that a flat area stays exactly flat and
// an offset is rounded only once.
template <class Real, bool Composites = false>
struct Pool {
  using Parameters = Step<Real>;
  enum : int32_t { kRows = 2 };

  static HF_FUNCTION HF_CONSTANT Extents& extents(HF_CONSTANT Parameters& step) {
    return step.coarse_extents;
  }

  struct Sums {
    exact::Level<Real> origin;
    exact::Level<Real> offset;
    Real mask;
  };

  static HF_FUNCTION void store(HF_THREAD const Buffers& buffers, int64_t at, Sums sums,
                                Real scale) {
    const exact::Level<Real> offset = {scale * sums.offset.other, scale * sums.offset.difference};
    const Total<Real> origin = exact_sum(2 * sums.origin.other, sums.origin.difference);
    const Total<Real> sum =
        exact_sum(origin.high, origin.low + (2 * offset.other + offset.difference));
    const Total<Real> difference = exact_sum(sums.origin.difference, offset.difference);
    buffer_of<Real>(buffers, kCoarseDifference)[at] = difference.high;
    buffer_of<Real>(buffers, kCoarseSum)[at] = sum.high;
    buffer_of<uint16_t>(buffers, kCoarseResidues)[at] = residues_of(difference, sum);
  }

  template <bool Masked>
  static HF_FUNCTION void pool(HF_CONSTANT Parameters& step, HF_THREAD const Buffers& buffers,
                               Plane plane, int slice, int top, int column) {
    HF_CONSTANT Problem<Real>& fine = step.fine;
    const bool pads = step.pads_odd_sides != 0;
    const bool is_volume = fine.slice_radius > 0;
    const exact::Reader<Real, Serves<Masked, true, false, 1, NoFacts, Composites>, true> reader = {
        &fine, &buffers, plane, range_of(fine, buffers, plane), kImageX};
    int rows[2 * kRows];
    HF_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      rows[i] = max(pooled_pixel(top, i, fine.extents.rows, pads), 0);
    const bool black_row = pooled_pixel(top, 0, fine.extents.rows, pads) < 0;

    // A pool's pixels lie in two columns of each slice.
    Sums sums[kRows] = {};
    HF_NO_UNROLL
    for (int line = 0; line < (is_volume ? 4 : 2); ++line) {
      const int source_slice =
          is_volume ? pooled_pixel(slice, line / 2, fine.extents.slices, pads) : 0;
      const int source_column = pooled_pixel(column, line % 2, fine.extents.columns, pads);
      const bool is_black = source_slice < 0 || source_column < 0;
      const exact::Inputs<Real, 2 * kRows> pixels =
          reader.read_rows(max(source_slice, 0), rows, max(source_column, 0),
                           is_black ? 0 : (1U << 2 * kRows) - 1 - black_row);
      HF_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        HF_THREAD Sums& own = sums[i / 2];
        if (Masked ? own.mask == 0 : line == 0 && i % 2 == 0) own.origin = pixels.anchors[i];
        const exact::Moments<Real> terms =
            exact::terms_of<Masked>(pixels.moments[i], pixels.anchors[i] - own.origin);
        own.offset = own.offset + terms.offset;
        own.mask += terms.coverage;
      }
    }

    const Real fraction = is_volume ? Real(0.125F) : Real(0.25F);
    int64_t offset = offset_of(step.coarse, plane, slice, top, column);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i, offset += step.coarse.row) {
      if (top + i >= step.coarse_extents.rows) continue;
      store(buffers, offset, sums[i], Masked ? inverse_coverage(sums[i].mask) : fraction);
      if (Masked) buffer_of<Real>(buffers, kCoarseMask)[offset] = sums[i].mask * fraction;
    }
  }

  static HF_FUNCTION void at(HF_CONSTANT Parameters& step, HF_THREAD const Buffers& buffers,
                             Plane plane, int slice, int top, int column) {
    if (present(step.fine.mask)) return pool<true>(step, buffers, plane, slice, top, column);
    pool<false>(step, buffers, plane, slice, top, column);
  }
};

// Writes kRows gradients of one column: the scale's own, weighted, plus pooling's adjoint of the
// coarser ones. Only the coarsest scale has yet to be weighted when it is read as the coarse one.
//
// Only with `Pixelwise` does it read the images: at the finest scale, for a loss's pixel term or
// for the slopes of compositing.
template <class Real, bool Pixelwise = false, class Known = NoFacts, bool Composites = Pixelwise>
struct Unpool {
  using Parameters = Step<Real>;
  using Calls = Serves<true, true, false, 3, Known, Composites>;
  enum : int32_t { kRows = 8 };

  static HF_FUNCTION HF_CONSTANT Extents& extents(HF_CONSTANT Parameters& step) {
    return step.fine.extents;
  }

  // Adds the pixel term's gradients, and takes the sum back through the clamp.
  static HF_FUNCTION void add_pixel_terms(HF_CONSTANT Parameters& step,
                                          HF_THREAD const Buffers& buffers, Plane plane, int slice,
                                          HF_THREAD const int (&rows)[kRows], int column,
                                          HF_THREAD const Real (&mask)[kRows],
                                          HF_THREAD const Real (&multipliers)[kRows],
                                          HF_THREAD Real (&gradients)[kRows]) {
    HF_CONSTANT Problem<Real>& fine = step.fine;
    const Real range = range_of(fine, buffers, plane);
    const Pixels<Real, kRows> pixels = read_pixels<Calls, true>(
        fine, buffers, range, plane, slice, rows, column, step.image != kImageX);
    const bool has_term = fine.l1_factor != 0 && !(step.image == kImageX && present(fine.adjusted));
    const Real weight =
        weights_of(fine, buffers, plane, range).l1 * (step.image == kImageY ? -1 : 1);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Real own = gradient_of(Calls::penalty(fine, range), pixels.difference[i],
                                   multipliers[i], weight * mask[i]);
      if (has_term) gradients[i] += unless_hidden(multipliers[i], own);
      if (Calls::composites(fine) && step.image != kImageY)
        gradients[i] = unless_hidden(pixels.slope[i], gradients[i]);
    }
  }

  static HF_FUNCTION void at(HF_CONSTANT Parameters& step, HF_THREAD const Buffers& buffers,
                             Plane plane, int slice, int top, int column) {
    HF_CONSTANT Extents& size = step.fine.extents;
    const int64_t planes = size.images * size.channels;
    HF_DEVICE const Real* weights =
        buffer_of<Real>(buffers, kScaleValues) + step.scale * planes + index_of(size, plane);
    int rows[kRows];
    Real gradients[kRows] = {};
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) rows[i] = min(top + i, size.rows - 1);
    const bool has_windows = !Pixelwise || step.image != kImageAdjusted;
    if (has_windows) {
      gather_as<Plain<Real>>(buffers.at[kOwnGradient],
                             offset_of(step.own_gradient, plane, slice, 0, column),
                             step.own_gradient.row, rows, gradients);
    }
    const Real own_weight = has_windows ? weights[0] : 0;
    Real mask[kRows];
    gather_rows(buffers, kMask, Calls::mask_type(step.fine.mask), step.fine.mask, plane, slice,
                rows, column, mask);
    Real multipliers[kRows];
    gather_rows(buffers, kMask, Calls::multiplier_type(step.fine.multiplier), step.fine.multiplier,
                plane, slice, rows, column, multipliers);

    Real from_coarse[kRows] = {};
    if (has_windows && step.scale + 1 < step.scales) {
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
        from_coarse[i] *= multipliers[i] * fraction * Real(times_pooled(rows[i], size.rows, pads));
      if (Calls::mask_type(step.fine.mask) != kAbsent) {
        Real coverage[kRows];
        gather_as<Plain<Real>>(buffers.at[kCoarseMask], first, step.coarse.row, pools, coverage);
        HF_UNROLL
        for (int i = 0; i < kRows; ++i) from_coarse[i] *= mask[i] * inverse_coverage(coverage[i]);
      }
    }
    if (Pixelwise)
      add_pixel_terms(step, buffers, plane, slice, rows, column, mask, multipliers, from_coarse);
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
  enum : int32_t { kGroupsPerCore = 4 };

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

}  // namespace ssim
}  // namespace halofuse
