// Checks a call, states it as a Problem, and hands it to a back end.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/check.h"
#include "core/image_axes.h"
#include "core/taps.h"
#include "halofuse/ssim.h"
#include "ops/ssim/call.h"

namespace halofuse {

struct SsimPlan::Checked {
  Checker check;
  halofuse::ssim::Formula<double> formula;
  SsimOptions options;
  TensorSpec x;
  TensorSpec y;
  ImageAxes axes;
  std::vector<double> taps;
  double data_range;
  int margin;
  TensorSpec result;
  ImageAxes result_axes;
  std::int64_t planes_per_result;

  // How many terms an unmasked result averages, if windows keep `inset` from the edges.
  double terms(int inset) const {
    if (options.reduction == Reduction::none) return 1;
    const Dims sides = axes.spatial_shape(axes.shrunk(x.shape, std::int64_t{2} * inset));
    return static_cast<double>(planes_per_result) * static_cast<double>(sides.product());
  }
};

namespace {

using Checked = SsimPlan::Checked;

double default_range(DType x, DType y) {
  return x == y && !is_floating(x) ? maximum_of(element_of(x)) : 1;
}

void check_constants(const Checked& plan) {
  const Checker& check = plan.check;
  check.positive("data_range", plan.data_range);
  check.positive("k1", plan.options.k1);
  check.positive("k2", plan.options.k2);
  if (plan.result.dtype == DType::float64) return;
  for (const double k : {plan.options.k1, plan.options.k2}) {
    check.that(k * plan.data_range >= 1e-15 && k * plan.data_range <= 1e15,
               "k1 and k2 times data_range must be from 1e-15 to 1e15, for their squares to fit "
               "float32; got ",
               k * plan.data_range);
  }
}

void plan_result(Checked& plan) {
  const Extents extents = plan.axes.extents(plan.x.shape);
  switch (plan.options.reduction) {
    case Reduction::mean: plan.planes_per_result = extents.images * extents.channels; break;
    case Reduction::image:
      plan.result.shape = {extents.images};
      plan.result_axes.image = 0;
      plan.planes_per_result = extents.channels;
      break;
    case Reduction::channel:
      plan.result.shape = {extents.images, extents.channels};
      plan.result_axes = {0, 1};
      break;
    case Reduction::none:
      plan.result.shape = plan.axes.shrunk(plan.x.shape, std::int64_t{2} * plan.margin);
      plan.result_axes = plan.axes;
      break;
  }
}

Checked check_options(const Checker& check, ssim::Formula<double> formula, const TensorSpec& x,
                      const TensorSpec& y, const SsimOptions& options) {
  const ImageAxes axes = ImageAxes::of(check, "x", x.shape, 2, options.channels_last);
  check.that(y.shape == x.shape, "y must have the shape of x, ", x.shape, "; got ", y.shape);
  for (const auto& [name, dtype] : {std::pair{"x", x.dtype}, std::pair{"y", y.dtype}}) {
    check.that<TypeError>(dtype != DType::boolean, name,
                          " must be floating point, uint8 or uint16; got ", dtype);
  }
  std::vector<double> taps = normalised_taps(check, options.window, 3, ssim::kMaxWindow);
  const auto size = static_cast<int>(taps.size());
  check_window_fits(check, "x", axes.spatial_shape(x.shape), size, options.padding);

  const bool is_double = x.dtype == DType::float64 || y.dtype == DType::float64;
  Checked plan = {check,
                  formula,
                  options,
                  x,
                  y,
                  axes,
                  std::move(taps),
                  options.data_range.value_or(default_range(x.dtype, y.dtype)),
                  options.padding == Padding::valid ? size / 2 : 0,
                  {is_double ? DType::float64 : DType::float32, {}},
                  {},
                  1};
  check_constants(plan);
  plan_result(plan);
  return plan;
}

void check_tensors(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                   const Context& context) {
  const Checker& check = plan.check;
  check.runnable(context);
  check.matches("x", in.x, plan.x, context);
  check.matches("y", in.y, plan.y, context);
  if (in.data_range) {
    check.that(in.data_range->shape.product() == 1, "data_range must be a scalar; got the shape ",
               in.data_range->shape);
    check.readable("data_range", *in.data_range, context);
  }
  if (in.upstream) check.matches("upstream", *in.upstream, plan.result, context);
  if (out.result) check.writable("result", *out.result, plan.result, context);
  if (out.l1_term) check.writable("l1_term", *out.l1_term, plan.result, context);
  if (out.ssim_term) check.writable("ssim_term", *out.ssim_term, plan.result, context);
  if (out.grad_x) check.writable("grad_x", *out.grad_x, plan.x, context);
  if (out.grad_y) check.writable("grad_y", *out.grad_y, plan.y, context);
  check.that<TypeError>(
      (!out.grad_x || is_floating(plan.x.dtype)) && (!out.grad_y || is_floating(plan.y.dtype)),
      "only a floating-point image can have a gradient; got ", plan.x.dtype, " and ", plan.y.dtype);
}

template <class Real>
ssim::Problem<Real> problem_of(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                               const Context& context) {
  ssim::Problem<Real> problem{};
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
void run_as(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
            const Context& context) {
  ssim::Call<Real> call = {
      problem_of<Real>(plan, in, out, context),
      {{bytes_of(in.x), bytes_of(in.y), bytes_of(in.mask), bytes_of(in.data_range),
        bytes_of(in.upstream), bytes_of(out.result), bytes_of(out.l1_term), bytes_of(out.ssim_term),
        bytes_of(out.grad_x), bytes_of(out.grad_y)}},
      plan.result.shape.product(),
      context,
      Workspace(context)};
  if (out.grad_y && !out.grad_x) {
    std::swap(call.problem.x, call.problem.y);
    std::swap(call.problem.grad_x, call.problem.grad_y);
    std::swap(call.problem.rescales_x, call.problem.rescales_y);
    std::swap(call.buffers.at[ssim::kX], call.buffers.at[ssim::kY]);
    std::swap(call.buffers.at[ssim::kGradX], call.buffers.at[ssim::kGradY]);
  }
  context.device == Device::cpu ? ssim::run_on_cpu(call) : ssim::run_on_gpu(call);
}

}  // namespace

SsimPlan::SsimPlan(Checked checked) : checked_(std::make_shared<Checked>(std::move(checked))) {}

SsimPlan SsimPlan::ssim(const TensorSpec& x, const TensorSpec& y, const SsimOptions& options) {
  return SsimPlan(check_options(Checker("ssim"), {1, 0, -1}, x, y, options));
}

SsimPlan SsimPlan::l1_ssim_loss(const TensorSpec& x, const TensorSpec& y, double ssim_weight,
                                const SsimOptions& options) {
  const Checker check("l1_ssim_loss");
  check.that(ssim_weight >= 0 && ssim_weight <= 1, "ssim_weight must be from 0 to 1; got ",
             ssim_weight);
  check.that(options.reduction != Reduction::none || options.padding != Padding::valid,
             "reduction=\"none\" needs a padding that keeps the image's size, such as \"zeros\"; "
             "got padding=\"valid\", whose SSIM map is smaller than the L1 map");
  return SsimPlan(check_options(check, {0, 1 - ssim_weight, ssim_weight}, x, y, options));
}

const TensorSpec& SsimPlan::result() const { return checked_->result; }

// One window's slope is at most a few times 1 / (k * data_range), and one pixel's L1 slope is
// 1 / data_range. This puts the largest near 1000, against float16's limit of 65504.
double SsimPlan::float16_gain() const {
  const Checked& plan = *checked_;
  const double least_k = std::min({plan.options.k1, plan.options.k2, 1.0});
  const double terms = std::max(plan.terms(plan.margin), 1.0);
  return std::exp2(std::floor(std::log2(256 * least_k * plan.data_range * terms)));
}

void SsimPlan::run(const SsimInputs& inputs, const SsimOutputs& outputs,
                   const Context& context) const {
  check_tensors(*checked_, inputs, outputs, context);
  if (checked_->result.dtype == DType::float64) {
    run_as<double>(*checked_, inputs, outputs, context);
  } else {
    run_as<float>(*checked_, inputs, outputs, context);
  }
}

}  // namespace halofuse
