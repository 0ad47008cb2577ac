// Checks a call, and states it as a Filtering.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/check.h"
#include "core/image_axes.h"
#include "core/taps.h"
#include "halofuse/filter.h"
#include "ops/filter/passes.h"

namespace halofuse {

struct FilterPlan::Checked {
  Checker check;
  TensorSpec x;
  TensorSpec result;
  ShapeRule result_rule;
  ImageAxes axes;
  Padding padding;
  std::array<std::vector<double>, 3> taps;  // z, y and x
};

namespace {

using Checked = FilterPlan::Checked;
using TapsOfAxes = decltype(Checked::taps);

constexpr std::string_view kTapsNames[] = {"taps_z", "taps_y", "taps_x"};
constexpr std::string_view kSideNames[] = {"slices", "rows", "columns"};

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

Checked check_options(const Checker& check, TensorSpec x, int spatial_rank, TapsOfAxes taps,
                      const FilterOptions& options) {
  check.enumerator("padding", options.padding, Padding::replicate);
  const ImageAxes axes = ImageAxes::of(check, "x", x.shape, spatial_rank, options.channels_last);
  check.that<TypeError>(x.dtype != DType::boolean,
                        "x must be floating point or an integer type; got ", x.dtype);
  ShapeRule rule = same_shape(x.shape.rank());
  const int places[] = {axes.slice, axes.row, axes.column};
  for (int side = 3 - spatial_rank; side < 3; ++side) {
    const int axis = places[side];
    if (options.padding == Padding::valid) rule[axis].offset = 1 - std::ssize(taps[side]);
    if (options.from_result) x.shape[axis] -= rule[axis].offset;
    check_taps(check, kTapsNames[side], taps[side], kSideNames[side], x.shape[axis],
               options.padding);
  }
  const TensorSpec result = {is_floating(x.dtype) ? x.dtype : DType::float32,
                             shape_by(rule, x.shape)};
  return {check, x, result, std::move(rule), axes, options.padding, std::move(taps)};
}

void check_device_taps(const Checked& plan, const DeviceTaps& taps, const Context& context) {
  const auto check_one = [&](int side, const std::optional<InputView>& view) {
    if (!view) return;
    const std::string_view name = kTapsNames[side];
    plan.check.that<TypeError>(is_floating(view->dtype), name, " must be floating point; got ",
                               view->dtype);
    plan.check.matches(name, *view, {view->dtype, {std::ssize(plan.taps[side])}}, context);
  };
  plan.check.that(!taps.z || plan.axes.slice >= 0, "taps_z needs a plan for volumes");
  check_one(0, taps.z);
  check_one(1, taps.y);
  check_one(2, taps.x);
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
  const Extents inputs = plan.axes.extents(in.shape);
  const Extents outputs = plan.axes.extents(out.shape);
  const Layout from = plan.axes.layout(in);
  const Layout to = plan.axes.layout(out);
  const auto side = [&](int at, int32_t Extents::*size, int64_t Layout::*stride,
                        const std::optional<InputView>& stored) -> filter::Side<Real> {
    const filter::Axis axis =
        axis_of(inputs.*size, outputs.*size, plan.taps[at].size(), plan.padding, adjoint);
    return {axis, from.*stride, to.*stride, taps_of<Real>(axis, plan.taps[at], stored, adjoint),
            bytes_of(stored)};
  };
  filter::run_passes<Real>({{bytes_of(in), from.type},
                            {bytes_of(out), to.type},
                            {inputs.images, from.image, to.image},
                            {inputs.channels, from.channel, to.channel},
                            {side(0, &Extents::slices, &Layout::slice, taps.z),
                             side(1, &Extents::rows, &Layout::row, taps.y),
                             side(2, &Extents::columns, &Layout::column, taps.x)}},
                           context);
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
  TapsOfAxes taps = {std::vector{1.0}, std::move(taps_y), std::move(taps_x)};
  return FilterPlan(check_options(check, x, 2, std::move(taps), options));
}

FilterPlan FilterPlan::gaussian_blur(const TensorSpec& x, const Gaussian& along_y,
                                     const Gaussian& along_x, const FilterOptions& options) {
  const Checker check("gaussian_blur");
  TapsOfAxes taps = {std::vector{1.0}, gaussian_taps(check, along_y),
                     gaussian_taps(check, along_x)};
  return FilterPlan(check_options(check, x, 2, std::move(taps), options));
}

FilterPlan FilterPlan::separable_filter3d(const TensorSpec& x, std::vector<double> taps_z,
                                          std::vector<double> taps_y, std::vector<double> taps_x,
                                          const FilterOptions& options) {
  const Checker check("separable_filter");
  TapsOfAxes taps = {std::move(taps_z), std::move(taps_y), std::move(taps_x)};
  return FilterPlan(check_options(check, x, 3, std::move(taps), options));
}

FilterPlan FilterPlan::gaussian_blur3d(const TensorSpec& x, const Gaussian& along_z,
                                       const Gaussian& along_y, const Gaussian& along_x,
                                       const FilterOptions& options) {
  const Checker check("gaussian_blur");
  TapsOfAxes taps = {gaussian_taps(check, along_z), gaussian_taps(check, along_y),
                     gaussian_taps(check, along_x)};
  return FilterPlan(check_options(check, x, 3, std::move(taps), options));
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
