// States a checked call as a Problem, and hands it to a back end.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backends/cpu/pages.h"
#include "ops/similarity/call.h"
#include "ops/similarity/compositing/plan.h"
#include "ops/similarity/pixels.h"
#include "ops/similarity/plan.h"

namespace halofuse::similarity {

using Checked = SsimPlan::Checked;

namespace {

// Whatever the rounded taps' sum lacks of 1 enters every variance, times the squared mean, and does
// not average out. So each tap takes up what it can of the lack: the centre first, and then the
// finer ones around it, in pairs so that a symmetric window stays so.
template <class Real>
void round_taps(const std::vector<double>& exact, Real* taps) {
  std::copy(exact.begin(), exact.end(), taps);
  const std::size_t radius = exact.size() / 2;
  for (std::size_t distance = 0; distance <= radius; ++distance) {
    const double lack = 1 - std::accumulate(taps, taps + exact.size(), 0.0);
    Real& before = taps[radius - distance];
    Real& after = taps[radius + distance];
    if (std::min(before, after) < 1e5 * std::abs(lack)) continue;
    if (distance > 0) before = static_cast<Real>(before + lack / 2);
    after = static_cast<Real>(after + (distance > 0 ? lack / 2 : lack));
  }
}

template <class Real>
AxisWindow<Real> axis_window(const std::vector<double>& taps, Padding padding) {
  const auto radius = static_cast<int>(taps.size() / 2);
  AxisWindow<Real> window = {radius,
                             padding == Padding::valid ? radius : 0,
                             std::ranges::count(taps, taps[0]) == std::ssize(taps),
                             {},
                             {}};
  round_taps(taps, window.taps);
  for (std::size_t k = 0; sizeof(Real) == 4 && k < taps.size(); ++k)
    window.residues[k] = static_cast<Real>(taps[k] - window.taps[k]);
  return window;
}

// The first slice along the first axis.
InputView first_of(const OutputView& stacked) {
  Dims shape;
  Dims strides;
  for (int axis = 1; axis < stacked.shape.rank(); ++axis) {
    shape.push_back(stacked.shape[axis]);
    strides.push_back(stacked.strides[axis]);
  }
  return {stacked.data, stacked.dtype, shape, strides};
}

}  // namespace

template <class Real>
Problem<Real> problem_of(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                         const Context& context) {
  Problem<Real> problem{};
  problem.extents = plan.axes.extents(plan.x.shape);
  problem.x = plan.axes.layout(in.x);
  problem.y = plan.axes.layout(in.y);
  problem.mask = plan.axes.mask_layout(plan.check, in.mask, plan.x.shape, context);
  problem.data_range = plan.axes.range_layout(plan.check, in.data_range, plan.x.shape, context);
  problem.upstream = plan.result_axes.layout(in.upstream);
  problem.result = plan.result_axes.layout(out.result);
  problem.l1_term = plan.result_axes.layout(out.l1_term);
  problem.ssim_term = plan.result_axes.layout(out.ssim_term);
  problem.grad_x = plan.axes.layout(out.grad_x);
  problem.grad_y = plan.axes.layout(out.grad_y);
  problem.multiplier = kNoLayout;
  const MaskMode mode = plan.options.mask_mode;
  if (mode != MaskMode::hide) {
    if (mode != MaskMode::render) problem.multiplier = problem.mask;
    problem.mask = kNoLayout;
  }
  problem.composites = composites(plan.options, in);
  problem.compositing = compositing_of<Real>(plan, in);
  problem.selects = in.mask && mode == MaskMode::select && plan.is_loss;
  problem.pixel_loss = static_cast<PenaltyKind>(plan.options.pixel_loss);
  problem.pixel_eps = static_cast<Real>(plan.options.pixel_eps);
  const auto weights_layout = [&](const auto& view) {
    return view ? plan.axes.weights_layout(plan.check, "pixel_weight", *view, plan.x.shape)
                : kNoLayout;
  };
  problem.pixel_weight = weights_layout(in.pixel_weight);
  problem.grad_weight = weights_layout(out.grad_pixel_weight);
  problem.adjusted = plan.axes.layout(in.adjusted);
  problem.grad_adjusted = plan.axes.layout(out.grad_adjusted);
  problem.error_map = plan.axes.layout(out.error_map);
  problem.adjusts_luminance = plan.options.adjust_luminance;
  problem.derivatives = kNoLayout;
  if (out.derivatives) {
    problem.derivatives = plan.axes.layout(first_of(*out.derivatives));
    problem.derivative_stride = out.derivatives->strides[0];
  }
  problem.planes_per_result = plan.planes_per_result;
  problem.writes_map = plan.options.reduction == Reduction::none;
  problem.totals_centres = present(problem.mask) && problem.writes_map == 0;
  problem.totals_pixels =
      (present(problem.mask) || problem.selects != 0) && problem.writes_map == 0 && !plan.is_scale;

  problem.border = border_of(plan.options.padding);
  const Padding padding = plan.options.padding;
  const std::vector<std::vector<double>>& taps = plan.taps;
  problem.window = {axis_window<Real>(taps.size() == 3 ? taps.front() : std::vector{1.0}, padding),
                    axis_window<Real>(taps[taps.size() - 2], padding),
                    axis_window<Real>(taps.back(), padding)};
  problem.is_square = plan.is_square();
  problem.radius = problem.window.rows.radius;
  problem.margin = problem.window.rows.margin;
  if (const std::optional<Correlation<double>>& given = plan.correlation) {
    problem.correlates = 1;
    problem.correlation = {static_cast<Real>(given->eps), static_cast<Real>(given->least_variance),
                           static_cast<Real>(given->numerator_eps),
                           static_cast<Real>(given->denominator_eps), given->squared};
  } else {
    const PixelUnits units = pixel_units(in.x.dtype, in.y.dtype);
    problem.rescales_x = units.x_maximum.has_value();
    problem.rescales_y = units.y_maximum.has_value();
  }

  problem.mixing = plan.holds_difference_and_sum ? 0 : 1;
  problem.range = static_cast<Real>(plan.data_range);
  problem.k1 = static_cast<Real>(plan.options.k1);
  problem.k2 = static_cast<Real>(plan.options.k2);
  problem.bias = static_cast<Real>(plan.formula.bias);
  problem.l1_factor = static_cast<Real>(plan.formula.l1);
  problem.dissimilarity_factor = static_cast<Real>(plan.formula.dissimilarity);
  problem.gain = static_cast<Real>(in.gain);
  problem.inverse_centres = static_cast<Real>(1 / plan.terms(plan.margins));
  problem.inverse_pixels = static_cast<Real>(1 / plan.terms());
  return problem;
}

Buffers buffers_of(const SsimInputs& in, const SsimOutputs& out) {
  Buffers buffers = {
      {bytes_of(in.x), bytes_of(in.y), bytes_of(in.mask), bytes_of(in.data_range),
       bytes_of(in.upstream), bytes_of(out.result), bytes_of(out.l1_term), bytes_of(out.ssim_term),
       bytes_of(out.derivatives ? out.derivatives : out.grad_x), bytes_of(out.grad_y),
       bytes_of(in.pixel_weight), bytes_of(in.adjusted), bytes_of(out.error_map),
       bytes_of(out.grad_pixel_weight), bytes_of(out.grad_adjusted)}};
  buffers.at[kAlpha] = bytes_of(in.alpha);
  buffers.at[kTargetAlpha] = bytes_of(in.target_alpha);
  buffers.at[kBackground] = bytes_of(in.background);
  buffers.at[kColorMatrix] = bytes_of(in.color_matrix);
  buffers.at[kColorOffset] = bytes_of(in.color_offset);
  return buffers;
}

template <class Real>
void run_one_scale(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                   const Context& context, PlaceInPyramid scale) {
  Call<Real> call = {problem_of<Real>(plan, in, out, context), buffers_of(in, out),
                     plan.result.shape.product(), context, Workspace(context)};
  call.problem.first_result = scale.first_result;
  if (scale.residues != nullptr) call.buffers.at[kResidues] = scale.residues;
  if (context.device != Device::cpu) return run_on_gpu(call);
  for (const auto* output : {&out.result, &out.l1_term, &out.ssim_term, &out.grad_x, &out.grad_y,
                             &out.error_map, &out.grad_pixel_weight, &out.grad_adjusted}) {
    if (*output) cpu::prefer_huge_pages(**output);
  }
  run_on_cpu(call, [&] { return problem_of<double>(plan, in, out, context); });
}

template Problem<float> problem_of(const Checked&, const SsimInputs&, const SsimOutputs&,
                                   const Context&);
template void run_one_scale<float>(const Checked&, const SsimInputs&, const SsimOutputs&,
                                   const Context&, PlaceInPyramid);
template Problem<double> problem_of(const Checked&, const SsimInputs&, const SsimOutputs&,
                                    const Context&);
template void run_one_scale<double>(const Checked&, const SsimInputs&, const SsimOutputs&,
                                    const Context&, PlaceInPyramid);

}  // namespace halofuse::similarity
