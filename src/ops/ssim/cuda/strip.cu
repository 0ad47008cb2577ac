// Decides whether a tuned kernel serves a call, and which.
#include <algorithm>
#include <cmath>

#include "backends/gpu.h"
#include "ops/ssim/cuda/strip_variants.cuh"

namespace halofuse::ssim {
namespace {

// The backward passes of fused-ssim's map and of depth estimation's. Forwards, the streaming kernel
// is as quick.
bool serves_map(const Candidate& tuned, const Problem<float>& problem) {
  return tuned.needs(present(problem.upstream) && present(problem.grad_x) && !has_results(problem),
                     "a reduced result, or the backward pass of a map") &&
         tuned.needs((problem.radius == 1 || problem.radius == 5) && !present(problem.mask) &&
                         !present(problem.grad_y),
                     "a window of 3 or 11, no mask and one gradient, for a map");
}

bool serves(const Candidate& tuned, const Problem<float>& problem) {
  const int size = 2 * problem.radius + 1;
  const bool mirrors_once = std::min(problem.extents.rows, problem.extents.columns) >= size;
  // UnitTaps magnify the squares of the pixels, and the slopes, by the outer tap's inverse square.
  // The bound leaves a millionfold for pixels beyond the range. A range on the device is unknown,
  // so it is given only windows as flat as the default, which has room for any that the checks
  // allow.
  const float extent =
      present(problem.data_range) ? 1e9F : std::max(problem.range, 1 / problem.range);
  const bool cannot_overflow = extent < 1e12F * problem.taps[0];
  return tuned.needs(!has_extras(problem), kNoExtrasNeed) &&
         (problem.writes_map == 0 || serves_map(tuned, problem)) &&
         tuned.needs(problem.slice_radius == 0, "images, not volumes") &&
         tuned.needs(
             size <= 11 && std::equal(problem.taps, problem.taps + size, problem.flipped_taps),
             "a symmetric window of at most 11 taps") &&
         tuned.needs(size >= 7 || !present(problem.mask), "a window of at least 7 under a mask") &&
         tuned.needs(
             !repeats_pixels(problem.border) || (problem.border == kReflect && mirrors_once),
             "valid or zero padding, or reflection of an image that holds the window") &&
         tuned.needs(cannot_overflow, "a data_range nearer to 1, or larger outer taps");
}

// The filter's gain must be 1 to well within float32's last place, or it biases every variance. So
// the centre tap moves by a few places of its own, to where the scale that goes with it rounds
// best.
UnitTaps unit_taps_of(const Problem<float>& problem) {
  UnitTaps taps = {};
  double sides = 0;
  for (int k = 0; k < problem.radius; ++k) {
    taps.outer_to_centre[k] = problem.taps[k] / problem.taps[0];
    sides += 2.0 * taps.outer_to_centre[k];
  }
  double least_error = 1;
  for (int places = -4; places <= 4; ++places) {
    const auto centre =
        static_cast<float>(problem.taps[problem.radius] / problem.taps[0] * (1 + places * 0x1p-23));
    const double gain = (sides + centre) * (sides + centre);
    const auto scale = static_cast<float>(1 / gain);
    if (std::abs(gain * scale - 1) >= least_error) continue;
    least_error = std::abs(gain * scale - 1);
    taps.outer_to_centre[problem.radius] = centre;
    taps.scale = scale;
    taps.gain = static_cast<float>(gain);
  }
  return taps;
}

// A strip of all the channels is narrower. That suits interleaved images, and also planar ones that
// would leave much of a wide strip empty. Each of its rows costs about a quarter more, and so does
// each of the halo rows that take up most of a small call.
bool prefers_all_channels(const Call<float>& call, int channels) {
  const Problem<float>& problem = call.problem;
  if (problem.extents.channels != channels) return false;
  const int halos = present(problem.grad_x) ? 2 * problem.radius : 0;
  const auto rows_of_a_block = [&](int shared_by) {
    const int without_halos = shared_by == 1 ? halos : 0;  // see StripShape::kInset
    const int across = ceil_div(std::max(problem.extents.columns - without_halos, 1),
                                kStripColumns / shared_by - halos);
    const int64_t rows = call.planes() / shared_by * across * problem.extents.rows;
    return ceil_div<int64_t>(rows, core_count(call.context)) + halos + 2 * problem.radius;
  };
  return is_interleaved(problem) || 5 * rows_of_a_block(channels) < 4 * rows_of_a_block(1);
}

// Those strips exist for the default window only. Strips of one channel read any layout, at the
// price of partly used cache sectors.
template <bool Masked>
bool launch_for_layout(Call<float>& call, const StripGrid& grid) {
  const Problem<float>& problem = call.problem;
  if constexpr (!Masked) {
    if (problem.radius == 1) return launch_variant<1, 1, Masked>(call, grid);
    if (problem.radius == 2) return launch_variant<2, 1, Masked>(call, grid);
  }
  if (problem.radius == 3) return launch_variant<3, 1, Masked>(call, grid);
  if (problem.radius == 4) return launch_variant<4, 1, Masked>(call, grid);
  if (prefers_all_channels(call, 3) && launch_variant<5, 3, Masked>(call, grid)) return true;
  if constexpr (!Masked) {
    if (prefers_all_channels(call, 4) && launch_variant<5, 4, Masked>(call, grid)) return true;
    if (prefers_all_channels(call, 5) && launch_variant<5, 5, Masked>(call, grid)) return true;
  }
  return launch_variant<5, 1, Masked>(call, grid);
}

}  // namespace

bool launch_strips(Call<float>& call) {
  const Problem<float>& problem = call.problem;
  const Candidate tuned = {call.context, kStripKernel};
  if (call.planes() == 0 || !serves(tuned, problem)) return false;
  StripGrid grid = {};
  grid.taps = unit_taps_of(problem);
  const Layout* layouts[kStreams] = {&problem.x,      &problem.y,      &problem.mask,
                                     &problem.grad_x, &problem.grad_y, &problem.upstream};
  for (int stream = 0; stream < kStreams; ++stream) {
    if (!tuned.needs(to_bytes(*layouts[stream], grid.strides[stream]), kByteStridesNeed))
      return false;
  }
  if (problem.writes_map != 0)
    return problem.radius == 1 ? launch_map_gradient<1>(call, grid)
                               : launch_map_gradient<5>(call, grid);
  return present(problem.mask) ? launch_for_layout<true>(call, grid)
                               : launch_for_layout<false>(call, grid);
}

}  // namespace halofuse::ssim
