// Decides whether the streaming kernel serves a call, and cuts the call into strips.
#include <algorithm>
#include <array>
#include <initializer_list>
#include <limits>
#include <utility>

#include "backends/gpu.h"
#include "core/image_axes.h"
#include "ops/similarity/exact/plan.h"
#include "ops/similarity/gpu/launch.h"
#include "ops/similarity/gpu/stream_shape.h"

namespace halofuse::similarity {
namespace {

// What a pass is compiled for, beside its tensors.
struct Variant {
  int radius;
  StreamOutput output;
  FifthMoment fifth;
  StreamResult result;

  int centre_halo() const { return output == kWithGradient ? radius : 0; }
};

// How many pieces to cut each strip into. The busiest core sets the time, so the candidates are
// those that just give every core some number of groups. A group costs its batches, halos included,
// and about one more to start; a last round that does not fill the core costs a fifth of a group.
template <class Real>
int pieces_of(const Variant& variant, int rows, int64_t strips, int64_t cores) {
  constexpr int kCandidates = 8;
  const int batch = stream_rows<Real>(variant.radius, variant.fifth);
  const int at_once = stream_groups_per_core<Real>(variant.radius, variant.output, variant.fifth);
  const int halos = 2 * (variant.radius + variant.centre_halo());
  const int most = ceil_div<int>(rows, batch);
  const auto fewest = std::max<int64_t>(ceil_div(strips, cores), at_once);
  int best = 1;
  int64_t least_time = std::numeric_limits<int64_t>::max();
  for (int64_t groups = fewest; groups < fewest + kCandidates; ++groups) {
    const auto pieces = static_cast<int>(std::min<int64_t>(groups * cores / strips, most));
    const int batches = ceil_div<int>(ceil_div(rows, pieces) + halos, batch);
    const int64_t time = (5 * groups + (groups % at_once != 0 ? 1 : 0)) * (batches + 1);
    if (time >= least_time) continue;
    least_time = time;
    best = pieces;
  }
  return best;
}

template <class Real>
StreamResult result_of(const Problem<Real>& problem) {
  if (!has_results(problem)) return kNoResult;
  if (problem.writes_map == 0) return needs_l1(problem) ? kLossSums : kSums;
  return needs_l1(problem) || present(problem.ssim_term) ? kLossMap : kPlainMap;
}

template <class Real>
KernelSpec spec_of(const StreamPass<Real>& pass, const Variant& variant) {
  const auto type = [&](Slot slot) { return pass.tensors[slot].type; };
  constexpr std::array kOutputs = {"value", "derivatives", "gradient"};
  constexpr std::array kFifths = {"none", "mask", "luminance"};
  constexpr std::array kResults = {"none", "sums", "loss_sums", "map", "loss_map"};
  KernelSpec kernel(kStreamKernel, "ops/similarity/gpu/stream.h",
                    "similarity::StreamKernel<similarity::StreamShape<Real, radius, "
                    "similarity::StreamOutput(output), "
                    "similarity::FifthMoment(fifth), extras, composites, Known>>");
  return knowing_images(std::move(kernel), pass.problem)
      .template with_real<Real>()
      .with("radius", variant.radius)
      .with("output", +variant.output, kOutputs[variant.output])
      .with("fifth", +variant.fifth, kFifths[variant.fifth])
      .with("extras", has_extras(pass.problem))
      .knowing("result", +variant.result, kResults[variant.result])
      .knowing("is_map", pass.problem.writes_map != 0)
      .knowing("upstream", type(kUpstream))
      .knowing("map", type(kResult))
      .knowing("l1_map", type(kL1Term))
      .knowing("ssim_map", type(kSsimTerm))
      .knowing("gradient", type(kGradX))
      .knowing("adjusted", type(kAdjusted))
      .knowing("error_map", type(kErrorMap))
      .knowing("grad_weight", type(kGradWeight))
      .knowing("grad_adjusted", type(kGradAdjusted));
}

template <class Real>
void leave_out(StreamPass<Real>& pass, std::initializer_list<Slot> slots) {
  for (const Slot slot : slots) pass.tensors[slot].type = kAbsent;
}

template <class Real>
void launch_pass(Call<Real>& call, StreamPass<Real> pass, Variant variant) {
  const Problem<Real>& problem = call.problem;
  pass.folded = repeats_pixels(problem.border) ? variant.centre_halo() : 0;
  const int columns = problem.extents.columns + 2 * pass.folded;
  const int strips = ceil_div(columns, kStreamColumns - 2 * variant.centre_halo());
  const int64_t planes_at_once = call.planes() / channels_in_turn(problem);
  const int pieces = pieces_of<Real>(variant, problem.extents.rows, planes_at_once * strips,
                                     core_count(call.context));
  pass.columns = split(columns, strips);
  pass.rows = split(problem.extents.rows, pieces);
  const int64_t groups_in_plane = int64_t{strips} * pieces;
  const int64_t groups = planes_at_once * groups_in_plane;
  call.reserve_sums_and_doubts(groups_in_plane);
  pass.problem = problem;
  if (variant.result < kPlainMap) leave_out(pass, {kResult, kL1Term, kSsimTerm});
  launch(call.context, spec_of(pass, variant), groups, pass, call.buffers);

  // A second gradient takes a second pass, which writes nothing else.
  if (variant.output == kWithGradient && present(problem.grad_y)) {
    pass.sign = -1;
    variant.result = kNoResult;
    pass.tensors[kGradX] = pass.tensors[kGradY];
    leave_out(pass, {kErrorMap, kGradWeight, kGradAdjusted});
    Buffers buffers = call.buffers;
    buffers.at[kGradX] = buffers.at[kGradY];
    launch(call.context, spec_of(pass, variant), groups, pass, buffers);
  }
  exact::settle_doubts(call);
}

// Kernels with a gradient have no registers to spare for a map, which takes a pass of its own.
template <class Real>
void launch_passes(Call<Real>& call, const StreamPass<Real>& pass) {
  const Problem<Real>& problem = call.problem;
  const int radius = problem.radius;
  const FifthMoment fifth = present(problem.mask)            ? kOfMask
                            : problem.adjusts_luminance != 0 ? kOfAdjusted
                                                             : kNoFifth;
  const StreamResult result = result_of(problem);
  if (present(problem.derivatives))
    return launch_pass(call, pass, {radius, kWithDerivatives, fifth, result});
  if (!has_gradient(problem)) return launch_pass(call, pass, {radius, kOnlyResult, fifth, result});
  if (result < kPlainMap) return launch_pass(call, pass, {radius, kWithGradient, fifth, result});
  StreamPass<Real> forward = pass;
  leave_out(forward, {kUpstream, kGradX, kErrorMap, kGradWeight, kGradAdjusted});
  launch_pass(call, forward, {radius, kOnlyResult, fifth, result});
  launch_pass(call, pass, {radius, kWithGradient, fifth, kNoResult});
}

}  // namespace

template <class Real>
bool launch_stream(Call<Real>& call) {
  const Problem<Real>& problem = call.problem;
  const Candidate stream = {call.context, kStreamKernel};
  if (call.planes() == 0 ||
      !stream.needs(problem.radius <= most_stream_radius<Real>(),
                    "a window of at most 25, or 13 in float64") ||
      !stream.needs(sizeof(Real) == 4 || !(present(problem.mask) || problem.adjusts_luminance != 0),
                    "no hidden pixels or adjusted luminance, in float64") ||
      !stream.needs(
          problem.adjusts_luminance == 0 || !(present(problem.mask) || present(problem.grad_y)),
          "no hidden pixels and no gradient for y, to adjust the luminance")) {
    return false;
  }

  StreamPass<Real> pass = {};
  pass.sign = 1;
  const std::array<const Layout*, kStreamTensors> layouts = {
      &problem.x,
      &problem.y,
      present(problem.mask) ? &problem.mask : &problem.multiplier,
      &kNoLayout,
      problem.writes_map != 0 ? &problem.upstream : &kNoLayout,
      &problem.result,
      &problem.l1_term,
      &problem.ssim_term,
      present(problem.derivatives) ? &problem.derivatives : &problem.grad_x,
      &problem.grad_y,
      &problem.pixel_weight,
      &problem.adjusted,
      &problem.error_map,
      &problem.grad_weight,
      &problem.grad_adjusted};
  for (int slot = 0; slot < kStreamTensors; ++slot) {
    if (!stream.needs(to_bytes(*layouts[slot], pass.tensors[slot]), kByteStridesNeed)) return false;
  }
  launch_passes(call, pass);
  return true;
}

template bool launch_stream(Call<float>&);
template bool launch_stream(Call<double>&);

}  // namespace halofuse::similarity
