// Filters the anchored moments of exact/moments.h along one axis, for every back end.
//
// Each function makes outputs `first` and on of `out`, where output i is the window over inputs i
// to i + 2 radius. `Inputs` is an array, or anything else that has their subscript.
#pragma once

#include "ops/similarity/exact/moments.h"
#include "ops/similarity/volume/axis.h"

namespace halofuse {
namespace similarity {
namespace volume {

using exact::Level;
using exact::Moments;

template <class T>
struct AnchoredMoments {
  Level<T> anchor;
  Moments<T> moments;

  // Rounded, but a better anchor for the next filter than a voxel that may stand out.
  HF_FUNCTION Level<T> mean() const { return anchor + moments.offset; }

  template <bool Subtracts>
  HF_FUNCTION Moments<T> terms_about(Level<T> pivot) const {
    return exact::terms_of<false, Subtracts>(moments, anchor - pivot);
  }
};

// A run of windows, about the input in its middle.
template <bool Subtracts, class Axis, class Inputs, class T, int N>
HF_FUNCTION void filter_by_taps(Axis axis, HF_THREAD const Inputs& in, int first,
                                HF_THREAD AnchoredMoments<T> (&out)[N]) {
  const Level<T> pivot = in[first + axis.radius() + (Axis::kRun - 1) / 2].mean();
  Moments<T> sums[Axis::kRun];
  HF_UNROLL
  for (int i = 0; i < Axis::kRun; ++i) sums[i] = exact::no_moments<T>();
  HF_EACH
  for (int j = 0; j < Axis::kRun + 2 * axis.radius(); ++j) {
    const Moments<T> terms = in[first + j].template terms_about<Subtracts>(pivot);
    HF_UNROLL
    for (int i = 0; i < Axis::kRun; ++i) {
      if (axis.has_tap(j - i)) add(T(axis.tap(j - i)), terms, sums[i]);
    }
  }
  HF_UNROLL
  for (int i = 0; i < Axis::kRun; ++i)
    out[first + i] = AnchoredMoments<T>{pivot, exact::centred<Subtracts>(sums[i], T(1))};
}

// The same for a box: the inputs that all its windows hold, then a sum that grows backwards from
// those and another that grows forwards. Nothing is ever taken out again, as it is from a running
// sum, which would leave a bright voxel's rounding in windows that do not hold it.
template <bool Subtracts, class Axis, class Inputs, class T, int N>
HF_FUNCTION void filter_box(Axis axis, HF_THREAD const Inputs& in, int first,
                            HF_THREAD AnchoredMoments<T> (&out)[N]) {
  const Level<T> pivot = in[first + axis.radius() + (Axis::kRun - 1) / 2].mean();
  Moments<T> sums[Axis::kRun];
  Moments<T> growing = exact::no_moments<T>();
  HF_EACH
  for (int j = Axis::kRun; j < axis.size(); ++j)
    add(T(1), in[first + j].template terms_about<Subtracts>(pivot), growing);
  HF_UNROLL
  for (int i = Axis::kRun - 1; i >= 0; --i) {
    add(T(1), in[first + i].template terms_about<Subtracts>(pivot), growing);
    sums[i] = growing;
  }
  growing = exact::no_moments<T>();
  HF_UNROLL
  for (int i = 0; i < Axis::kRun; ++i) {
    if (i > 0)
      add(T(1), in[first + i + 2 * axis.radius()].template terms_about<Subtracts>(pivot), growing);
    add(T(1), growing, sums[i]);
    out[first + i] =
        AnchoredMoments<T>{pivot, exact::centred<Subtracts>(sums[i], T(axis.box_tap()))};
  }
}

// One window, whose inputs also count by their coverage, about the heaviest of them.
template <bool Subtracts, class Axis, class Inputs, class T, int N>
HF_FUNCTION void filter_searching(Axis axis, HF_THREAD const Inputs& in, int first,
                                  HF_THREAD AnchoredMoments<T> (&out)[N]) {
  Level<T> pivot = in[first].mean();
  T most = T(axis.tap(0)) * in[first].moments.coverage;
  HF_EACH
  for (int k = 1; k < axis.size(); ++k) {
    const AnchoredMoments<T> input = in[first + k];
    const T weight = T(axis.tap(k)) * input.moments.coverage;
    pivot = Level<T>{if_at_most(weight, most, pivot.other, input.mean().other),
                     if_at_most(weight, most, pivot.own, input.mean().own)};
    most = at_least(weight, most);
  }
  Moments<T> sums = exact::no_moments<T>();
  HF_EACH
  for (int k = 0; k < axis.size(); ++k) {
    const AnchoredMoments<T> input = in[first + k];
    add(T(axis.tap(k)) * input.moments.coverage, input.template terms_about<Subtracts>(pivot),
        sums);
  }
  out[first] =
      AnchoredMoments<T>{pivot, exact::centred<Subtracts>(sums, inverse_coverage(sums.coverage))};
}

// All of `out`, which is whole runs.
template <bool Subtracts, class Axis, class Inputs, class T, int N>
HF_FUNCTION void filter_moments(Axis axis, HF_THREAD const Inputs& in,
                                HF_THREAD AnchoredMoments<T> (&out)[N]) {
  HF_UNROLL
  for (int first = 0; first < N; first += Axis::kRun) {
    if (Axis::kRun == 1 && axis.radius() == 0) {
      out[first] = in[first];
    } else if (Axis::kSearches) {
      filter_searching<Subtracts>(axis, in, first, out);
    } else if (Axis::kIsBox) {
      filter_box<Subtracts>(axis, in, first, out);
    } else {
      filter_by_taps<Subtracts>(axis, in, first, out);
    }
  }
}

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
