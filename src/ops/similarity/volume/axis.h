// What the volume schedule may assume of the taps along an axis.
#pragma once

#include "ops/similarity/problem.h"

namespace halofuse {
namespace similarity {
namespace volume {

enum Profile : int32_t {
  kBox,      // Equal taps, so that neighbouring windows share their sums.
  kBell,     // Half a run's windows all give one voxel some weight, so the adjoint can share it.
  kPeak,     // The centre has some weight.
  kSearched  // Each filter must look for its heaviest input, as where a mask may hide any other.
};

// A run is the neighbouring windows that share an anchor.
struct AxisForm {
  int32_t run;
  Profile profile;
};

// The least of the taps that are within this reach of the centre.
template <class Real>
HF_FUNCTION Real least_tap(HF_CONSTANT AxisWindow<Real>& axis, int reach) {
  Real least = 1;
  for (int k = -reach; k <= reach; ++k) least = min(least, axis.taps[axis.radius + k]);
  return least;
}

// An anchor of weight w magnifies a variance's rounding by up to 1 / w, and a slope's by the root
// of that.
HF_CONSTEXPR float kLeastPivotTap = 1.0F / 64;
HF_CONSTEXPR float kLeastAnchorTap = 1.0F / 1024;

// Then every axis is kSearched, and its inputs have a coverage.
template <class Real>
HF_FUNCTION bool searches(HF_CONSTANT Problem<Real>& problem) {
  HF_CONSTANT Window<Real>& window = problem.window;
  const Real centre = min(least_tap(window.slices, 0),
                          min(least_tap(window.rows, 0), least_tap(window.columns, 0)));
  return present(problem.mask) || problem.adjusts_luminance != 0 || centre < kLeastPivotTap;
}

// `longest_run` is a power of two.
template <class Real>
HF_FUNCTION AxisForm form_of(HF_CONSTANT Problem<Real>& problem, HF_CONSTANT AxisWindow<Real>& axis,
                             int longest_run) {
  if (searches(problem)) return {1, kSearched};
  int run = longest_run;
  while (run / 2 > axis.radius || least_tap(axis, run / 2) < kLeastPivotTap) run /= 2;
  if (run == 1) return {1, kPeak};
  if (axis.is_box != 0) return {run, kBox};
  return {run, least_tap(axis, (run / 2 + axis.radius) / 2) < kLeastAnchorTap ? kPeak : kBell};
}

// An axis as the filters see it. A GPU's kernels know its radius; a CPU's give -1.
template <class Number, int Run, int ItsProfile, int Radius = -1>
struct Axis {
  using Real = Number;
  enum : int32_t {
    kRun = Run,
    kRadius = Radius,
    kMostTaps = Radius < 0 ? kMaxWindow : 2 * Radius + 1,
    kIsBox = ItsProfile == kBox,
    kHasHalves = ItsProfile <= kBell,
    kSearches = ItsProfile == kSearched,
  };

  HF_CONSTANT AxisWindow<Real>* window;

  HF_FUNCTION int radius() const { return Radius < 0 ? window->radius : Radius; }
  HF_FUNCTION int size() const { return 2 * radius() + 1; }
  HF_FUNCTION bool has_tap(int k) const { return within(k, size()); }
  HF_FUNCTION Real tap(int k) const { return window->taps[k]; }
  HF_FUNCTION Real box_tap() const { return Real(1) / Real(size()); }
};

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
