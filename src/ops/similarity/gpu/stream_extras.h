// What a thread of the streaming kernel does for a trainer's additions to the loss.
//
// A window is evaluated some rows ahead of the gradient at its centre, and the pixels are at hand
// only for the second. So the L1 term is summed there, and a weight's gradient is added to twice.
// A pass with no gradient reads the pixels again at the centres, and does all there.
#pragma once

#include "ops/similarity/gpu/stream_io.h"

namespace halofuse {
namespace similarity {

template <class Shape>
struct StreamExtras {
  using Real = typename Shape::Real;
  enum : int32_t { kRows = Shape::kRows };
  using Io = StreamIo<Shape>;

  // A column's pixel weights, and their gradient so far.
  struct Fetched {
    Bits<Real> weights[kRows];
    Bits<Real> gradients[kRows];
  };

  Io io;

  HF_FUNCTION Fetched fetch_weights(Positions<kRows> at, uint32_t with_gradients) const {
    Fetched fetched = {};
    if (io.has(kPixelWeight)) fetch(io.view(kPixelWeight), at, fetched.weights);
    at.live = with_gradients;
    if (io.has(kGradWeight)) fetch_as<Bits<Real>>(io.view(kGradWeight), at, fetched.gradients);
    return fetched;
  }

  // Multiplies `counts` by the pixel weights.
  HF_FUNCTION void weigh(Fetched fetched, HF_THREAD Real (&counts)[kRows]) const {
    if (!io.has(kPixelWeight)) return;
    const Element type = Shape::type_of(kPixelWeight);
    Real weights[kRows];
    type == kBool ? decode_as<Boolean>(fetched.weights, weights)
                  : decode(type, fetched.weights, weights);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i)
      counts[i] = Shape::kMasked ? unless_hidden(counts[i], weights[i]) : weights[i];
  }

  // How much a position counts in a gradient, before its pixel weight. `mask` may be one that
  // multiplies the images, and then hides nothing.
  static HF_FUNCTION Real count_of(Real mask, Real upstream) {
    if (!Shape::kMasked) return upstream;
    return unless_hidden(position_weight(mask, Shape::Known::is_map()), upstream);
  }

  static HF_FUNCTION bool is_hidden(Real mask) { return Shape::kMasked && mask == 0; }

  // Adds slope * terms to the weights' gradient, in `fetched` only.
  HF_FUNCTION void add_to_weight_gradients(HF_THREAD Fetched& fetched, Real slope,
                                           HF_THREAD const Real (&mask)[kRows],
                                           HF_THREAD const Real (&upstream)[kRows],
                                           HF_THREAD const Real (&terms)[kRows]) const {
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Real count = count_of(mask[i], upstream[i]);
      if (slope != 0 && count != 0) {
        fetched.gradients[i] =
            bits_as<Bits<Real>>(bits_as<Real>(fetched.gradients[i]) + slope * count * terms[i]);
      }
    }
  }

  HF_FUNCTION void store_weight_gradients(Positions<kRows> at, Fetched fetched) const {
    if (io.has(kGradWeight))
      store_as<Plain<Bits<Real>>>(io.view(kGradWeight), at, fetched.gradients);
  }

  HF_FUNCTION Formula<Real> slopes_of_weights() const {
    return weight_slopes(Weights<Real>{io.shared->weights.ssim, io.shared->weights.l1});
  }

  // For the owned pixels, of which some are `centres`. `halves` is half of their 1 - ssim.
  HF_FUNCTION void record_windows(Positions<kRows> owned, uint32_t centres, Fetched fetched,
                                  HF_THREAD const Real (&mask)[kRows],
                                  HF_THREAD const Real (&upstream)[kRows],
                                  HF_THREAD const Real (&halves)[kRows]) const {
    Real errors[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i)
      errors[i] = has_bit(centres, i) && !is_hidden(mask[i]) ? not_negative(2 * halves[i]) : 0;
    add_to_weight_gradients(fetched, slopes_of_weights().dissimilarity, mask, upstream, errors);
    store_weight_gradients(owned, fetched);
    owned.live &= centres;
    if (io.has(kErrorMap)) store_as<Plain<Real>>(io.view(kErrorMap), owned, errors);
  }

  HF_FUNCTION Penalty<Real> penalty() const {
    return Shape::Calls::penalty(io.pass->problem, Real(io.shared->range));
  }

  // From differences to the pixel term: each one's penalty, times how much it counts. Gives the
  // pixel weights too.
  HF_FUNCTION void weigh_distances(HF_THREAD Fetched& fetched, HF_THREAD const Real (&mask)[kRows],
                                   HF_THREAD const Real (&upstream)[kRows],
                                   HF_THREAD Real (&weights)[kRows],
                                   HF_THREAD Real (&distances)[kRows]) const {
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      weights[i] = 1;
      distances[i] = penalty().of(distances[i], mask[i]);
    }
    add_to_weight_gradients(fetched, slopes_of_weights().l1, mask, upstream, distances);
    weigh(fetched, weights);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i)
      distances[i] = unless_hidden(count_of(mask[i], 1), weights[i] * distances[i]);
  }

  // As `record_windows`, and any maps, for a pass with no gradient. The pixel term goes to
  // `distances`.
  HF_FUNCTION void record_terms(Positions<kRows> owned, uint32_t centres, Fetched fetched,
                                typename Io::template Fetched<kRows> images,
                                HF_THREAD const Real (&upstream)[kRows],
                                HF_THREAD const Real (&halves)[kRows],
                                HF_THREAD Real (&distances)[kRows]) const {
    Real mask[kRows];
    const Pixels<Real, kRows> pixels =
        io.pixels_of(images, mask, io.has(kAdjusted) ? kAdjusted : kX);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) distances[i] = pixels.difference[i];
    Real weights[kRows];
    weigh_distances(fetched, mask, upstream, weights, distances);
    record_windows(owned, centres, fetched, mask, upstream, halves);
    if (Shape::result() < kPlainMap) return;
    Real weighted[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i)
      weighted[i] = is_hidden(mask[i]) ? 0 : weights[i] * not_negative(halves[i]);
    owned.live &= centres;
    io.store_maps(owned, weighted, distances);
  }

  // Adds the L1 term's gradients to SSIM's, which are still to be multiplied by the mask, and
  // stores them. The term itself goes to `distances`.
  HF_FUNCTION void finish_pixels(
      Positions<kRows> at, Fetched fetched, HF_THREAD const Real (&clamp_slopes)[2][kRows],
      HF_THREAD const Real (&mask)[kRows], HF_THREAD const Real (&upstream)[kRows],
      HF_THREAD const Real (&differences)[kRows], HF_THREAD Real (&gradients)[kRows],
      HF_THREAD const Real (&slopes)[kRows][4], HF_THREAD Real (&distances)[kRows]) const {
    Real weights[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) distances[i] = differences[i];
    weigh_distances(fetched, mask, upstream, weights, distances);
    store_weight_gradients(at, fetched);

    Real adjusted_gradients[kRows];
    const bool is_for_adjusted = io.has(kAdjusted) && io.pass->sign > 0;
    const Real l1_weight = io.shared->weights.l1;
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      // In a map a visible pixel counts as 1, whatever the mask's value.
      const Real factor = Shape::kMasked && Shape::Known::is_map() ? 1 : mask[i];
      const Real from_l1 = factor * gradient_of(penalty(), differences[i], mask[i],
                                                weights[i] * upstream[i] * l1_weight);
      const Real from_luminance = Shape::kAdjustsLuminance ? slopes[i][kForAdjusted] : 0;
      gradients[i] = mask[i] == 0 ? 0 : mask[i] * gradients[i] + (is_for_adjusted ? 0 : from_l1);
      adjusted_gradients[i] = mask[i] == 0 ? 0 : mask[i] * from_luminance + from_l1;
      if (!Shape::kComposites || io.pass->sign < 0) continue;
      gradients[i] = unless_hidden(clamp_slopes[0][i], gradients[i]);
      adjusted_gradients[i] = unless_hidden(clamp_slopes[1][i], adjusted_gradients[i]);
    }
    if (io.has(kGradX)) io.store_gradient(kGradX, at, gradients);
    if (io.has(kGradAdjusted)) io.store_gradient(kGradAdjusted, at, adjusted_gradients);
  }
};

}  // namespace similarity
}  // namespace halofuse
