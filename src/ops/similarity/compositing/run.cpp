// Decides what a call needs of adjoint.h, and runs that on any back end.
#include <algorithm>

#include "backends/cpu/pages.h"
#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "ops/similarity/compositing/kernels.h"
#include "ops/similarity/compositing/plan.h"
#include "ops/similarity/cpu/pull_back.h"
#include "ops/similarity/gpu/launch.h"

namespace halofuse::similarity {
namespace {

using Checked = SsimPlan::Checked;

uint32_t tasks_of(const Checked& plan, const SsimInputs& in, const SsimOutputs& out) {
  const bool varies =
      out.grad_background && is_backdrop(plan.axes, plan.x.shape, out.grad_background->shape);
  const bool unmixes = has_matrix(in);
  const bool by_render = (unmixes && out.grad_x) || out.grad_alpha || out.grad_color_matrix ||
                         out.grad_color_offset || (out.grad_background && in.alpha);
  const bool by_target = in.target_alpha && (out.grad_y || out.grad_background);
  const auto bit = [](AdjointTask task, bool is_set) { return is_set ? 1U << task : 0; };
  return bit(kReadsByRender, by_render) | bit(kReadsByTarget, by_target) |
         bit(kUnmixes, by_render && unmixes) | bit(kWritesAlpha, out.grad_alpha.has_value()) |
         bit(kWritesBackdrop, varies) | bit(kSumsBackground, out.grad_background && !varies) |
         bit(kSumsOffset, out.grad_color_offset.has_value()) |
         bit(kSumsMatrix, out.grad_color_matrix.has_value());
}

template <class Real>
int chunks_of(const Extents& size, const Context& context) {
  if (context.device == Device::cpu) return ceil_div(size.slices * size.rows, kCpuChunkRows);
  using Kernel = AdjointKernel<Real, NoFacts>;
  const int64_t wave = int64_t{Kernel::kGroupsPerCore} * core_count(context);
  const int bands = size.slices * Kernel::bands_in_slice(size);
  return bands *
         static_cast<int>(std::clamp<int64_t>(wave / std::max<int64_t>(size.images * bands, 1), 1,
                                              ceil_div<int>(size.rows, Kernel::kPatchRows)));
}

template <class Real>
void sweep(Adjoint<Real> adjoint, Buffers buffers, const Context& context) {
  using Terms = ColorTerms<Real>;
  const Extents& size = adjoint.problem.extents;
  adjoint.chunks = chunks_of<Real>(size, context);
  const int64_t groups = size.images * adjoint.chunks;
  const int64_t totals = Terms::count_of(adjoint, kSumsMatrix) +
                         Terms::count_of(adjoint, kSumsOffset) +
                         Terms::count_of(adjoint, kSumsBackground);
  Workspace workspace(context);
  if (totals > 0)
    buffers.at[kPartials] = workspace.take<Real>(groups * turns_of(adjoint) * kColorSums);

  if (context.device == Device::cpu) {
    const auto on_chunk = HF_CHOOSE(context, ssim_pull_back<Real>);
    const double work =
        20.0 * static_cast<double>(groups * size.channels) * kCpuChunkRows * size.columns;
    cpu::run_tasks(context, "ssim_compositing_adjoint", groups, work, 0, [&](int64_t task, void*) {
      on_chunk(adjoint, buffers, task / adjoint.chunks, static_cast<int>(task % adjoint.chunks));
    });
    for (int64_t index = 0; index < totals; ++index) sum_alone<Terms>(adjoint, buffers, index);
    return;
  }
  launch(
      context,
      knowing_images(KernelSpec("ssim_compositing_adjoint", "ops/similarity/compositing/kernels.h",
                                "similarity::AdjointKernel<Real, Known>"),
                     adjoint.problem)
          .template with_real<Real>()
          .knowing("tasks", static_cast<int>(adjoint.tasks))
          .knowing("channels", size.channels > kMostMixed ? 0 : static_cast<int>(size.channels)),
      groups, adjoint, buffers);
  if (totals == 0) return;
  launch(context,
         KernelSpec("ssim_total_colors", "ops/similarity/compositing/kernels.h",
                    "similarity::TotalColors<Real>")
             .with_real<Real>(),
         totals, adjoint, buffers);
}

}  // namespace

template <class Real>
void run_with_adjoint(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                      const Context& context) {
  const auto run_windows = [&](const SsimOutputs& outputs) {
    plan.scales ? run_all_scales<Real>(plan, in, outputs, context)
                : run_one_scale<Real>(plan, in, outputs, context);
  };
  const uint32_t tasks = tasks_of(plan, in, out);
  if (tasks == 0) return run_windows(out);

  // A narrow gradient is rounded only once, when it is whole.
  Workspace workspace(context);
  SsimOutputs inner = out;
  SsimOutputs outer;
  const auto share_out = [&](std::optional<OutputView> SsimOutputs::*gradient, bool changes) {
    const bool is_in_place = out.*gradient && (out.*gradient)->dtype == plan.result.dtype;
    if (!is_in_place) {
      inner.*gradient =
          OutputView(workspace.take<Real>(plan.x.shape.product()), plan.result.dtype, plan.x.shape);
    }
    if (changes || !is_in_place) outer.*gradient = out.*gradient;
  };
  if (has_bit(tasks, kReadsByRender)) share_out(&SsimOutputs::grad_x, has_bit(tasks, kUnmixes));
  if (has_bit(tasks, kReadsByTarget)) share_out(&SsimOutputs::grad_y, true);
  run_windows(inner);

  const Adjoint<Real> adjoint = {
      problem_of<Real>(plan, in, outer, context),
      plan.axes.layout(inner.grad_x),
      plan.axes.layout(inner.grad_y),
      out.grad_alpha ? plan.axes.weights_layout(plan.check, "alpha", *out.grad_alpha, plan.x.shape)
                     : kNoLayout,
      out.grad_background ? background_layout(plan, *out.grad_background) : kNoLayout,
      out.grad_color_matrix ? matrix_layout(*out.grad_color_matrix) : kNoLayout,
      out.grad_color_offset ? offset_layout(*out.grad_color_offset) : kNoLayout,
      tasks,
      0};
  Buffers buffers = buffers_of(in, outer);
  buffers.at[kByRender] = bytes_of(inner.grad_x);
  buffers.at[kByTarget] = bytes_of(inner.grad_y);
  buffers.at[kGradAlpha] = bytes_of(out.grad_alpha);
  buffers.at[kGradBackground] = bytes_of(out.grad_background);
  buffers.at[kGradMatrix] = bytes_of(out.grad_color_matrix);
  buffers.at[kGradOffset] = bytes_of(out.grad_color_offset);
  for (const auto* output : {&out.grad_alpha, &out.grad_background}) {
    if (*output && context.device == Device::cpu) cpu::prefer_huge_pages(**output);
  }
  sweep(adjoint, buffers, context);
}

template void run_with_adjoint<float>(const Checked&, const SsimInputs&, const SsimOutputs&,
                                      const Context&);
template void run_with_adjoint<double>(const Checked&, const SsimInputs&, const SsimOutputs&,
                                       const Context&);

}  // namespace halofuse::similarity
