#include <algorithm>
#include <cstdlib>

#include "halofuse/tensor.h"
#include "ops/ssim/strip_launch.cuh"

namespace halofuse::ssim {
namespace {

bool has_tuned_window(const Problem<float>& problem) {
  const int size = 2 * problem.radius + 1;
  const bool mirrors_once = std::min(problem.extents.rows, problem.extents.columns) >= size;
  return size >= 7 && size <= 11 && problem.slice_radius == 0 &&
         (!repeats_pixels(problem.border) || (problem.border == kReflect && mirrors_once)) &&
         std::equal(problem.taps, problem.taps + size, problem.flipped_taps);
}

// Fails if the kernel cannot address the tensor: it multiplies by 32-bit strides within a plane.
bool to_bytes(const Layout& layout, ByteStrides& strides) {
  const auto size = static_cast<int64_t>(present(layout) ? size_of(static_cast<DType>(layout.type)) : 0);
  strides = {layout.image * size, layout.channel * size, static_cast<int32_t>(layout.row * size),
             static_cast<int32_t>(layout.column * size), layout.type};
  return size <= 4 && strides.row == layout.row * size && strides.column == layout.column * size;
}

}  // namespace

bool launch_strips(Call<float>& call) {
  const Problem<float>& problem = call.problem;
  if (!has_tuned_window(problem) || problem.writes_map != 0 || call.planes() == 0 ||
      call.planes() > std::numeric_limits<int>::max()) {
    return false;
  }
  StripGrid grid = {};
  const Layout* layouts[kStreams] = {&problem.x, &problem.y, &problem.mask, &problem.grad_x, &problem.grad_y};
  for (int stream = 0; stream < kStreams; ++stream) {
    if (!to_bytes(*layouts[stream], grid.strides[stream])) return false;
  }
  present(problem.mask) ? launch_for_layout<true>(call, grid) : launch_for_layout<false>(call, grid);
  return true;
}

}  // namespace halofuse::ssim
