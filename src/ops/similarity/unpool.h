// Carries MS-SSIM's gradients up its pyramid. A scale's is its own, weighted, plus pooling's
// adjoint of the coarser ones. Only the coarsest has yet to be weighted when it is read as the
// coarse one.
#pragma once

#include "ops/similarity/pyramid.h"

namespace halofuse {
namespace similarity {

// For N positions of an Access. `Pools` has two functions:
//
//     void read(buffer, layout, plane, values);  // of a coarse tensor, at each position's pool
//     Real share(int i);                         // the position's weight in that pool's mean
//
// Only the finest scale reads the images, in the arithmetic of T, for a loss's pixel term or for
// the slopes of compositing.
template <class Calls, class T, class Real, int N, class Access>
struct CarryUp {
  HF_CONSTANT Step<Real>* step;
  HF_THREAD const Buffers* buffers;
  Plane plane;
  Access access;

  template <class Pools>
  HF_FUNCTION void run(Pools pools, bool reads_images) const {
    HF_CONSTANT Problem<Real>& fine = step->fine;
    const bool has_windows = !reads_images || step->image != kImageAdjusted;
    Real mask[N];
    Real multipliers[N];
    Real own[N] = {};
    Real rest[N] = {};
    read_mask(Calls::mask_type(fine.mask), fine.mask, mask);
    read_mask(Calls::multiplier_type(fine.multiplier), fine.multiplier, multipliers);
    if (has_windows) {
      access.read(buffers->at[kOwnGradient], element_for<Real>(), step->own_gradient, plane, own);
      if (step->scale + 1 < step->scales) read_coarse(pools, mask, multipliers, rest);
    }
    if (reads_images) add_pixel_terms(mask, multipliers, rest);
    const Real weight = has_windows ? weight_of(step->scale) : 0;
    HF_EACH
    for (int i = 0; i < N; ++i) own[i] = mask[i] == 0 ? 0 : weight * own[i] + rest[i];
    access.write(buffers->at[kGradient], step->gradient.type, step->gradient, plane, own);
  }

 private:
  HF_FUNCTION Real weight_of(int scale) const {
    HF_CONSTANT Extents& size = step->fine.extents;
    return buffer_of<Real>(
        *buffers, kScaleValues)[scale * size.images * size.channels + index_of(size, plane)];
  }

  HF_FUNCTION void read_mask(Element type, HF_CONSTANT Layout& layout,
                             HF_THREAD Real (&weights)[N]) const {
    if (type == kAbsent) return access.fill(0, Real(1), weights);
    access.read(buffers->at[kMask], type, layout, plane, weights);
    HF_EACH
    for (int i = 0; i < N; ++i) weights[i] = mask_weight(weights[i]);
  }

  template <class Pools>
  HF_FUNCTION void read_coarse(Pools pools, HF_THREAD const Real (&mask)[N],
                               HF_THREAD const Real (&multipliers)[N],
                               HF_THREAD Real (&gradients)[N]) const {
    const Real weight = step->scale + 2 == step->scales ? weight_of(step->scale + 1) : 1;
    pools.read(buffers->at[kCoarseGradient], step->coarse, plane, gradients);
    HF_EACH
    for (int i = 0; i < N; ++i) gradients[i] *= multipliers[i] * weight * pools.share(i);
    if (Calls::mask_type(step->fine.mask) == kAbsent) return;
    Real coverage[N];
    pools.read(buffers->at[kCoarseMask], step->coarse, plane, coverage);
    HF_EACH
    for (int i = 0; i < N; ++i) gradients[i] *= mask[i] * inverse_coverage(coverage[i]);
  }

  // And takes the sum back through the clamp.
  HF_FUNCTION void add_pixel_terms(HF_THREAD const Real (&mask)[N],
                                   HF_THREAD const Real (&multipliers)[N],
                                   HF_THREAD Real (&gradients)[N]) const {
    HF_CONSTANT Problem<Real>& fine = step->fine;
    const Image image = step->image;
    const Real range = range_of(fine, *buffers, plane);
    Composited<T, Real, N> pixels;
    composite<Calls>(fine, *buffers, range, plane, access, image != kImageX, pixels);
    if (fine.l1_factor != 0 && !(image == kImageX && present(fine.adjusted))) {
      const Penalty<Real> penalty = Calls::penalty(fine, range);
      const Real weight = weights_of(fine, *buffers, plane, range).l1 * (image == kImageY ? -1 : 1);
      Real terms[N];
      HF_EACH
      for (int i = 0; i < N; ++i) terms[i] = multipliers[i] * Real(pixels.x[i] - pixels.y[i]);
      to_gradients(penalty, multipliers, terms);
      HF_EACH
      for (int i = 0; i < N; ++i)
        gradients[i] += unless_hidden(multipliers[i], weight * mask[i] * terms[i]);
    }
    if (image == kImageY) return;
    HF_EACH
    for (int i = 0; i < N; ++i) gradients[i] = unless_hidden(pixels.slope[i], gradients[i]);
  }
};

template <class Real>
HF_FUNCTION bool reads_images(HF_CONSTANT Step<Real>& step) {
  return step.fine.l1_factor != 0 || step.fine.composites != 0 || step.image == kImageAdjusted;
}

// On a GPU, for kRows of one column.
template <class Real, class Axes = AnyHalves, bool ReadsImages = false, class Known = NoFacts,
          bool Composites = false>
struct Unpool {
  using Parameters = Step<Real>;
  enum : int32_t { kRows = 8 };

  static HF_FUNCTION HF_CONSTANT Extents& extents(HF_CONSTANT Parameters& step) {
    return step.fine.extents;
  }

  struct Pools {
    ColumnAccess<kRows> access;
    Real shares[kRows];

    HF_FUNCTION Real share(int i) const { return shares[i]; }
    HF_FUNCTION void read(HF_DEVICE uint8_t* buffer, HF_CONSTANT Layout& layout, Plane plane,
                          HF_THREAD Real (&values)[kRows]) const {
      access.read(buffer, element_for<Real>(), layout, plane, values);
    }
  };

  static HF_FUNCTION void at(HF_CONSTANT Parameters& step, HF_THREAD const Buffers& buffers,
                             Plane plane, int slice, int top, int column) {
    HF_CONSTANT Extents& size = step.fine.extents;
    const Pooling pooling = pooling_of<Axes>(step);
    const Real of_line = pooling.fraction() * Real(pooling.slices.times_pooled(slice) *
                                                   pooling.columns.times_pooled(column));
    ColumnAccess<kRows> access = {slice, {}, column, size.rows - top};
    Pools pools = {{pooling.slices.pool_of(slice), {}, pooling.columns.pool_of(column), 0}, {}};
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      access.rows[i] = min(top + i, size.rows - 1);
      pools.access.rows[i] = pooling.rows.pool_of(access.rows[i]);
      pools.shares[i] = of_line * Real(pooling.rows.times_pooled(access.rows[i]));
    }
    using Calls = Serves<true, true, false, 3, Known, Composites>;
    using T = Conditional<Composites, Twofold<Real>, Real>;
    CarryUp<Calls, T, Real, kRows, ColumnAccess<kRows>>{&step, &buffers, plane, access}.run(
        pools, ReadsImages);
  }
};

}  // namespace similarity
}  // namespace halofuse
