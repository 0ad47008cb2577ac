// One filtering, as every back end receives it. A filter and its adjoint are the same sum,
//
//     output[o] = the sum over k of taps[k] * input[o - before + k]
//
// along each axis. The adjoint has the taps flipped and sees zeros beyond the edge; where the
// filter's padding repeats pixels, it then folds the padding back onto them.
//
// The radius is less than the image's side: a wider window is first collapsed (see taps.h).
#pragma once

#include "portable/border.h"
#include "portable/group.h"
#include "portable/layout.h"

namespace halofuse {
namespace filter {

HF_CONSTEXPR int kMaxTaps = 4095;

enum Slot : int32_t { kInput, kOutput, kDownTaps, kAlongTaps };

struct Axis {
  int32_t inputs;
  int32_t outputs;
  int32_t radius;
  int32_t before;
  Border reads;  // what stands beyond the input's edge
  Border folds;  // for an adjoint, the filter's padding
};

struct Problem {
  int64_t images;
  int64_t channels;
  int32_t slices;  // each is filtered by itself, as each channel is
  Layout input;
  Layout output;
  Axis down;
  Axis along;
};

HF_FUNCTION int size_of_window(HF_CONSTANT Axis& axis) { return 2 * axis.radius + 1; }

// The input that tap 0 of this output reads, or -1 for a zero. Tap k reads that of `output + k`.
HF_FUNCTION int input_of(HF_CONSTANT Axis& axis, int output) {
  return source_of(output - axis.before, axis.inputs, axis.reads);
}

// The outputs [first, end) of an adjoint that the padding on one side (0 or 1) folds onto, among
// `count` from `start` on.
struct Span {
  int first;
  int end;
};

HF_FUNCTION Span folded_span(HF_CONSTANT Axis& axis, int side, int start, int count) {
  if (!repeats_pixels(axis.folds) || axis.radius == 0) return {0, 0};
  const int nearest = axis.folds == kReflect ? 1 : 0;
  const int width = axis.folds == kReflect ? axis.radius : 1;
  const int first = side == 0 ? nearest : axis.outputs - nearest - width;
  return {max(first, start), min(first + width, start + count)};
}

// What reaches an output of that span through its copies in the padding: the same sum, centred on
// each copy. `read(i)` is input i, and is only asked for inputs within the radius of the output.
template <class T, class Real, class Read>
HF_FUNCTION T folded(HF_CONSTANT Axis& axis, int side, int output, HF_SHARED const Real* taps,
                     HF_THREAD const Read& read) {
  const int edge = side == 0 ? 0 : axis.inputs - 1;
  const int inward = side == 0 ? 1 : -1;
  T sum = Real(0);
  if (axis.folds == kReflect) {
    const int distance = (output - edge) * inward;
    for (int i = 0; i <= axis.radius - distance; ++i)
      sum += T(taps[axis.radius + inward * (distance + i)]) * read(edge + inward * i);
    return sum;
  }
  // The edge has a copy at every distance, so input i meets all the taps beyond the i'th.
  Real outer_taps = 0;
  for (int i = axis.radius - 1; i >= 0; --i) {
    outer_taps += taps[axis.radius + inward * (i + 1)];
    sum += T(outer_taps) * read(edge + inward * i);
  }
  return sum;
}

}  // namespace filter
}  // namespace halofuse
