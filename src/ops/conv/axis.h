// How one spatial axis of a convolution, or of its input's gradient, reads its source.
//
// Position p meets tap t at `(p * stride + start + t * dilation) / spread` of the source, if that
// is a whole number inside the source. A convolution has a spread of 1. Its input's gradient has a
// stride of 1, a negative dilation, and the convolution's stride for its spread. There the
// positions fall into `spread` phases, each of which meets only some of the taps: a phase is a
// small convolution of its own, and no time goes on the taps that it misses.
#pragma once

#include "portable/scalar.h"

namespace halofuse {
namespace conv {

struct Axis {
  int32_t size;
  int32_t source_size;
  int32_t taps;
  int32_t stride;
  int32_t start;
  int32_t dilation;
  int32_t spread;
  int32_t tap_step;     // from one tap that a position meets to the next
  int32_t source_step;  // the same step, in the source
};

// The taps that a position meets, and where in the source it meets the first. The position that is
// `spread` further on meets the same ones, `stride` further on.
struct Phase {
  int position;
  int first_tap;
  int taps;
  int source;
};

HF_FUNCTION Phase phase_at(HF_CONSTANT Axis& axis, int position) {
  const int origin = position * axis.stride + axis.start;
  if (axis.spread == 1) return {position, 0, axis.taps, origin};
  for (int tap = 0; tap < min(axis.tap_step, axis.taps); ++tap) {
    const int place = origin + tap * axis.dilation;
    if (place % axis.spread == 0) {
      return {position, tap, ceil_div(axis.taps - tap, axis.tap_step), place / axis.spread};
    }
  }
  return {position, 0, 0, 0};
}

}  // namespace conv
}  // namespace halofuse
