// Half of a symmetric window, divided by its outer tap. Each filter then starts from an input as it
// is, and ends with an addition, which saves one instruction in eleven.
#pragma once

#include "ops/similarity/problem.h"

namespace halofuse::similarity {

constexpr int kMostUnitRadius = 5;

struct UnitTaps {
  float outer_to_centre[kMostUnitRadius + 1];
  float scale;  // undoes the division, for a filter along both axes
  float gain;   // 1 / scale
};

HF_FUNCTION bool is_symmetric(const Problem<float>& problem) {
  for (int k = 0; k < problem.radius; ++k) {
    if (problem.window.rows.taps[k] != problem.window.rows.taps[2 * problem.radius - k])
      return false;
  }
  return true;
}

// They magnify the squares of the pixels, and the slopes, by the outer tap's inverse square. The
// bound leaves a millionfold for pixels beyond the range. A range in a tensor is unknown, so it is
// given only windows as flat as the default, which has room for any that the checks allow.
HF_FUNCTION bool unit_taps_fit(const Problem<float>& problem) {
  const float extent = present(problem.data_range) ? 1e9F : max(problem.range, 1 / problem.range);
  return extent < 1e12F * problem.window.rows.taps[0];
}

// The filter's gain must be 1 to well within float32's last place, or it biases every variance. So
// the centre tap moves by a few places of its own, to where the scale that goes with it rounds
// best.
HF_FUNCTION UnitTaps unit_taps_of(const Problem<float>& problem) {
  UnitTaps taps = {};
  double sides = 0;
  for (int k = 0; k < problem.radius; ++k) {
    taps.outer_to_centre[k] = problem.window.rows.taps[k] / problem.window.rows.taps[0];
    sides += 2.0 * taps.outer_to_centre[k];
  }
  double least_error = 1;
  for (int places = -4; places <= 4; ++places) {
    const auto centre = static_cast<float>(problem.window.rows.taps[problem.radius] /
                                           problem.window.rows.taps[0] * (1 + places * 0x1p-23));
    const double gain = (sides + centre) * (sides + centre);
    const auto scale = static_cast<float>(1 / gain);
    if (magnitude(gain * scale - 1) >= least_error) continue;
    least_error = magnitude(gain * scale - 1);
    taps.outer_to_centre[problem.radius] = centre;
    taps.scale = scale;
    taps.gain = static_cast<float>(gain);
  }
  return taps;
}

}  // namespace halofuse::similarity
