// Checks a call, states it as a Problem, and hands it to a back end.
#include <algorithm>
#include <cmath>
#include <utility>

#include "core/check.h"
#include "core/image_axes.h"
#include "core/taps.h"
#include "halofuse/filter.h"
#include "ops/filter/call.h"

namespace halofuse {

struct FilterPlan::Checked {
  Checker check;
  TensorSpec x;
  TensorSpec result;
  ShapeRule result_rule;
  ImageAxes axes;
  Padding padding;
  std::vector<double> taps_y;
  std::vector<double> taps_x;
};

namespace {

using Checked = FilterPlan::Checked;

std::vector<double> gaussian_taps(const Checker& check, const Gaussian& gaussian) {
  check.positive("sigma", gaussian.sigma);
  const double natural = 2 * std::floor(3.5 * gaussian.sigma + 0.5) + 1;
  check.that(gaussian.window || natural <= filter::kMaxTaps, "sigma must need at most ",
             filter::kMaxTaps, " taps unless window is given; got ", gaussian.sigma,
             ", which needs ", natural);
  const int64_t size = gaussian.window ? *gaussian.window : static_cast<int64_t>(natural);
  return normalised_taps(check, {size, gaussian.sigma, std::nullopt}, 1, filter::kMaxTaps);
}

// Checks the taps against the side that they run along.
void check_taps(const Checker& check, std::string_view name, const std::vector<double>& taps,
                std::string_view side_name, int64_t side, Padding padding) {
  const auto size = static_cast<int64_t>(taps.size());
  check.that(size % 2 == 1 && size <= filter::kMaxTaps, name, " must have an odd size from 1 to ",
             filter::kMaxTaps, "; got ", size);
  for (const double tap : taps) check.that(std::isfinite(tap), name, " must be finite; got ", tap);
  check.that(padding != Padding::valid || side >= size, "with padding=\"valid\" and ", size,
             " taps, x must have at least ", size, " ", side_name, "; got ", side,
             ". Use another padding, or fewer taps",
             side <= 4 ? "; if that axis is the channels, pass channel_axis=-1" : "");
}

Checked check_options(const Checker& check, TensorSpec x, std::vector<double> taps_y,
                      std::vector<double> taps_x, const FilterOptions& options) {
  check.enumerator("padding", options.padding, Padding::replicate);
  const ImageAxes axes = ImageAxes::of(check, "x", x.shape, 2, options.channels_last);
  check.that<TypeError>(x.dtype != DType::boolean,
                        "x must be floating point or an integer type; got ", x.dtype);
  ShapeRule rule = same_shape(x.shape.rank());
  for (const auto& [axis, taps] : {std::pair{axes.row, &taps_y}, std::pair{axes.column, &taps_x}}) {
    if (options.padding == Padding::valid) rule[axis].offset = 1 - std::ssize(*taps);
    if (options.from_result) x.shape[axis] -= rule[axis].offset;
  }
  check_taps(check, "taps_y", taps_y, "rows", x.shape[axes.row], options.padding);
  check_taps(check, "taps_x", taps_x, "columns", x.shape[axes.column], options.padding);
  const TensorSpec result = {is_floating(x.dtype) ? x.dtype : DType::float32,
                             shape_by(rule, x.shape)};
  return {check,
          x,
          result,
          std::move(rule),
          axes,
          options.padding,
          std::move(taps_y),
          std::move(taps_x)};
}

void check_device_taps(const Checked& plan, const DeviceTaps& taps, const Context& context) {
  const auto check_one = [&](std::string_view name, const InputView& view, std::size_t size) {
    plan.check.that<TypeError>(is_floating(view.dtype), name, " must be floating point; got ",
                               view.dtype);
    plan.check.matches(name, view, {view.dtype, {static_cast<int64_t>(size)}}, context);
  };
  if (taps.y) check_one("taps_y", *taps.y, plan.taps_y.size());
  if (taps.x) check_one("taps_x", *taps.x, plan.taps_x.size());
}

filter::Axis axis_of(int64_t inputs, int64_t outputs, std::size_t taps, Padding padding,
                     bool adjoint) {
  const auto radius = static_cast<int32_t>(
      std::min<int64_t>(static_cast<int64_t>(taps / 2), std::max(inputs, outputs) - 1));
  const Border border = border_of(padding);
  return {static_cast<int32_t>(inputs),
          static_cast<int32_t>(outputs),
          radius,
          radius + static_cast<int32_t>(outputs - inputs) / 2,
          adjoint ? kZeros : border,
          adjoint ? border : kZeros};
}

template <class Real>
filter::Taps<Real> taps_of(const filter::Axis& axis, const std::vector<double>& planned,
                           const std::optional<InputView>& on_device, bool flipped) {
  const auto last = static_cast<int>(planned.size()) - 1;
  const int excess = last / 2 - axis.radius;
  const auto read = [&](int i) { return planned[flipped ? last - i : i]; };
  filter::Taps<Real> taps = {std::vector<Real>(size_of_window(axis))};
  for (int k = 0; k < size_of_window(axis); ++k)
    taps.values[k] = static_cast<Real>(filter::collapsed_tap<double>(axis, excess, k, read));
  if (on_device) {
    const int64_t stride = on_device->strides[0];
    taps.source = {flipped ? last * stride : 0, flipped ? -stride : stride,
                   element_of(on_device->dtype), excess};
  }
  return taps;
}

template <class Real>
void run_as(const Checked& plan, const InputView& in, const OutputView& out, const DeviceTaps& taps,
            bool adjoint, const Context& context) {
  const Extents from = plan.axes.extents(in.shape);
  const Extents to = plan.axes.extents(out.shape);
  const filter::Axis down = axis_of(from.rows, to.rows, plan.taps_y.size(), plan.padding, adjoint);
  const filter::Axis along =
      axis_of(from.columns, to.columns, plan.taps_x.size(), plan.padding, adjoint);
  filter::Call<Real> call = {
      {from.images, from.channels, plan.axes.layout(in), plan.axes.layout(out), down, along},
      {{bytes_of(in), bytes_of(out), bytes_of(taps.y), bytes_of(taps.x)}},
      taps_of<Real>(down, plan.taps_y, taps.y, adjoint),
      taps_of<Real>(along, plan.taps_x, taps.x, adjoint)};
  context.device == Device::cpu ? run_on_cpu(call, context) : run_on_gpu(call, context);
}

void run_checked(const Checked& plan, const InputView& in, const OutputView& out,
                 const DeviceTaps& taps, bool adjoint, const Context& context) {
  plan.check.runnable(context);
  check_device_taps(plan, taps, context);
  if (out.shape.product() == 0) return;
  if (out.dtype == DType::float64) return run_as<double>(plan, in, out, taps, adjoint, context);
  run_as<float>(plan, in, out, taps, adjoint, context);
}

}  // namespace

FilterPlan::FilterPlan(Checked checked) : checked_(std::make_shared<Checked>(std::move(checked))) {}

FilterPlan FilterPlan::separable_filter(const TensorSpec& x, std::vector<double> taps_y,
                                        std::vector<double> taps_x, const FilterOptions& options) {
  const Checker check("separable_filter");
  return FilterPlan(check_options(check, x, std::move(taps_y), std::move(taps_x), options));
}

FilterPlan FilterPlan::gaussian_blur(const TensorSpec& x, const Gaussian& along_y,
                                     const Gaussian& along_x, const FilterOptions& options) {
  const Checker check("gaussian_blur");
  return FilterPlan(check_options(check, x, gaussian_taps(check, along_y),
                                  gaussian_taps(check, along_x), options));
}

const TensorSpec& FilterPlan::result() const { return checked_->result; }

const ShapeRule& FilterPlan::result_rule() const { return checked_->result_rule; }

void FilterPlan::run(const InputView& x, const OutputView& result, const Context& context,
                     const DeviceTaps& taps) const {
  const Checked& plan = *checked_;
  plan.check.matches("x", x, plan.x, context);
  plan.check.writable("result", result, plan.result, context);
  run_checked(plan, x, result, taps, false, context);
}

void FilterPlan::run_adjoint(const InputView& upstream, const OutputView& grad_x,
                             const Context& context, const DeviceTaps& taps) const {
  const Checked& plan = *checked_;
  plan.check.matches("upstream", upstream, plan.result, context);
  plan.check.writable("grad_x", grad_x, {plan.result.dtype, plan.x.shape}, context);
  run_checked(plan, upstream, grad_x, taps, true, context);
}

}  // namespace halofuse
