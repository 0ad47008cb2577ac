// Checks the arguments of the SSIM family.
#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>
#include <utility>

#include "core/clamp.h"
#include "core/taps.h"
#include "ops/similarity/compositing/plan.h"
#include "ops/similarity/plan.h"
#include "ops/similarity/pyramid.h"

namespace halofuse {

double SsimPlan::Checked::terms(const Dims& insets) const {
  if (options.reduction == Reduction::none) return 1;
  auto count = static_cast<double>(planes_per_result);
  for (const std::int64_t side : axes.spatial_shape(shape_by(axes.shrunk(insets), x.shape))) {
    count *= static_cast<double>(side);
  }
  return count;
}

void SsimPlan::Checked::plan_result() {
  result_rule = axes.reduced(options.reduction, margins);
  result.shape = shape_by(result_rule, x.shape);
  map_rule = axes.shrunk(margins);
  map = {result.dtype, shape_by(map_rule, x.shape)};
  const Extents extents = axes.extents(x.shape);
  const auto set = [&](const ImageAxes& its_axes, std::int64_t planes) {
    result_axes = its_axes;
    planes_per_result = planes;
  };
  switch (options.reduction) {
    case Reduction::mean: return set({}, extents.images * extents.channels);
    case Reduction::image: return set({0}, extents.channels);
    case Reduction::channel: return set({0, 1}, 1);
    case Reduction::none: return set(axes, 1);
  }
}

void SsimPlan::Checked::check_for_each_pixel(std::string_view name, const OutputView& gradient,
                                             const Context& context) const {
  check.writable(name, gradient, {result.dtype, gradient.shape}, context);
  const Layout own = axes.weights_layout(check, name, gradient, x.shape);
  const std::int64_t channels = own.channel == 0 ? axes.extents(x.shape).channels : 1;
  check.that(gradient.shape.product() * channels == x.shape.product(), name,
             " must have a number for every pixel of every image; got ", gradient.shape, " beside ",
             x.shape);
}

namespace {

using Checked = SsimPlan::Checked;
using similarity::check_options;

void check_constants(const Checked& plan) {
  const Checker& check = plan.check;
  check.positive("data_range", plan.data_range);
  check.positive("k1", plan.options.k1);
  check.positive("k2", plan.options.k2);
  check.positive("pixel_eps", plan.options.pixel_eps);
  check_clamp(check, plan.options.clamp, plan.data_range);
  if (plan.result.dtype == DType::float64) return;
  const auto check_square = [&](std::string_view name, double factor) {
    const double value = factor * plan.data_range;
    check.that(value >= 1e-15 && value <= 1e15, name,
               " times data_range must be from 1e-15 to 1e15, for the square to fit float32; got ",
               value);
  };
  for (const double k : {plan.options.k1, plan.options.k2}) check_square("k1 and k2", k);
  if (plan.options.pixel_loss == PixelLoss::charbonnier)
    check_square("pixel_eps", plan.options.pixel_eps);
}

// The coarsest scale must still hold the window.
Scales checked_scales(const Checked& plan, const Dims& sizes, Scales scales) {
  const Checker& check = plan.check;
  const auto count = static_cast<int>(scales.weights.size());
  check.that(count >= 1 && count <= similarity::kMaxScales, "weights must have from 1 to ",
             similarity::kMaxScales, " elements; got ", count);
  for (const double weight : scales.weights) {
    check.that(std::isfinite(weight) && weight >= 0,
               "weights must be finite, and none negative; got ", weight);
  }
  check.that(plan.options.reduction != Reduction::none,
             "reduction must be \"mean\", \"image\" or \"channel\", because there is no one map; "
             "got \"none\"");
  if (scales.halve.empty()) scales.halve.assign(sizes.rank(), true);
  check.that(std::ssize(scales.halve) == sizes.rank(), "halve must have a flag for each of the ",
             sizes.rank(), " spatial axes; got ", scales.halve.size());
  const Padding padding = plan.options.padding;
  Dims least;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    const std::int64_t size = sizes[axis];
    const std::int64_t reach =
        padding == Padding::valid ? size - 1 : (padding == Padding::reflect ? size / 2 : 0);
    least.push_back((reach << (scales.halve[axis] ? count - 1 : 0)) + 1);
  }
  const Dims sides = plan.axes.spatial_shape(plan.x.shape);
  check.that(std::ranges::equal(sides, least, std::greater_equal()), "with ", count,
             " weights and a window of ", by_axis(sizes), " each side of x must be at least ",
             by_axis(least), "; got ", sides,
             ". Use fewer weights, a smaller window, or padding=\"zeros\" or \"replicate\"",
             plan.options.volumes ? "; ms_ssim's halve can keep a short side as it is" : "");
  return scales;
}

std::vector<std::vector<double>> taps_by_axis(const Checker& check, const SsimOptions& options) {
  const std::size_t rank = options.volumes ? 3 : 2;
  std::vector<std::vector<double>> taps;
  taps.reserve(rank);
  for (const Window& window : options.windows)
    taps.push_back(normalised_taps(check, window, 1, similarity::kMaxWindow));
  if (taps.empty())
    taps.assign(rank, normalised_taps(check, options.window, 3, similarity::kMaxWindow));
  check.that(taps.size() == rank, "windows must be empty, or have one for each of the ", rank,
             " spatial axes; got ", taps.size());
  return taps;
}

similarity::Formula<double> formula_of_loss(const Checker& check, double ssim_weight) {
  check.that(ssim_weight >= 0 && ssim_weight <= 1, "ssim_weight must be from 0 to 1; got ",
             ssim_weight);
  return {0, 1 - ssim_weight, ssim_weight};
}

void check_tensors(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                   const Context& context) {
  const Checker& check = plan.check;
  check.runnable(context);
  check.matches("x", in.x, plan.x, context);
  check.matches("y", in.y, plan.y, context);
  if (in.upstream) check.matches("upstream", *in.upstream, plan.result, context);
  if (out.result) check.writable("result", *out.result, plan.result, context);
  check.that(!plan.scales || plan.is_loss || (!out.l1_term && !out.ssim_term),
             "there are no terms to write");
  if (out.l1_term) check.writable("l1_term", *out.l1_term, plan.result, context);
  if (out.ssim_term) check.writable("ssim_term", *out.ssim_term, plan.result, context);
  if (out.grad_x) check.writable("grad_x", *out.grad_x, plan.x, context);
  if (out.grad_y) check.writable("grad_y", *out.grad_y, plan.y, context);
  check.that<TypeError>(
      (!out.grad_x || is_floating(plan.x.dtype)) && (!out.grad_y || is_floating(plan.y.dtype)),
      "only a floating-point image can have a gradient; got ", plan.x.dtype, " and ", plan.y.dtype);
}

void check_adjusted(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                    const Context& context) {
  const Checker& check = plan.check;
  if (!in.adjusted) {
    check.that(!plan.options.adjust_luminance,
               "adjust_luminance needs an adjusted image; got none");
    return check.that(!out.grad_adjusted, "grad_adjusted needs an adjusted image; got none");
  }
  const InputView& adjusted = *in.adjusted;
  check.that(adjusted.shape == plan.x.shape, "adjusted must have the shape of x, ", plan.x.shape,
             "; got ", adjusted.shape);
  check.that<TypeError>(
      adjusted.dtype == plan.x.dtype || (is_floating(adjusted.dtype) && is_floating(plan.x.dtype)),
      "adjusted must have the dtype of x, ", plan.x.dtype, ", unless both are floating point; got ",
      adjusted.dtype);
  check.readable("adjusted", adjusted, context);
  if (!out.grad_adjusted) return;
  check.that<TypeError>(is_floating(adjusted.dtype),
                        "only a floating-point image can have a gradient; got ", adjusted.dtype);
  check.writable("grad_adjusted", *out.grad_adjusted, {adjusted.dtype, adjusted.shape}, context);
}

void check_pixel_weight(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                        const Context& context) {
  const Checker& check = plan.check;
  if (!in.pixel_weight)
    return check.that(!out.grad_pixel_weight, "grad_pixel_weight needs a pixel_weight; got none");
  const InputView& weights = *in.pixel_weight;
  check.that<TypeError>(is_floating(weights.dtype) || weights.dtype == DType::boolean,
                        "pixel_weight must be floating point or bool; got ", weights.dtype);
  check.readable("pixel_weight", weights, context);
  plan.axes.weights_layout(check, "pixel_weight", weights, plan.x.shape);
  if (out.grad_pixel_weight)
    plan.check_for_each_pixel("grad_pixel_weight", *out.grad_pixel_weight, context);
}

void check_extras(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                  const Context& context) {
  plan.check.that(
      plan.is_loss || plan.correlation || !(in.pixel_weight || in.adjusted || out.error_map),
      "only l1_ssim_loss has a pixel_weight, an adjusted image or an error map");
  for (const auto& [name, is_given] : {std::pair{"pixel_weight", in.pixel_weight.has_value()},
                                       std::pair{"adjust_luminance", plan.options.adjust_luminance},
                                       std::pair{"return_map", out.error_map.has_value()}}) {
    plan.check.that(!is_given || !plan.scales, name,
                    " does not go with multiscale, which has no one map");
  }
  similarity::check_compositing(plan, in, out, context);
  check_adjusted(plan, in, out, context);
  check_pixel_weight(plan, in, out, context);
  if (out.error_map) plan.check.writable("error_map", *out.error_map, plan.map, context);
}

void check_derivatives(const Checked& plan, bool has_them, const SsimInputs& in,
                       const SsimOutputs& out, const Context& context) {
  if (!out.derivatives) return;
  plan.check.that(has_them,
                  "derivatives need a GPU, and a float32 map of images with a window of 11");
  plan.check.that(out.result && !in.mask && !in.pixel_weight && !in.adjusted && !out.error_map &&
                      !out.grad_x && !out.grad_y && !similarity::composites(plan.options, in),
                  "derivatives go with the map, and with no other tensor");
  TensorSpec stacked = {plan.result.dtype, {3}};
  for (const std::int64_t side : plan.result.shape) stacked.shape.push_back(side);
  plan.check.writable("derivatives", *out.derivatives, stacked, context);
}

void run_checked(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                 const Context& context) {
  plan.result.dtype == DType::float64 ? similarity::run_with_adjoint<double>(plan, in, out, context)
                                      : similarity::run_with_adjoint<float>(plan, in, out, context);
}

}  // namespace

Checked similarity::check_options(const Checker& check, Formula<double> formula,
                                  const TensorSpec& x, const TensorSpec& y,
                                  const SsimOptions& options, const Scales* scales) {
  check.enumerator("padding", options.padding, Padding::replicate);
  check.enumerator("reduction", options.reduction, Reduction::none);
  check.enumerator("mask_mode", options.mask_mode, MaskMode::select);
  check.enumerator("pixel_loss", options.pixel_loss, PixelLoss::charbonnier);
  const ImageAxes axes =
      ImageAxes::of(check, "x", x.shape, options.volumes ? 3 : 2, options.channels_last);
  check.that(y.shape == x.shape, "y must have the shape of x, ", x.shape, "; got ", y.shape);
  for (const auto& [name, dtype] : {std::pair{"x", x.dtype}, std::pair{"y", y.dtype}}) {
    check.that<TypeError>(dtype != DType::boolean, name,
                          " must be floating point or an integer type; got ", dtype);
  }
  std::vector<std::vector<double>> taps = taps_by_axis(check, options);
  Dims sizes;
  Dims margins;
  for (const std::vector<double>& own : taps) {
    sizes.push_back(std::ssize(own));
    margins.push_back(options.padding == Padding::valid ? std::ssize(own) / 2 : 0);
  }
  if (scales == nullptr)
    check_window_fits(check, "x", axes.spatial_shape(x.shape), sizes, options.padding);

  const PixelUnits units = pixel_units(x.dtype, y.dtype, options.data_range);
  Checked plan = {check,
                  formula,
                  options,
                  x,
                  y,
                  axes,
                  std::move(taps),
                  units.data_range,
                  margins,
                  {units.arithmetic, {}},
                  {},
                  {},
                  1,
                  std::nullopt,
                  {check, axes, options.data_range}};
  check_constants(plan);
  if (scales != nullptr) plan.scales = checked_scales(plan, sizes, *scales);
  plan.plan_result();
  return plan;
}

SsimPlan::SsimPlan(Checked checked) : checked_(std::make_shared<Checked>(std::move(checked))) {}

SsimPlan SsimPlan::ssim(const TensorSpec& x, const TensorSpec& y, const SsimOptions& options) {
  return SsimPlan(check_options(Checker(options.volumes ? "ssim3d" : "ssim"),
                                similarity::kSimilarity, x, y, options));
}

SsimPlan SsimPlan::l1_ssim_loss(const TensorSpec& x, const TensorSpec& y, double ssim_weight,
                                const SsimOptions& options) {
  const Checker check("l1_ssim_loss");
  const similarity::Formula<double> formula = formula_of_loss(check, ssim_weight);
  check.that(options.reduction != Reduction::none || options.padding != Padding::valid,
             "reduction=\"none\" needs a padding that keeps the image's size, such as \"zeros\"; "
             "got padding=\"valid\", whose SSIM map is smaller than the L1 map");
  Checked plan = check_options(check, formula, x, y, options);
  plan.is_loss = true;
  return SsimPlan(std::move(plan));
}

SsimPlan SsimPlan::with_ssim_weight(double ssim_weight) const {
  Checked plan = *checked_;
  plan.check.that(plan.is_loss, "only a loss has an ssim_weight");
  plan.formula = formula_of_loss(plan.check, ssim_weight);
  return SsimPlan(std::move(plan));
}

SsimPlan SsimPlan::ms_ssim(const TensorSpec& x, const TensorSpec& y, const Scales& scales,
                           const SsimOptions& options) {
  return SsimPlan(
      check_options(Checker("ms_ssim"), similarity::kSimilarity, x, y, options, &scales));
}

SsimPlan SsimPlan::ms_ssim_loss(const TensorSpec& x, const TensorSpec& y, const Scales& scales,
                                const SsimOptions& options) {
  Checked plan = check_options(Checker("ms_ssim_loss"), {0, 0, 1}, x, y, options, &scales);
  plan.is_loss = true;
  return SsimPlan(std::move(plan));
}

const TensorSpec& SsimPlan::result() const { return checked_->result; }

const ShapeRule& SsimPlan::result_rule() const { return checked_->result_rule; }

const TensorSpec& SsimPlan::map() const { return checked_->map; }

const ShapeRule& SsimPlan::map_rule() const { return checked_->map_rule; }

// One window's slope is at most a few times 1 / (k * data_range), and one pixel's L1 slope is
// 1 / data_range. This puts the largest near 1000, against float16's limit of 65504.
double SsimPlan::float16_gain() const {
  const Checked& plan = *checked_;
  if (plan.scales) return 0;
  const double least_k = std::min({plan.options.k1, plan.options.k2, 1.0});
  const double terms = std::max(plan.terms(plan.margins), 1.0);
  return std::exp2(std::floor(std::log2(256 * least_k * plan.data_range * terms)));
}

bool SsimPlan::has_derivatives(Device device) const {
  const Checked& plan = *checked_;
  return device != Device::cpu && plan.options.reduction == Reduction::none &&
         plan.result.dtype == DType::float32 && plan.is_square() && plan.taps[0].size() == 11;
}

void SsimPlan::check(const SsimInputs& inputs) const {
  const Checked& plan = *checked_;
  check_tensors(plan, inputs, {}, {});
  check_extras(plan, inputs, {}, {});
  plan.inspector.check(inputs.x, inputs.y, inputs.mask, inputs.data_range);
}

void SsimPlan::run(const SsimInputs& inputs, const SsimOutputs& outputs,
                   const Context& context) const {
  const Checked& plan = *checked_;
  check_tensors(plan, inputs, outputs, context);
  check_extras(plan, inputs, outputs, context);
  check_derivatives(plan, has_derivatives(context.device), inputs, outputs, context);
  const bool is_backward = inputs.upstream && !outputs.result;  // Its forward pass has looked.
  if (!is_backward)
    plan.inspector.inspect(inputs.x, inputs.y, inputs.mask, inputs.data_range, context);
  if (outputs.grad_x || !outputs.grad_y || inputs.adjusted ||
      similarity::composites(plan.options, inputs))
    return run_checked(plan, inputs, outputs, context);

  // The result is then symmetric in the images, so no tuned kernel needs to give y's gradient
  // alone.
  SsimInputs swapped_inputs = inputs;
  SsimOutputs swapped_outputs = outputs;
  std::swap(swapped_inputs.x, swapped_inputs.y);
  std::swap(swapped_outputs.grad_x, swapped_outputs.grad_y);
  run_checked(plan, swapped_inputs, swapped_outputs, context);
}

}  // namespace halofuse
