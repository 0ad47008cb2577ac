// Local correlation, as every front end calls it.
#include <cmath>

#include "halofuse/lncc.h"
#include "ops/similarity/declaration.h"

namespace halofuse {
namespace {

class Lncc {
 public:
  static constexpr std::string_view kName = "lncc";
  static constexpr Pass kLastPass = Pass::with_gradients;

  struct Options : LnccOptions {
    WindowOptions stated{window};
    std::int64_t spatial_dims = 2;
    bool is_loss = false;
  };

  struct Tensors {
    LnccInputs in = {unbound(), unbound()};
    LnccOutputs out;
  };

  static void declare(auto& list, Options& options, Tensors& tensors) {
    auto& [in, out] = tensors;
    list.tensor("x", in.x, Role::image, &out.grad_x);
    list.tensor("y", in.y, Role::image, &out.grad_y);
    list.tensor("pixel_weight", in.pixel_weight, Role::per_pixel, &out.grad_pixel_weight);
    list.tensor("mask", in.mask, Role::per_pixel);
    list.option("window", options.stated.size);
    list.option("taps", options.stated.taps);
    list.option("sigma", options.stated.sigma);
    list.option("sizes", options.stated.sizes);
    list.option("sigmas", options.stated.sigmas);
    list.option("eps", options.eps);
    list.option("squared", options.squared);
    list.option("padding", options.padding, kPaddings);
    list.option("mask_mode", options.mask_mode, kMaskModes);
    list.option("reduction", options.reduction, kReductions);
    list.option("channels_last", options.channels_last);
    list.option("spatial_dims", options.spatial_dims);
    list.option("is_loss", options.is_loss);
    list.option("least_variance", options.least_variance);
    list.option("numerator_eps", options.numerator_eps);
    list.option("denominator_eps", options.denominator_eps);

    list.output("result", out.result);
    list.upstream(in.upstream);
  }

  Lncc(const Options& options, const Tensors& tensors, Planner& planner)
      : plan_(planner.shared_plan([&] { return new_plan(options, tensors.in, planner.check()); })),
        scale_(planner.scale()) {
    const LnccInputs& in = tensors.in;
    const Checker& check = planner.check();
    check.that(std::isfinite(scale_), "scale must be finite; got ", scale_);
    if (planner.is_thorough()) plan_.check(in);
    const DType dtype = plan_.result().dtype;
    planner.output("result", dtype, plan_.result_rule());
    const ImageAxes axes = ImageAxes::of(
        check, "x", in.x.shape, spatial_rank(check, options.spatial_dims), options.channels_last);
    widen_per_pixel_gradient(planner, "pixel_weight", in.pixel_weight, axes, in.x.shape, dtype);
    if (can_scale_later(options.reduction, planner)) planner.allow_early_gradients(1);
  }

  void run(Tensors tensors, const Context& context) const {
    tensors.in.gain = scale_;
    plan_.run(tensors.in, tensors.out, context);
  }

 private:
  static LnccPlan new_plan(Options options, const LnccInputs& in, const Checker& check) {
    const int rank = spatial_rank(check, options.spatial_dims);
    options.volumes = rank == 3;
    options.stated.assign(check, rank, options.window, options.windows);
    return (options.is_loss ? LnccPlan::loss : LnccPlan::lncc)(in.x, in.y, options);
  }

  // Each element of a gradient must come from one of the result's. Slopes run from one over the
  // images' contrast, which has no bound, to over 1 / sqrt(eps). No gain fits them all into
  // float16, so such a gradient waits for its upstream factor.
  static bool can_scale_later(Reduction reduction, const Planner& planner) {
    if (planner.pass() == Pass::forward || planner.wants_any(DType::float16)) return false;
    return reduction == Reduction::mean ||
           (reduction != Reduction::none && !planner.wants("pixel_weight"));
  }

  LnccPlan plan_;
  double scale_;
};

}  // namespace

const Signature& lncc_signature() { return signature_of<Lncc>(); }

Request lncc_request(const LnccOptions& options) {
  return request_of<Lncc>(
      {options, WindowOptions(options.window, options.windows), options.volumes ? 3 : 2});
}

}  // namespace halofuse
