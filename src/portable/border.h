// What a filter sees beyond the edge of an image, and what that means for its adjoint.
#pragma once

#include "portable/scalar.h"

namespace halofuse {

// The values of the public Padding.
enum Border : int32_t { kValid, kZeros, kReflect, kReplicate };

HF_FUNCTION bool repeats_pixels(Border border) { return border >= kReflect; }

// The pixel that stands at `index` of a padded axis, or -1 where there is none.
HF_FUNCTION int source_of(int index, int size, Border border) {
  if (within(index, size)) return index;
  if (border == kReplicate) return index < 0 ? 0 : size - 1;
  const int mirror = index < 0 ? -index : 2 * (size - 1) - index;
  return border == kReflect && within(mirror, size) ? mirror : -1;
}

// Whether padding of this radius can hold a copy of `pixel`.
HF_FUNCTION bool may_be_repeated(int pixel, int size, int radius, Border border) {
  const int reach = border == kReflect ? radius : 0;
  return repeats_pixels(border) && within(pixel, size) &&
         (pixel <= reach || pixel >= size - 1 - reach);
}

// The weight that the window at `centre` gives to the copies of `pixel` in the padding. The adjoint
// of a padded filter is the flipped filter over zero padding, plus these: they fold the padding
// back onto its source. Only centres within the radius of the pixel have any.
template <class Real>
HF_FUNCTION Real folded_tap(HF_CONSTANT Real* taps, int radius, int size, Border border, int pixel,
                            int centre) {
  Real sum = 0;
  if (!within(centre, size)) return sum;
  // Taps [0, before) fall off the start of the axis, and taps (after, 2 * radius] off its end.
  const int before = radius - centre;
  const int after = radius + size - 1 - centre;
  if (border == kReflect) {
    if (pixel > 0 && before - pixel >= 0) sum += taps[before - pixel];
    const int to_end = size - 1 - pixel;
    if (to_end > 0 && after + to_end <= 2 * radius) sum += taps[after + to_end];
  } else {
    HF_NO_UNROLL
    for (int k = 0; pixel == 0 && k < before; ++k) sum += taps[k];
    HF_NO_UNROLL
    for (int k = 2 * radius; pixel == size - 1 && k > after; --k) sum += taps[k];
  }
  return sum;
}

}  // namespace halofuse
