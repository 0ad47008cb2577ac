// The adjoints of filters.h: each voxel collects the slopes of the windows that hold it.
//
// Output i is a voxel, and inputs i to i + 2 radius are the windows around it; those that do not
// exist have slopes of 0. Unless the call searches, each input and output is anchored at the voxel
// in its own place, so anchors need not be stored.
#pragma once

#include "ops/similarity/volume/filters.h"

namespace halofuse {
namespace similarity {
namespace volume {

using exact::Slopes;

template <class T>
struct AnchoredSlopes {
  Level<T> anchor;
  Slopes<T> slopes;

  HF_FUNCTION Slopes<T> about(Level<T> other_anchor) const {
    return moved(slopes, other_anchor - anchor);
  }
};

// Each slope's anchors, averaged by its size. That is no further from a voxel than they are, in the
// sense that matters to the rounding of their sum; and it needs no voxel, which might be hidden.
template <class Axis, class Taps, class Inputs, class T>
HF_FUNCTION void find_anchor(Axis axis, Taps taps, HF_THREAD const Inputs& in, int first,
                             HF_THREAD Level<T>& anchor) {
  Level<T> sums = {T(-0.0F), T(-0.0F)};
  Level<T> weights = {T(1e-30F), T(1e-30F)};
  HF_EACH
  for (int k = 0; k < axis.size(); ++k) {
    const AnchoredSlopes<T> input = in[first + k];
    const Level<T> size = {magnitude(input.slopes.by_other), magnitude(input.slopes.by_own)};
    const T tap = T(taps[k]);
    sums = sums +
           Level<T>{tap * (size.other * input.anchor.other), tap * (size.own * input.anchor.own)};
    weights = weights + Level<T>{tap * size.other, tap * size.own};
  }
  anchor = Level<T>{sums.other * reciprocal(weights.other), sums.own * reciprocal(weights.own)};
}

// One voxel, to which window k gives the weight taps[k].
template <class Axis, class Taps, class Inputs, class T>
HF_FUNCTION AnchoredSlopes<T> collected_about(Level<T> anchor, Axis axis, Taps taps,
                                              HF_THREAD const Inputs& in, int first) {
  Slopes<T> sums = exact::no_slopes<T>();
  HF_EACH
  for (int k = 0; k < axis.size(); ++k) add(T(taps[k]), in[first + k].about(anchor), sums);
  return {anchor, sums};
}

template <class Axis, class Taps, class Inputs, class T, int N>
HF_FUNCTION void collect_alone(Axis axis, Taps taps, HF_THREAD const Inputs& in, int first,
                               HF_THREAD AnchoredSlopes<T> (&out)[N]) {
  Level<T> anchor = in[first + axis.radius()].anchor;
  if (Axis::kSearches) find_anchor(axis, taps, in, first, anchor);
  out[first] = collected_about(anchor, axis, taps, in, first);
}

// Adds to a run of voxels the slopes of the left or the right half of their windows, about a voxel
// that all of that half hold. A box's sums grow from the run's middle outwards, as in `filter_box`.
template <bool IsLeft, class Axis, class Inputs, class T, int N>
HF_FUNCTION void collect_half(Axis axis, HF_THREAD const Inputs& in, int first,
                              HF_THREAD AnchoredSlopes<T> (&out)[N]) {
  const int count = Axis::kRun / 2 + axis.radius();
  const int begin = IsLeft ? 0 : count;
  const Level<T> anchor = in[first + begin + count / 2].anchor;
  Slopes<T> sums[Axis::kRun];
  if (Axis::kIsBox) {
    Slopes<T> growing = exact::no_slopes<T>();
    HF_EACH
    for (int j = 0; j < count - Axis::kRun; ++j)
      add(T(1), in[first + (IsLeft ? Axis::kRun : count) + j].about(anchor), growing);
    HF_UNROLL
    for (int step = 0; step < Axis::kRun; ++step) {
      const int i = IsLeft ? Axis::kRun - 1 - step : step;
      add(T(1), in[first + i + (IsLeft ? 0 : 2 * axis.radius())].about(anchor), growing);
      sums[i] = growing;
    }
  } else {
    HF_UNROLL
    for (int i = 0; i < Axis::kRun; ++i) sums[i] = exact::no_slopes<T>();
    HF_EACH
    for (int j = begin; j < begin + count; ++j) {
      const Slopes<T> terms = in[first + j].about(anchor);
      HF_UNROLL
      for (int i = 0; i < Axis::kRun; ++i) {
        if (axis.has_tap(j - i)) add(T(axis.tap(2 * axis.radius() - (j - i))), terms, sums[i]);
      }
    }
  }
  HF_UNROLL
  for (int i = 0; i < Axis::kRun; ++i) {
    HF_THREAD AnchoredSlopes<T>& voxel = out[first + i];
    if (IsLeft)
      voxel = AnchoredSlopes<T>{in[first + i + axis.radius()].anchor, exact::no_slopes<T>()};
    add(Axis::kIsBox ? T(axis.box_tap()) : T(1), moved(sums[i], voxel.anchor - anchor),
        voxel.slopes);
  }
}

// Where the first output lies along an axis, which is padded so.
struct Placing {
  int voxel;
  int size;
  Border border;
};

// Padding that repeats voxels changes the taps of those near an edge: perhaps of these `count`.
HF_FUNCTION bool is_folded(Placing at, int count, int radius) {
  return radius > 0 && repeats_pixels(at.border) &&
         (at.voxel <= radius || at.voxel + count >= at.size - radius);
}

// The weights that the windows around a voxel give it and its copies.
template <class Axis>
struct FoldedTaps {
  Axis axis;
  Placing at;

  HF_FUNCTION typename Axis::Real operator[](int k) const {
    const int radius = axis.radius();
    return axis.tap(2 * radius - k) + folded_tap(axis.window->taps, radius, at.size, at.border,
                                                 at.voxel, at.voxel - radius + k);
  }
};

// Those of output i, from a loop that is compiled only once.
template <class Axis, class Real, int N>
HF_FUNCTION void fold_taps(Axis axis, Placing at, int i, HF_THREAD Real (&taps)[N]) {
  at.voxel += i;
  const bool is_repeated = may_be_repeated(at.voxel, at.size, axis.radius(), at.border);
  HF_NO_UNROLL
  for (int k = 0; k < axis.size(); ++k)
    taps[k] = is_repeated ? FoldedTaps<Axis>{axis, at}[k] : axis.tap(2 * axis.radius() - k);
}

// A narrow reflection's taps are short enough to work out where they are used.
template <class Axis, class Inputs, class T, int N>
HF_FUNCTION void collect_folded(Axis axis, Placing at, HF_THREAD const Inputs& in,
                                HF_THREAD AnchoredSlopes<T> (&out)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    if (within(Axis::kRadius, 8) && at.border == kReflect) {
      collect_alone(axis, FoldedTaps<Axis>{axis, {at.voxel + i, at.size, kReflect}}, in, i, out);
      continue;
    }
    typename Axis::Real taps[Axis::kMostTaps];
    fold_taps(axis, at, i, taps);
    collect_alone(axis, &taps[0], in, i, out);
  }
}

// All of `out`, which is whole runs.
template <class Axis, class Inputs, class T, int N>
HF_FUNCTION void collect_slopes(Axis axis, Placing at, HF_THREAD const Inputs& in,
                                HF_THREAD AnchoredSlopes<T> (&out)[N]) {
  const int radius = axis.radius();
  if (is_folded(at, N, radius)) return collect_folded(axis, at, in, out);
  HF_UNROLL
  for (int first = 0; first < N; first += Axis::kHasHalves ? Axis::kRun : 1) {
    if (Axis::kRun == 1 && radius == 0) {
      out[first] = in[first];
    } else if (Axis::kHasHalves) {
      collect_half<true>(axis, in, first, out);
      collect_half<false>(axis, in, first, out);
    } else {
      collect_alone(axis, flipped(axis.window->taps, radius), in, first, out);
    }
  }
}

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
