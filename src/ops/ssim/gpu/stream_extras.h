// What a thread of the streaming kernel does for pixel weights, an adjusted image and an error map.
//
// A window is evaluated some rows ahead of the gradient at its centre, and the pixels are at hand
// only for the second. So the L1 term is summed there, and a weight's gradient is added to twice.
#pragma once

#include "ops/ssim/gpu/stream_io.h"

namespace halofuse {
namespace ssim {

template <class Shape>
struct StreamExtras {
  enum : int32_t { kRows = Shape::kRows };
  using Io = StreamIo<Shape>;

  // A column's pixel weights, and their gradient so far.
  struct Fetched {
    uint32_t weights[kRows];
    uint32_t gradients[kRows];
  };

  Io io;

  HF_FUNCTION Fetched fetch_weights(Positions<kRows> at, uint32_t with_gradients) const {
    Fetched fetched = {};
    if (io.has(kPixelWeight)) fetch(io.view(kPixelWeight), at, fetched.weights);
    at.live = with_gradients;
    if (io.has(kGradWeight)) fetch_as<uint32_t>(io.view(kGradWeight), at, fetched.gradients);
    return fetched;
  }

  // Multiplies `counts` by the pixel weights.
  HF_FUNCTION void weigh(Fetched fetched, HF_THREAD float (&counts)[kRows]) const {
    if (!io.has(kPixelWeight)) return;
    const Element type = io.pass->tensors[kPixelWeight].type;
    float weights[kRows];
    type == kBool ? decode_as<Boolean>(fetched.weights, weights)
                  : decode(type, fetched.weights, weights);
    HF_UNROLL
    for (int i = 0; i < kRows; ++i)
      counts[i] = Shape::kMasked ? unless_hidden(counts[i], weights[i]) : weights[i];
  }

  HF_FUNCTION void add_to_weight_gradients(Positions<kRows> at, Fetched fetched, float slope,
                                           HF_THREAD const float (&mask)[kRows],
                                           HF_THREAD const float (&terms)[kRows]) const {
    if (!io.has(kGradWeight)) return;
    float gradients[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      gradients[i] = bits_as<float>(fetched.gradients[i]);
      if (slope != 0 && mask[i] != 0) gradients[i] += slope * mask[i] * terms[i];
    }
    store_as<Plain<float>>(io.view(kGradWeight), at, gradients);
  }

  HF_FUNCTION Formula<float> slopes_of_weights() const {
    return weight_slopes(Weights<float>{io.shared->weights.ssim, io.shared->weights.l1});
  }

  // For the owned pixels, of which some are `centres`. `halves` is half of their 1 - ssim.
  HF_FUNCTION void record_windows(Positions<kRows> owned, uint32_t centres, Fetched fetched,
                                  HF_THREAD const float (&mask)[kRows],
                                  HF_THREAD const float (&halves)[kRows]) const {
    float errors[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i)
      errors[i] = has_bit(centres, i) && mask[i] != 0 ? not_negative(2 * halves[i]) : 0;
    add_to_weight_gradients(owned, fetched, slopes_of_weights().dissimilarity, mask, errors);
    owned.live &= centres;
    if (io.has(kErrorMap)) store_as<Plain<float>>(io.view(kErrorMap), owned, errors);
  }

  // Adds the L1 term's gradients to SSIM's, which are still to be multiplied by the mask, and
  // stores them. The term itself goes to `distances`.
  HF_FUNCTION void finish_pixels(Positions<kRows> at, Fetched fetched,
                                 HF_THREAD const float (&mask)[kRows],
                                 HF_THREAD const float (&differences)[kRows],
                                 HF_THREAD float (&gradients)[kRows],
                                 HF_THREAD const float (&slopes)[kRows][4],
                                 HF_THREAD float (&distances)[kRows]) const {
    float visible[kRows];
    float weights[kRows];
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      visible[i] = Shape::kMasked ? mask[i] : 1;
      weights[i] = 1;
      distances[i] = magnitude(differences[i]);
    }
    add_to_weight_gradients(at, fetched, slopes_of_weights().l1, visible, distances);
    weigh(fetched, weights);

    float adjusted_gradients[kRows];
    const bool is_for_adjusted = io.has(kAdjusted) && io.pass->sign > 0;
    HF_UNROLL
    for (int i = 0; i < kRows; ++i) {
      distances[i] = unless_hidden(visible[i], weights[i] * distances[i]);
      const float from_l1 = l1_gradient(differences[i], weights[i] * io.shared->weights.l1);
      gradients[i] = unless_hidden(mask[i], gradients[i] + (is_for_adjusted ? 0 : from_l1));
      const float from_luminance = Shape::kAdjustsLuminance ? slopes[i][kForAdjusted] : 0;
      adjusted_gradients[i] = unless_hidden(mask[i], from_luminance + from_l1);
    }
    if (io.has(kGradX)) io.store_gradient(kGradX, at, gradients);
    if (io.has(kGradAdjusted)) io.store_gradient(kGradAdjusted, at, adjusted_gradients);
  }
};

}  // namespace ssim
}  // namespace halofuse
