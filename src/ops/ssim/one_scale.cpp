// States a checked call as a Problem, and hands it to a back end.
#include <algorithm>
#include <utility>

#include "ops/ssim/call.h"
#include "ops/ssim/plan.h"

namespace halofuse::ssim {

using Checked = SsimPlan::Checked;

template <class Real>
Problem<Real> problem_of(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                         const Context& context) {
  Problem<Real> problem{};
  problem.extents = plan.axes.extents(plan.x.shape);
  problem.x = plan.axes.layout(in.x);
  problem.y = plan.axes.layout(in.y);
  problem.mask = plan.axes.mask_layout(plan.check, in.mask, plan.x.shape, context);
  problem.data_range = ImageAxes{}.layout(in.data_range);
  problem.upstream = plan.result_axes.layout(in.upstream);
  problem.result = plan.result_axes.layout(out.result);
  problem.l1_term = plan.result_axes.layout(out.l1_term);
  problem.ssim_term = plan.result_axes.layout(out.ssim_term);
  problem.grad_x = plan.axes.layout(out.grad_x);
  problem.grad_y = plan.axes.layout(out.grad_y);
  problem.planes_per_result = plan.planes_per_result;
  problem.writes_map = plan.options.reduction == Reduction::none;

  problem.border = border_of(plan.options.padding);
  problem.radius = static_cast<int>(plan.taps.size() / 2);
  problem.margin = plan.margin;
  problem.slice_radius = plan.axes.slice < 0 ? 0 : problem.radius;
  problem.slice_margin = plan.axes.slice < 0 ? 0 : problem.margin;
  problem.rescales_x = !is_floating(in.x.dtype) && in.x.dtype != in.y.dtype;
  problem.rescales_y = !is_floating(in.y.dtype) && in.x.dtype != in.y.dtype;

  problem.range = static_cast<Real>(plan.data_range);
  problem.k1 = static_cast<Real>(plan.options.k1);
  problem.k2 = static_cast<Real>(plan.options.k2);
  problem.bias = static_cast<Real>(plan.formula.bias);
  problem.l1_factor = static_cast<Real>(plan.formula.l1);
  problem.dissimilarity_factor = static_cast<Real>(plan.formula.dissimilarity);
  problem.gain = static_cast<Real>(in.gain);
  problem.inverse_centres = static_cast<Real>(1 / plan.terms(plan.margin));
  problem.inverse_pixels = static_cast<Real>(1 / plan.terms(0));
  std::copy(plan.taps.begin(), plan.taps.end(), problem.taps);
  std::copy(plan.taps.rbegin(), plan.taps.rend(), problem.flipped_taps);
  return problem;
}

template <class Real>
void run_one_scale(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                   const Context& context, std::int64_t first_result) {
  Call<Real> call = {problem_of<Real>(plan, in, out, context),
                     {{bytes_of(in.x), bytes_of(in.y), bytes_of(in.mask), bytes_of(in.data_range),
                       bytes_of(in.upstream), bytes_of(out.result), bytes_of(out.l1_term),
                       bytes_of(out.ssim_term), bytes_of(out.grad_x), bytes_of(out.grad_y)}},
                     plan.result.shape.product(),
                     context,
                     Workspace(context)};
  call.problem.first_result = first_result;
  if (out.grad_y && !out.grad_x) {
    std::swap(call.problem.x, call.problem.y);
    std::swap(call.problem.grad_x, call.problem.grad_y);
    std::swap(call.problem.rescales_x, call.problem.rescales_y);
    std::swap(call.buffers.at[kX], call.buffers.at[kY]);
    std::swap(call.buffers.at[kGradX], call.buffers.at[kGradY]);
  }
  context.device == Device::cpu ? run_on_cpu(call) : run_on_gpu(call);
}

template Problem<float> problem_of(const Checked&, const SsimInputs&, const SsimOutputs&,
                                   const Context&);
template void run_one_scale<float>(const Checked&, const SsimInputs&, const SsimOutputs&,
                                   const Context&, std::int64_t);
template Problem<double> problem_of(const Checked&, const SsimInputs&, const SsimOutputs&,
                                    const Context&);
template void run_one_scale<double>(const Checked&, const SsimInputs&, const SsimOutputs&,
                                    const Context&, std::int64_t);

}  // namespace halofuse::ssim
