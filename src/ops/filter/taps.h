// The taps of one axis, as kernels apply them.
//
// A window whose radius reaches the image's side meets no pixel that one of radius side - 1 does
// not. So it is collapsed to that radius, each outer tap joining the inner one that always reads
// the same pixel. Kernels then never reflect more than once, and their time stops growing.
#pragma once

#include "ops/filter/problem.h"

namespace halofuse {
namespace filter {

// Tap k of the axis, from a window that has `excess` more taps on each side. `read(i)` is the
// window's tap i.
template <class Real, class Read>
HF_FUNCTION Real collapsed_tap(HF_CONSTANT Axis& axis, int excess, int k,
                               HF_THREAD const Read& read) {
  const Border border = repeats_pixels(axis.folds) ? axis.folds : axis.reads;
  Total<Real> sum = {read(excess + k), 0};
  if (excess == 0 || !repeats_pixels(border)) return sum.high;
  // Mirror images recur every 2 * radius. The two outermost taps are that far apart, and each takes
  // the taps on its own side; under replication they take them all.
  const int last = 2 * axis.radius;
  const bool recurs = border == kReflect && last > 0;
  const int step = recurs ? last : 1;
  if (recurs ? k < last : k == 0) {
    for (int i = excess + k - step; i >= 0; i -= step) accumulate(sum, read(i));
  }
  if (recurs ? k > 0 : k == last) {
    for (int i = excess + k + step; i <= last + 2 * excess; i += step) accumulate(sum, read(i));
  }
  return rounded(sum);
}

// A window in a buffer: its tap i is element `first + i * stride`.
struct TapSource {
  int64_t first;
  int64_t stride;
  Element type;  // kAbsent if the host has the taps instead
  int32_t excess;
};

template <class Real>
struct StoredTaps {
  HF_DEVICE const uint8_t* buffer;
  int64_t first;
  int64_t stride;
  Element type;

  HF_FUNCTION Real operator()(int i) const { return load<Real>(buffer, type, first + i * stride); }
};

template <class Real>
HF_FUNCTION Real load_tap(HF_CONSTANT Axis& axis, HF_CONSTANT TapSource& source,
                          HF_DEVICE const uint8_t* buffer, int k) {
  const StoredTaps<Real> read = {buffer, source.first, source.stride, source.type};
  return collapsed_tap<Real>(axis, source.excess, k, read);
}

}  // namespace filter
}  // namespace halofuse
