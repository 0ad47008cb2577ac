// The SSIM family, as every front end calls it.
#include <cmath>
#include <utility>

#include "core/clamp.h"
#include "ops/similarity/compositing/plan.h"
#include "ops/similarity/declaration.h"

namespace halofuse {
namespace {

constexpr Choice kPixelLosses[] = {{"l1", 0}, {"l2", 1}, {"charbonnier", 2}};

class Ssim {
 public:
  static constexpr std::string_view kName = "ssim";
  static constexpr Pass kLastPass = Pass::with_gradients;

  struct Options : SsimOptions {
    WindowOptions stated{window};
    std::int64_t spatial_dims = 2;
    std::optional<double> ssim_weight;           // Makes it a loss,
    std::optional<std::vector<double>> weights;  // and these MS-SSIM.
    bool pads_odd_sides = false;
    std::vector<std::int64_t> halve;
    bool return_terms = false;
    bool return_map = false;
    ColorNumbers numbers;
    ClampOption bounds;
  };

  struct Tensors {
    SsimInputs in = {unbound(), unbound()};
    SsimOutputs out;
  };

  static void declare(auto& list, Options& options, Tensors& tensors) {
    auto& [in, out] = tensors;
    list.tensor("x", in.x, Role::image, &out.grad_x);
    list.tensor("y", in.y, Role::image, &out.grad_y);
    list.tensor("pixel_weight", in.pixel_weight, Role::per_pixel, &out.grad_pixel_weight);
    list.tensor("adjusted", in.adjusted, Role::image, &out.grad_adjusted);
    list.tensor("mask", in.mask, Role::per_pixel);
    list.tensor("data_range", in.data_range, Role::per_image);
    declare_shared_options(list, options);
    list.option("mask_mode", options.mask_mode, kMaskModes);
    list.option("adjust_luminance", options.adjust_luminance);
    list.option("return_map", options.return_map);
    list.tensor("alpha", in.alpha, Role::per_pixel, &out.grad_alpha);
    list.tensor("target_alpha", in.target_alpha, Role::per_pixel);
    list.tensor("background", in.background, Role::other, &out.grad_background);
    list.tensor("color_matrix", in.color_matrix, Role::other, &out.grad_color_matrix);
    list.tensor("color_offset", in.color_offset, Role::other, &out.grad_color_offset);
    list.option("background", options.numbers.background);
    list.option("color_matrix", options.numbers.color_matrix);
    list.option("color_offset", options.numbers.color_offset);
    list.option("clamp", options.bounds);
    list.option("pixel_loss", options.pixel_loss, kPixelLosses);
    list.option("pixel_eps", options.pixel_eps);
    list.option("sizes", options.stated.sizes);
    list.option("sigmas", options.stated.sigmas);
    list.option("halve", options.halve);

    list.output("result", out.result);
    list.output("l1_term", out.l1_term);
    list.output("ssim_term", out.ssim_term);
    list.output("error_map", out.error_map);
    list.upstream(in.upstream);
  }

  Ssim(const Options& options, const Tensors& tensors, Planner& planner)
      : plan_(plan_of(options, tensors.in, planner)),
        scale_(planner.scale()),
        numbers_(options.numbers) {
    SsimInputs in = tensors.in;
    in.numbers = numbers_;
    const DType dtype = plan_.result().dtype;
    planner.check().that(std::isfinite(scale_), "scale must be finite; got ", scale_);
    if (planner.is_thorough()) plan_.check(in);

    planner.output("result", dtype, plan_.result_rule());
    if (options.return_terms) {
      planner.output("l1_term", dtype, plan_.result_rule());
      planner.output("ssim_term", dtype, plan_.result_rule());
    }
    planner.check().that(!options.return_map || !options.weights,
                         "return_map does not go with multiscale, which has no one map");
    if (options.return_map) planner.output("error_map", dtype, plan_.map_rule());
    widen_gradients(options, in, planner);
    planner.allow_early_gradients(early_scale(options.reduction, in, planner));
  }

  void run(Tensors tensors, const Context& context) const {
    tensors.in.gain = scale_;
    tensors.in.numbers = numbers_;
    plan_.run(tensors.in, tensors.out, context);
  }

 protected:
  static void declare_shared_options(auto& list, Options& options) {
    list.option("data_range", options.data_range);
    list.option("padding", options.padding, kPaddings);
    list.option("window", options.stated.size);
    list.option("taps", options.stated.taps);
    list.option("sigma", options.stated.sigma);
    list.option("k1", options.k1);
    list.option("k2", options.k2);
    list.option("reduction", options.reduction, kReductions);
    list.option("channels_last", options.channels_last);
    list.option("spatial_dims", options.spatial_dims);
    list.option("ssim_weight", options.ssim_weight);
    list.option("weights", options.weights);
    list.option("pads_odd_sides", options.pads_odd_sides);
    list.option("return_terms", options.return_terms);
  }

  const SsimPlan& plan() const { return plan_; }

 private:
  static SsimPlan new_plan(Options options, const SsimInputs& in, const Checker& check) {
    options.clamp = clamp_of(check, options.bounds);
    const int rank = spatial_rank(check, options.spatial_dims);
    options.volumes = rank == 3;
    options.stated.assign(check, rank, options.window, options.windows);
    if (options.weights) {
      const auto make = options.ssim_weight ? SsimPlan::ms_ssim_loss : SsimPlan::ms_ssim;
      const std::vector<bool> halve(options.halve.begin(), options.halve.end());
      return make(in.x, in.y, {*options.weights, options.pads_odd_sides, halve}, options);
    }
    return options.ssim_weight ? SsimPlan::l1_ssim_loss(in.x, in.y, 0, options)
                               : SsimPlan::ssim(in.x, in.y, options);
  }

  static SsimPlan plan_of(const Options& options, const SsimInputs& in, const Planner& planner) {
    const SsimPlan plan =
        planner.shared_plan([&] { return new_plan(options, in, planner.check()); },
                            {"ssim_weight", "background", "color_matrix", "color_offset"});
    return options.ssim_weight ? plan.with_ssim_weight(*options.ssim_weight) : plan;
  }

  void widen_gradients(const Options& options, const SsimInputs& in, Planner& planner) const {
    const DType dtype = plan_.result().dtype;
    const Dims& shape = in.x.shape;
    const ImageAxes axes = ImageAxes::of(planner.check(), "x", shape,
                                         options.spatial_dims == 3 ? 3 : 2, options.channels_last);
    widen_per_pixel_gradient(planner, "pixel_weight", in.pixel_weight, axes, shape, dtype);
    widen_per_pixel_gradient(planner, "alpha", in.alpha, axes, shape, dtype);
    if (in.background && planner.wants("background") &&
        similarity::is_backdrop(axes, shape, in.background->shape))
      planner.widen_gradient("background", dtype, same_shape(shape.rank()));
  }

  // A gradient can be scaled later if each of its elements comes from one of the result's. Divided
  // by the pixel count, one in float16 would underflow before a loss scaler's factor reached it, so
  // it is lifted; unless its size depends on values that only the device has.
  double early_scale(Reduction reduction, const SsimInputs& in, const Planner& planner) const {
    if (planner.pass() == Pass::forward) return 0;
    const bool has_sums = planner.wants("alpha") || planner.wants("background") ||
                          planner.wants("color_matrix") || planner.wants("color_offset");
    const bool unmixes = similarity::has_matrix(in);
    const bool mixes = reduction == Reduction::none || planner.wants("pixel_weight") || has_sums ||
                       (unmixes && reduction == Reduction::channel);
    if (reduction != Reduction::mean && mixes) return 0;
    if (!planner.wants_any(DType::float16)) return 1;
    return in.pixel_weight || in.mask || in.data_range || has_sums || unmixes
               ? 0
               : plan_.float16_gain();
  }

  SsimPlan plan_;
  double scale_;
  ColorNumbers numbers_;
};

// The map, and `SsimOutputs::derivatives` on a device that can write them.
class WithDerivatives : public Ssim {
 public:
  static constexpr std::string_view kName = "ssim_with_derivatives";
  static constexpr Pass kLastPass = Pass::forward;

  static void declare(auto& list, Options& options, Tensors& tensors) {
    list.tensor("x", tensors.in.x, Role::image);
    list.tensor("y", tensors.in.y, Role::image);
    declare_shared_options(list, options);
    list.output("result", tensors.out.result);
    list.output("derivatives", tensors.out.derivatives);
  }

  WithDerivatives(const Options& options, const Tensors& tensors, Planner& planner)
      : Ssim(options, tensors, planner) {
    if (!plan().has_derivatives(planner.device())) return;
    ShapeRule stacked = plan().map_rule();
    stacked.insert(stacked.begin(), {SizeRule::kNoAxis, 3});
    planner.output("derivatives", plan().result().dtype, stacked);
  }
};

}  // namespace

const Signature& ssim_signature() { return signature_of<Ssim>(); }

const Signature& ssim_with_derivatives_signature() { return signature_of<WithDerivatives>(); }

Request ssim_request(const SsimOptions& options) {
  Ssim::Options declared;
  static_cast<SsimOptions&>(declared) = options;
  declared.stated = WindowOptions(options.window, options.windows);
  declared.spatial_dims = options.volumes ? 3 : 2;
  declared.bounds = option_of(options.clamp);
  return request_of<Ssim>(declared);
}

}  // namespace halofuse
