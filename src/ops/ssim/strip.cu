#include <algorithm>
#include <cstdlib>

#include "ops/ssim/strip_launch.cuh"

namespace halofuse::ssim {
namespace {

// A lane's offset from the start of its warp's row is computed in 32 bits.
bool is_readable(const Layout& layout, bool interleaved) {
  constexpr int64_t kLongestStride = int64_t{1} << 25;
  return layout.type != kFloat64 && std::abs(layout.column) < kLongestStride &&
         (!interleaved || std::abs(layout.channel) < 8 * kLongestStride);
}

bool has_tuned_kernel(const Problem<float>& problem) {
  const int size = 2 * problem.radius + 1;
  const bool mirrors_once = std::min(problem.extents.rows, problem.extents.columns) >= size;
  const bool interleaved = std::abs(problem.x.channel) < std::abs(problem.x.column);
  const auto layouts = {&problem.x, &problem.y, &problem.mask, &problem.grad_x, &problem.grad_y};
  return size >= 7 && size <= 11 && problem.slice_radius == 0 && problem.writes_map == 0 &&
         problem.extents.images > 0 &&
         problem.extents.channels <= std::numeric_limits<int>::max() &&
         (!repeats_pixels(problem.border) || (problem.border == kReflect && mirrors_once)) &&
         std::equal(problem.taps, problem.taps + size, problem.flipped_taps) &&
         std::all_of(layouts.begin(), layouts.end(),
                     [&](const Layout* layout) { return is_readable(*layout, interleaved); });
}

}  // namespace

bool launch_strips(Call<float>& call) {
  if (!has_tuned_kernel(call.problem)) return false;
  present(call.problem.mask) ? launch_for_layout<true>(call) : launch_for_layout<false>(call);
  return true;
}

}  // namespace halofuse::ssim
