// Decides whether the streaming kernel serves a call, and cuts the call into strips.
#include <algorithm>
#include <array>
#include <limits>
#include <string>

#include "backends/gpu.h"
#include "core/image_axes.h"
#include "ops/ssim/exact/plan.h"
#include "ops/ssim/gpu/launch.h"
#include "ops/ssim/gpu/stream.h"

namespace halofuse::ssim {
namespace {

// How many pieces to cut each strip into. The busiest core sets the time, so the candidates are
// those that just give every core some number of groups. A group costs its batches, halos included,
// and about one more to start; a last round that does not fill the core costs a fifth of a group.
template <class Shape>
int pieces_of(int rows, int64_t strips, int64_t cores) {
  constexpr int kCandidates = 8;
  const int most = ceil_div<int>(rows, Shape::kRows);
  const auto fewest = std::max<int64_t>(ceil_div(strips, cores), Shape::kGroupsPerCore);
  int best = 1;
  int64_t least_time = std::numeric_limits<int64_t>::max();
  for (int64_t groups = fewest; groups < fewest + kCandidates; ++groups) {
    const auto pieces = static_cast<int>(std::min<int64_t>(groups * cores / strips, most));
    const int batches = ceil_div<int>(ceil_div(rows, pieces) + 2 * Shape::kInputHalo, Shape::kRows);
    const int64_t time =
        (5 * groups + (groups % Shape::kGroupsPerCore != 0 ? 1 : 0)) * (batches + 1);
    if (time >= least_time) continue;
    least_time = time;
    best = pieces;
  }
  return best;
}

StreamResult result_of(const Problem<float>& problem) {
  if (!has_results(problem)) return kNoResult;
  if (problem.writes_map == 0) return kSums;
  const bool has_terms = present(problem.l1_term) || present(problem.ssim_term);
  return has_terms || problem.l1_factor != 0 ? kLossMap : kPlainMap;
}

// As the .cu files list it.
template <class Shape>
const std::string& name_of() {
  constexpr std::array kOutputs = {"value_", "derivatives_", "gradient_", "extras_", "luminance_"};
  static const std::string name =
      std::string(Shape::kMasked ? "ssim_stream_masked_" : "ssim_stream_") +
      kOutputs[Shape::kOutput] + std::to_string(Shape::kTaps);
  return name;
}

template <class Kernel>
void launch_pass(Call<float>& call, StreamPass& pass) {
  using Shape = typename Kernel::Shape;
  const Problem<float>& problem = call.problem;
  pass.folded = repeats_pixels(problem.border) ? Shape::kCentreHalo : 0;
  const int columns = problem.extents.columns + 2 * pass.folded;
  const int strips = ceil_div(columns, kStreamColumns - 2 * Shape::kCentreHalo);
  const int64_t planes_at_once = call.planes() / channels_in_turn(problem);
  const int pieces =
      pieces_of<Shape>(problem.extents.rows, planes_at_once * strips, core_count(call.context));
  pass.columns = split(columns, strips);
  pass.rows = split(problem.extents.rows, pieces);
  const int64_t groups_in_plane = int64_t{strips} * pieces;
  call.reserve_sums_and_doubts(groups_in_plane);
  pass.problem = problem;
  launch<Kernel>(call.context, name_of<Shape>(), planes_at_once * groups_in_plane, pass,
                 call.buffers);
  if (!Shape::kHasGradient || !present(problem.grad_y)) return exact::settle_doubts(call);

  // A second gradient takes a second pass, which writes nothing else.
  pass.sign = -1;
  pass.result = kNoResult;
  pass.sums_l1 = 0;
  pass.tensors[kGradX] = pass.tensors[kGradY];
  for (const Slot slot : {kErrorMap, kGradWeight, kGradAdjusted}) pass.tensors[slot].type = kAbsent;
  Buffers buffers = call.buffers;
  buffers.at[kGradX] = buffers.at[kGradY];
  launch<Kernel>(call.context, name_of<Shape>(), planes_at_once * groups_in_plane, pass, buffers);
  exact::settle_doubts(call);
}

// Kernels with a gradient have no registers to spare for a map, which takes a pass of its own.
template <int Radius, bool Masked>
void launch_passes(Call<float>& call, StreamPass& pass) {
  const bool has_gradient = present(call.problem.grad_x);
  if (!has_gradient || pass.result >= kPlainMap) {
    launch_pass<StreamValue<Radius, Masked>>(call, pass);
    pass.result = kNoResult;
  }
  if (has_gradient) launch_pass<StreamGradient<Radius, Masked>>(call, pass);
}

template <int Radius = 1>
void launch_for_window(Call<float>& call, StreamPass& pass) {
  const Problem<float>& problem = call.problem;
  if constexpr (Radius < kMostStreamRadius) {
    if (problem.radius > Radius) return launch_for_window<Radius + 1>(call, pass);
  }
  present(problem.mask) ? launch_passes<Radius, true>(call, pass)
                        : launch_passes<Radius, false>(call, pass);
}

// The losses of trainers. For their value alone, tiles are not much slower.
bool serves_extras(const Candidate& stream, const Problem<float>& problem) {
  return stream.needs(problem.radius == 5 && problem.writes_map == 0 && has_gradient(problem),
                      "a window of 11, a reduced result and an image's gradient, beside a "
                      "pixel_weight, adjusted image, error map or multiplying mask") &&
         stream.needs(
             problem.adjusts_luminance == 0 || !(present(problem.mask) || present(problem.grad_y)),
             "no hidden pixels and no gradient for y, to adjust the luminance");
}

void launch_with_extras(Call<float>& call, StreamPass& pass) {
  if (call.problem.adjusts_luminance != 0) return launch_pass<StreamLuminance>(call, pass);
  present(call.problem.mask) ? launch_pass<StreamLoss<true>>(call, pass)
                             : launch_pass<StreamLoss<false>>(call, pass);
}

}  // namespace

bool launch_stream(Call<float>& call) {
  const Problem<float>& problem = call.problem;
  const Candidate stream = {call.context, kStreamKernel};
  if (call.planes() == 0 || !stream.needs(problem.slice_radius == 0, "images, not volumes") ||
      !stream.needs(problem.radius <= kMostStreamRadius, "a window of at most 15") ||
      (has_extras(problem) && !serves_extras(stream, problem))) {
    return false;
  }

  StreamPass pass = {};
  pass.sign = 1;
  pass.result = result_of(problem);
  pass.sums_l1 = pass.result == kSums && needs_l1(problem);
  pass.has_upstream_map = problem.writes_map != 0 && present(problem.upstream);
  pass.are_float32 = problem.x.type == kFloat32 && problem.y.type == kFloat32;
  const bool has_derivatives = present(problem.derivatives);
  const std::array<const Layout*, kStreamTensors> layouts = {
      &problem.x,
      &problem.y,
      present(problem.mask) ? &problem.mask : &problem.multiplier,
      &kNoLayout,
      &problem.upstream,
      &problem.result,
      &problem.l1_term,
      &problem.ssim_term,
      has_derivatives ? &problem.derivatives : &problem.grad_x,
      &problem.grad_y,
      &problem.pixel_weight,
      &problem.adjusted,
      &problem.error_map,
      &problem.grad_weight,
      &problem.grad_adjusted};
  for (int slot = 0; slot < kStreamTensors; ++slot) {
    if (!stream.needs(to_bytes(*layouts[slot], pass.tensors[slot]), kByteStridesNeed)) return false;
  }
  if (has_extras(problem)) {
    launch_with_extras(call, pass);
  } else {
    has_derivatives ? launch_pass<StreamDerivatives>(call, pass) : launch_for_window(call, pass);
  }
  return true;
}

}  // namespace halofuse::ssim
