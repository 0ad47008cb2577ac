// How a thread of the streaming kernel writes maps, and the derivatives of fused-ssim's.
#pragma once

#include "ops/similarity/gpu/stream_io.h"

namespace halofuse {
namespace similarity {

template <class Shape>
struct StreamMaps {
  using Real = typename Shape::Real;
  enum : int32_t { kRadius = Shape::kRadius, kRows = Shape::kRows };
  using Io = StreamIo<Shape>;

  Real distances_from_centres[kRadius + kRows];  // see kKeepsDistances

  HF_FUNCTION void keep(HF_THREAD const Real (&distances)[kRows]) {
    HF_UNROLL
    for (int k = 0; k < kRadius + kRows; ++k) {
      distances_from_centres[k] =
          k < kRadius ? distances_from_centres[k + kRows] : distances[k - kRadius];
    }
  }

  // |x - y| at the centres.
  HF_FUNCTION void read_distances(Io io, Positions<kRows> at,
                                  HF_THREAD Real (&distances)[kRows]) const {
    Pixels<Real, kRows> pixels = {};
    if (!Shape::kKeepsDistances) pixels = io.pixels_of(io.fetch_pixels(at), distances);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      distances[i] =
          Shape::kKeepsDistances ? distances_from_centres[i] : magnitude(pixels.difference[i]);
    }
  }

  // Writes the map and any terms. `halves` is half of each window's 1 - ssim.
  HF_FUNCTION void store(Io io, Positions<kRows> at, HF_THREAD const Real (&mask)[kRows],
                         HF_THREAD const Real (&halves)[kRows]) const {
    Real distances[kRows] = {};
    if (Shape::result() == kLossMap) read_distances(io, at, distances);
    Real visible[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) visible[i] = mask[i] == 0 ? 0 : not_negative(halves[i]);
    io.store_maps(at, visible, distances);
  }

  HF_FUNCTION void store_derivatives(Io io, Positions<kRows> at,
                                     HF_THREAD const Real (&slopes)[kRows][4]) const {
    const Shift<Real> shift = {io.shared->shift.sum, io.shared->shift.difference};
    Real derivatives[3][kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const MomentDerivatives<Real> by = moment_derivatives(slopes[i], shift);
      derivatives[0][i] = by.mean;
      derivatives[1][i] = by.square;
      derivatives[2][i] = by.product;
    }
    PlaneView to = io.view(kGradX);
    HF_UNROLL
    for (int which = 0; which < 3;
         ++which, to.origin += io.pass->problem.derivative_stride * sizeof(Real)) {
      store_as<Plain<Real>>(to, at, derivatives[which]);
    }
  }
};

}  // namespace similarity
}  // namespace halofuse
