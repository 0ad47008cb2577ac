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

// Which axes shrink between scales. An image is a volume whose slices do not.
struct Halves {
  int32_t slices;
  int32_t rows;
  int32_t columns;
};

// A GPU's kernels have these as facts.
struct AnyHalves {
  HF_KNOWN(int, halves_slices, kUnknown)
  HF_KNOWN(int, halves_rows, kUnknown)
  HF_KNOWN(int, halves_columns, kUnknown)
};

// One scale, and the next coarser one, whose tensors are all planar with these strides.
template <class Real>
struct Step {
  Problem<Real> fine;
  Extents coarse_extents;
  Layout coarse;
  Layout own_gradient;
  Layout gradient;
  Halves halves;
  int32_t pads_odd_sides;
  int32_t scale;
  int32_t scales;
  Image image;  // whose gradient is carried up
};

// How one axis falls into pools. If it halves and its size is odd, the first pool takes in a black
// pixel if `pads_odd_sides`, and otherwise the last pool takes its pixel twice.
struct PooledAxis {
  int size;
  bool halves;
  bool pads_odd_sides;

  HF_FUNCTION int width() const { return halves ? 2 : 1; }
  HF_FUNCTION int black_pixels() const { return halves && pads_odd_sides ? size % 2 : 0; }

  // -1 for a black one.
  HF_FUNCTION int pixel(int pool, int which) const {
    return min(halves ? 2 * pool + which - black_pixels() : pool, size - 1);
  }
  HF_FUNCTION int pool_of(int pixel) const { return halves ? (pixel + black_pixels()) / 2 : pixel; }
  HF_FUNCTION int times_pooled(int pixel) const {
    return halves && !pads_odd_sides && size % 2 == 1 && pixel == size - 1 ? 2 : 1;
  }
};

struct Pooling {
  PooledAxis slices;
  PooledAxis rows;
  PooledAxis columns;

  // One over the number of pixels in a pool.
  HF_FUNCTION float fraction() const {
    return (slices.halves ? 0.5F : 1) * (rows.halves ? 0.5F : 1) * (columns.halves ? 0.5F : 1);
  }
};

template <class Axes = AnyHalves, class Real>
HF_FUNCTION Pooling pooling_of(HF_CONSTANT Step<Real>& step) {
  HF_CONSTANT Extents& size = step.fine.extents;
  const bool pads = step.pads_odd_sides != 0;
  return {{size.slices, known_or<int>(Axes::halves_slices(), step.halves.slices) != 0, pads},
          {size.rows, known_or<int>(Axes::halves_rows(), step.halves.rows) != 0, pads},
          {size.columns, known_or<int>(Axes::halves_columns(), step.halves.columns) != 0, pads}};
}

// Writes kRows coarse pixels of one column: the mean of the mask, and those of d and s under it.
// These are taken about the pool's first visible pixel, so that a flat area stays exactly flat and
// an offset is rounded only once.
template <class Real, class Axes = AnyHalves, class Facts = NoFacts, bool Composites = false>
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
    const exact::Level<Real> offset = {scale * sums.offset.other, scale * sums.offset.own};
    const Total<Real> origin = exact_sum(2 * sums.origin.other, sums.origin.own);
    const Total<Real> sum = exact_sum(origin.high, origin.low + (2 * offset.other + offset.own));
    const Total<Real> difference = exact_sum(sums.origin.own, offset.own);
    buffer_of<Real>(buffers, kCoarseDifference)[at] = difference.high;
    buffer_of<Real>(buffers, kCoarseSum)[at] = sum.high;
    buffer_of<uint16_t>(buffers, kCoarseResidues)[at] = residues_of(difference, sum);
  }

  template <bool Masked>
  static HF_FUNCTION void pool(HF_CONSTANT Parameters& step, HF_THREAD const Buffers& buffers,
                               Plane plane, int slice, int top, int column) {
    HF_CONSTANT Problem<Real>& fine = step.fine;
    const Pooling pooling = pooling_of<Axes>(step);
    const exact::Reader<Real, Serves<Masked, true, false, 1, Facts, Composites>, true> reader = {
        &fine, &buffers, plane, range_of(fine, buffers, plane), kImageX};
    int rows[2 * kRows];
    HF_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) rows[i] = max(pooling.rows.pixel(top + i / 2, i % 2), 0);
    const bool black_row = pooling.rows.pixel(top, 0) < 0;

    // A line is one column of one slice.
    const int across = pooling.columns.width();
    Sums sums[kRows] = {};
    HF_NO_UNROLL
    for (int line = 0; line < pooling.slices.width() * across; ++line) {
      const int source_slice = pooling.slices.pixel(slice, line / across);
      const int source_column = pooling.columns.pixel(column, line % across);
      const bool is_black = source_slice < 0 || source_column < 0;
      const exact::Inputs<Real, 2 * kRows> pixels =
          reader.read_at(column_of(max(source_slice, 0), rows, max(source_column, 0)),
                         Span{black_row ? 1 : 0, is_black ? 0 : 2 * kRows});
      HF_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        if (i % 2 >= pooling.rows.width()) continue;
        HF_THREAD Sums& own = sums[i / 2];
        if (Masked ? own.mask == 0 : line == 0 && i % 2 == 0) own.origin = pixels.anchors[i];
        const exact::Moments<Real> terms =
            exact::terms_of<Masked>(pixels.moments[i], pixels.anchors[i] - own.origin);
        own.offset = own.offset + terms.offset;
        own.mask += terms.coverage;
      }
    }

    const Real fraction = pooling.fraction();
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
