// Decides whether a tuned kernel serves a call, and which.
#include <algorithm>
#include <cstdlib>
#include <limits>

#include "backends/gpu.h"
#include "ops/ssim/cuda/strip_variants.cuh"
#include "ops/ssim/exact/shape.h"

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
  return tuned.needs(!has_extras(problem), kNoExtrasNeed) &&
         (problem.writes_map == 0 || serves_map(tuned, problem)) &&
         tuned.needs(problem.slice_radius == 0, "images, not volumes") &&
         tuned.needs(problem.radius <= kMostUnitRadius && is_symmetric(problem),
                     "a symmetric window of at most 11 taps") &&
         tuned.needs(size >= 7 || !present(problem.mask), "a window of at least 7 under a mask") &&
         tuned.needs(
             !repeats_pixels(problem.border) || (problem.border == kReflect && mirrors_once),
             "valid or zero padding, or reflection of an image that holds the window") &&
         tuned.needs(
             problem.radius < 2 || present(problem.mask) || exact::can_share_anchors(problem),
             "a window whose middle five taps are at least 1/64") &&
         tuned.needs(unit_taps_fit(problem), "a data_range nearer to 1, or larger outer taps");
}

// How long a block takes over so many strips, in twentieths of a row of a planar one. A row of all
// the channels takes a quarter longer, and one of planes side by side a seventh.
struct Times {
  const Call<float>& call;
  const Extents& size = call.problem.extents;
  int halos = present(call.problem.grad_x) ? 2 * call.problem.radius : 0;

  int64_t of_strips(int64_t strips, int each_row) const {
    return each_row * (ceil_div<int64_t>(strips * size.rows, core_count(call.context)) + halos +
                       2 * call.problem.radius);
  }
  int64_t across(int64_t width) const {  // see StripShape::kInset
    return ceil_div<int64_t>(std::max<int64_t>(width - halos, 1), kStripColumns - halos);
  }

  int64_t planar() const { return of_strips(call.planes() * across(size.columns), 20); }
  int64_t side_by_side(int pitch) const { return of_strips(across(call.planes() * pitch), 23); }
  int64_t all_channels() const {
    const auto stride = static_cast<int>(kStripColumns / size.channels) - halos;
    return of_strips(size.images * ceil_div(size.columns, stride), 25);
  }
};

// A strip of all the channels is narrower. That suits interleaved images, and also planar ones that
// would leave much of a wide strip empty.
bool prefers_all_channels(const Call<float>& call, int channels) {
  if (call.problem.extents.channels != channels) return false;
  return is_interleaved(call.problem) || Times{call}.all_channels() < Times{call}.planar();
}

// Planes can lie side by side if they are evenly spaced, alike in every tensor, and not so narrow
// that a strip would have too many.
bool lay_side_by_side(const Call<float>& call, StripGrid& grid) {
  const Problem<float>& problem = call.problem;
  const Extents& size = problem.extents;
  const ByteStrides& x = grid.strides[kXStream];
  const int64_t apart = size.channels > 1 ? x.channel : x.image;
  const auto is_like_x = [&](Stream stream) {
    const ByteStrides& its = grid.strides[stream];
    return its.type == kAbsent || ((size.channels == 1 || its.channel == apart) &&
                                   (size.images == 1 || its.image == size.channels * apart));
  };
  const int pitch = size.columns + 2 * problem.radius;
  const int64_t most = std::numeric_limits<int>::max() / 2;
  const Times times = {call};
  if (repeats_pixels(problem.border) || present(problem.grad_y) || !is_like_x(kXStream) ||
      !is_like_x(kYStream) || !is_like_x(kGradXStream) ||
      (kMostSegments - 1) * pitch < kStripColumns + 2 * problem.radius ||
      std::max(std::abs(apart), int64_t{4} * pitch) > most / kMostSegments ||
      call.planes() > most / pitch || times.side_by_side(pitch) >= times.planar() ||
      (within(static_cast<int>(size.channels) - 3, 3) &&
       times.all_channels() < times.side_by_side(pitch)))
    return false;
  grid.pitch = Divisor(pitch);
  grid.planes = static_cast<int>(call.planes());
  grid.plane_stride = static_cast<int>(apart / 4);
  return true;
}

// Those strips exist for the default window only. Strips of one channel read any layout, at the
// price of partly used cache sectors.
template <bool Masked>
bool launch_for_layout(Call<float>& call, StripGrid& grid) {
  const Problem<float>& problem = call.problem;
  if constexpr (!Masked) {
    if (problem.radius == 1) return launch_variant<1, 1, Masked>(call, grid);
    if (problem.radius == 2) return launch_variant<2, 1, Masked>(call, grid);
  }
  if (problem.radius == 3) return launch_variant<3, 1, Masked>(call, grid);
  if (problem.radius == 4) return launch_variant<4, 1, Masked>(call, grid);
  if (!Masked && lay_side_by_side(call, grid) &&
      (present(problem.grad_x) ? launch_side_by_side<1>(call, grid)
                               : launch_side_by_side<0>(call, grid)))
    return true;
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
