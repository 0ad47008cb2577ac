// Every image tensor, whatever its rank and channel axis, as (image, channel, slice, row, column).
#pragma once

#include "portable/element.h"

namespace halofuse {

// Leaves room for kernels to add two coordinates, or to mirror one, in 32 bits.
HF_CONSTEXPR int64_t kLongestSide = 1000000000;

// Strides in elements: zero along an axis that the tensor lacks or is broadcast along.
struct Layout {
  int64_t image;
  int64_t channel;
  int64_t slice;
  int64_t row;
  int64_t column;
  Element type;
};

struct Extents {
  int64_t images;
  int64_t channels;
  int32_t slices;
  int32_t rows;
  int32_t columns;
};

// One channel of one image.
struct Plane {
  int64_t image;
  int64_t channel;
};

HF_FUNCTION bool present(HF_CONSTANT Layout& layout) { return layout.type != kAbsent; }

HF_FUNCTION Plane plane_at(HF_CONSTANT Extents& extents, int64_t index) {
  const int64_t image = index / extents.channels;
  return {image, index - image * extents.channels};
}

HF_FUNCTION int64_t index_of(HF_CONSTANT Extents& extents, Plane plane) {
  return plane.image * extents.channels + plane.channel;
}

HF_FUNCTION int64_t offset_of(HF_CONSTANT Layout& layout, Plane plane, int slice, int row,
                              int column) {
  return plane.image * layout.image + plane.channel * layout.channel + slice * layout.slice +
         row * layout.row + column * layout.column;
}

}  // namespace halofuse
