#include "ops/psnr/launch.h"

#include <algorithm>

#include "backends/gpu.h"
#include "core/workspace.h"

namespace halofuse::peak_ratio {
namespace {

constexpr int64_t kRatiosInGroup = 8 * int64_t{kGroupSize};

template <class Real>
KernelSpec spec_of(std::string_view name, std::string_view type) {
  return KernelSpec(name, "ops/psnr/gpu.h", type).with_real<Real>();
}

// A kernel that walks the images, with a team for each chunk.
template <class Real>
void launch_chunks(KernelSpec spec, const Problem<Real>& problem, const Buffers& buffers,
                   const Context& context) {
  spec.knowing("x", problem.operands[kX].type)
      .knowing("y", problem.operands[kY].type)
      .knowing("mask", problem.operands[kMask].type)
      .knowing("grad_x", problem.operands[kGradX].type)
      .knowing("grad_y", problem.operands[kGradY].type)
      .knowing("rescales_x", problem.rescales_x != 0)
      .knowing("rescales_y", problem.rescales_y != 0)
      .knowing("clamps", problem.clamping.kind != kNoClamp)
      .knowing("plain", is_plain(problem.walk));
  launch(context, spec, groups_for(problem.walk, problem.units * problem.chunks), problem, buffers);
}

int64_t stretches_of(const Ratios& ratios) {
  return std::max<int64_t>(ceil_div(ratios.end - ratios.first, ratios.stretch), 1);
}

Ratios next_round(const Ratios& ratios) {
  return {ratios.end, ratios.end + stretches_of(ratios), ratios.stretch, ratios.units};
}

}  // namespace

template <class Real>
void launch_forward(const Problem<Real>& problem, Buffers buffers, const Context& context) {
  const Ratios all = {0, problem.units, kRatiosInGroup, problem.units};
  Ratios last = all;
  while (stretches_of(last) > 1) last = next_round(last);
  Workspace workspace(context);
  if (problem.chunks != 1)
    buffers.at[kPartials] = workspace.take<Real>(2 * problem.units * problem.chunks);
  if (problem.averages != 0) buffers.at[kRatios] = workspace.take<Real>(last.end);

  launch_chunks(spec_of<Real>("psnr_sum_chunk", "peak_ratio::SumChunk<Real, Known>"), problem,
                buffers, context);
  if (problem.chunks != 1) {
    launch(context, spec_of<Real>("psnr_sum_unit", "peak_ratio::SumUnit<Real>"), problem.units,
           problem, buffers);
  }
  if (problem.averages == 0) return;
  for (Ratios round = all;; round = next_round(round)) {
    launch(context, spec_of<Real>("psnr_average", "peak_ratio::Average<Real>"), stretches_of(round),
           round, buffers);
    if (stretches_of(round) == 1) break;
  }
}

template <class Real>
void launch_backward(const Problem<Real>& problem, const Buffers& buffers, const Context& context) {
  launch_chunks(spec_of<Real>("psnr_gradient", "peak_ratio::Gradient<Real, Known>"), problem,
                buffers, context);
}

template void launch_forward(const Problem<float>&, Buffers, const Context&);
template void launch_forward(const Problem<double>&, Buffers, const Context&);
template void launch_backward(const Problem<float>&, const Buffers&, const Context&);
template void launch_backward(const Problem<double>&, const Buffers&, const Context&);

}  // namespace halofuse::peak_ratio
