// MS-SSIM's pyramid, and pooling the images down it; unpool.h carries the gradients back up.
//
// The coarser scales hold d = x - y and s = x + y. Pooled apart, x and y would each be rounded, and
// as the images converge that rounding would be most of their difference. Their residues (see
// pixels.h) keep what bright pixels would lose.
#pragma once

#include "ops/similarity/exact/reader.h"

namespace halofuse {
namespace similarity {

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
template <class Real, class Facts = NoFacts, bool Composites = false>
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
    const bool is_volume = fine.window.slices.radius > 0;
    const exact::Reader<Real, Serves<Masked, true, false, 1, Facts, Composites>, true> reader = {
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
    if (known_or(Facts::mask(), step.fine.mask.type) != kAbsent)
      return pool<true>(step, buffers, plane, slice, top, column);
    pool<false>(step, buffers, plane, slice, top, column);
  }
};

// Runs Pool or Unpool at every position. Channels vary fastest, in case they share cache lines.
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

}  // namespace similarity
}  // namespace halofuse
