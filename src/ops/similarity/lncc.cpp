// States local correlation as a plan of the SSIM family, with another formula.
#include "halofuse/lncc.h"

#include <cmath>
#include <utility>

#include "ops/similarity/plan.h"

namespace halofuse {
namespace {

using Checked = SsimPlan::Checked;

similarity::Correlation<double> correlation_of(const Checker& check, const LnccOptions& options,
                                               DType arithmetic) {
  for (const auto& [name, value] : {std::pair{"least_variance", options.least_variance},
                                    std::pair{"numerator_eps", options.numerator_eps},
                                    std::pair{"denominator_eps", options.denominator_eps}}) {
    check.that(std::isfinite(value) && value >= 0, name, " must be finite and not negative; got ",
               value);
    check.that(options.squared || value == 0, name, " needs squared=True; got ", value);
  }
  const double eps = options.eps.value_or(LnccOptions::kDefaultEps);
  const bool has_floor = options.least_variance > 0;
  if (eps != 0 || !has_floor) check.positive("eps", eps);

  const double least = eps + options.least_variance;
  const auto [low, high] =
      arithmetic == DType::float64 ? std::pair{1e-150, 1e150} : std::pair{1e-18, 1e18};
  check.that(least >= low && least <= high, has_floor ? "eps + least_variance" : "eps",
             " must be from ", low, " to ", high, ", for its square to fit ", arithmetic, "; got ",
             least);
  return {eps, options.least_variance, options.numerator_eps, options.denominator_eps,
          options.squared};
}

Checked checked(const Checker& check, similarity::Formula<double> formula, const TensorSpec& x,
                const TensorSpec& y, const LnccOptions& options) {
  Checked plan = similarity::check_options(check, formula, x, y,
                                           {.data_range = 1,
                                            .padding = options.padding,
                                            .window = options.window,
                                            .reduction = options.reduction,
                                            .channels_last = options.channels_last,
                                            .volumes = options.volumes,
                                            .mask_mode = options.mask_mode,
                                            .windows = options.windows});
  plan.correlation = correlation_of(check, options, plan.result.dtype);
  plan.inspector = {check, plan.axes, std::nullopt,
                    options.eps ? units::Demand::nothing : units::Demand::above_eps};
  return plan;
}

SsimInputs inputs_of(const LnccInputs& in) {
  return {.x = in.x,
          .y = in.y,
          .mask = in.mask,
          .upstream = in.upstream,
          .gain = in.gain,
          .pixel_weight = in.pixel_weight};
}

}  // namespace

LnccPlan::LnccPlan(Checked checked) : plan_(std::move(checked)) {}

LnccPlan LnccPlan::lncc(const TensorSpec& x, const TensorSpec& y, const LnccOptions& options) {
  return LnccPlan(checked(Checker(options.volumes ? "lncc3d" : "lncc"), {0, 0, 1}, x, y, options));
}

LnccPlan LnccPlan::loss(const TensorSpec& x, const TensorSpec& y, const LnccOptions& options) {
  return LnccPlan(checked(Checker("lncc_loss"), {1, 0, -1}, x, y, options));
}

void LnccPlan::check(const LnccInputs& inputs) const { plan_.check(inputs_of(inputs)); }

void LnccPlan::run(const LnccInputs& inputs, const LnccOutputs& outputs,
                   const Context& context) const {
  plan_.run(inputs_of(inputs),
            {.result = outputs.result,
             .grad_x = outputs.grad_x,
             .grad_y = outputs.grad_y,
             .grad_pixel_weight = outputs.grad_pixel_weight},
            context);
}

}  // namespace halofuse
