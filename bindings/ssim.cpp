#include "halofuse/ssim.h"

#include "array.h"
#include "halofuse/rescale.h"
#include "operators.h"

namespace halofuse::python {
namespace {

// The tensors of every registered operator of the family, in their order.
struct Inputs {
  const Array& x;
  const Array& y;
  const OptionalArray& pixel_weight;
  const OptionalArray& adjusted;
  const OptionalArray& mask;
  const OptionalArray& data_range;

  void run(const SsimPlan& plan, const std::optional<InputView>& upstream, double gain,
           const SsimOutputs& outputs) const {
    run_beside(x, [&](const Context& context) {
      plan.run({x, y, mask, data_range, upstream, gain, pixel_weight, adjusted}, outputs, context);
    });
  }
};

// These take the inputs and then the outputs of those operators.
void forward(const SsimPlan& plan, const Array& x, const Array& y,
             const OptionalArray& pixel_weight, const OptionalArray& adjusted,
             const OptionalArray& mask, const OptionalArray& data_range, const Array& result,
             const OptionalArray& l1_term, const OptionalArray& ssim_term,
             const OptionalArray& error_map) {
  Inputs{x, y, pixel_weight, adjusted, mask, data_range}.run(
      plan, std::nullopt, 1,
      {.result = result, .l1_term = l1_term, .ssim_term = ssim_term, .error_map = error_map});
}

void backward(const SsimPlan& plan, const Array& upstream, const Array& x, const Array& y,
              const OptionalArray& pixel_weight, const OptionalArray& adjusted,
              const OptionalArray& mask, const OptionalArray& data_range,
              const OptionalArray& grad_x, const OptionalArray& grad_y,
              const OptionalArray& grad_pixel_weight, const OptionalArray& grad_adjusted) {
  Inputs{x, y, pixel_weight, adjusted, mask, data_range}.run(
      plan, upstream, 1,
      {.grad_x = grad_x,
       .grad_y = grad_y,
       .grad_pixel_weight = grad_pixel_weight,
       .grad_adjusted = grad_adjusted});
}

void with_gradients(const SsimPlan& plan, double gain, const Array& x, const Array& y,
                    const OptionalArray& pixel_weight, const OptionalArray& adjusted,
                    const OptionalArray& mask, const OptionalArray& data_range, const Array& result,
                    const OptionalArray& grad_x, const OptionalArray& grad_y,
                    const OptionalArray& grad_pixel_weight, const OptionalArray& grad_adjusted,
                    const OptionalArray& l1_term, const OptionalArray& ssim_term,
                    const OptionalArray& error_map) {
  Inputs{x, y, pixel_weight, adjusted, mask, data_range}.run(
      plan, std::nullopt, gain,
      {result, l1_term, ssim_term, grad_x, grad_y, std::nullopt, error_map, grad_pixel_weight,
       grad_adjusted});
}

void loss_and_grad(const SsimPlan& plan, double gain, const Array& x, const Array& y,
                   const OptionalArray& pixel_weight, const OptionalArray& adjusted,
                   const OptionalArray& mask, const OptionalArray& data_range,
                   const OptionalArray& scale, const Array& result, const Array& grad_x,
                   const OptionalArray& grad_adjusted, const OptionalArray& l1_term,
                   const OptionalArray& ssim_term, const OptionalArray& error_map) {
  Inputs{x, y, pixel_weight, adjusted, mask, data_range}.run(plan, scale, gain,
                                                             {.result = result,
                                                              .l1_term = l1_term,
                                                              .ssim_term = ssim_term,
                                                              .grad_x = grad_x,
                                                              .error_map = error_map,
                                                              .grad_adjusted = grad_adjusted});
}

void with_derivatives(const SsimPlan& plan, const Array& x, const Array& y, const Array& result,
                      const Array& derivatives) {
  run_beside(x, [&](const Context& context) {
    plan.run({x, y}, {.result = result, .derivatives = derivatives}, context);
  });
}

// A reduced result's upstream gradient, with each of its axes on the one of the images that it
// stands for.
InputView broadcast(const InputView& upstream, const ShapeRule& result, int image_rank) {
  InputView factors(upstream.data, upstream.dtype, {}, {});
  for (int axis = 0; axis < image_rank && !result.empty(); ++axis) {
    factors.shape.push_back(1);
    factors.strides.push_back(0);
  }
  for (int axis = 0; axis < std::ssize(result); ++axis) {
    if (result[axis].axis == SizeRule::kNoAxis) continue;
    factors.shape[result[axis].axis] = upstream.shape[axis];
    factors.strides[result[axis].axis] = upstream.strides[axis];
  }
  return factors;
}

void rescale_gradients(const SsimPlan& plan, double gain, const Array& upstream,
                       const OptionalArray& grad_x, const OptionalArray& grad_y,
                       const OptionalArray& grad_pixel_weight, const OptionalArray& grad_adjusted) {
  run_beside(upstream, [&](const Context& context) {
    for (const OptionalArray* gradient : {&grad_x, &grad_y, &grad_pixel_weight, &grad_adjusted}) {
      if (!*gradient) continue;
      const int rank = (*gradient)->shape.rank();
      rescale(**gradient, broadcast(upstream, plan.result_rule(), rank), gain, context);
    }
  });
}

const Operator kSsim([](nb::module_& module) {
  using Numbers = std::vector<double>;
  nb::class_<Window>(module, "Window")
      .def(nb::init<std::int64_t, std::optional<double>, std::optional<Numbers>>(), nb::kw_only(),
           "size"_a, "sigma"_a.none(), "taps"_a.none());
  nb::enum_<MaskMode>(module, "MaskMode")
      .value("hide", MaskMode::hide)
      .value("multiply", MaskMode::multiply);
  nb::class_<SsimOptions>(module, "SsimOptions")
      .def(nb::init<std::optional<double>, Padding, Window, double, double, Reduction, bool, bool,
                    MaskMode, bool>(),
           nb::kw_only(), "data_range"_a.none(), "padding"_a, "window"_a, "k1"_a, "k2"_a,
           "reduction"_a, "channels_last"_a, "volumes"_a, "mask_mode"_a, "adjust_luminance"_a);
  nb::class_<Scales>(module, "Scales")
      .def(nb::init<Numbers, bool>(), nb::kw_only(), "weights"_a, "pads_odd_sides"_a);
  nb::class_<SsimPlan>(module, "SsimPlan")
      .def_static("ssim", SsimPlan::ssim, "x"_a, "y"_a, "options"_a)
      .def_static("l1_ssim_loss", SsimPlan::l1_ssim_loss, "x"_a, "y"_a, "ssim_weight"_a,
                  "options"_a)
      .def_static("ms_ssim", SsimPlan::ms_ssim, "x"_a, "y"_a, "scales"_a, "options"_a)
      .def_static("ms_ssim_loss", SsimPlan::ms_ssim_loss, "x"_a, "y"_a, "scales"_a, "options"_a)
      .def("with_ssim_weight", &SsimPlan::with_ssim_weight, "ssim_weight"_a)
      .def_prop_ro("result", &SsimPlan::result)
      .def_prop_ro("result_rule", &SsimPlan::result_rule)
      .def_prop_ro("map_rule", &SsimPlan::map_rule)
      .def_prop_ro("float16_gain", &SsimPlan::float16_gain)
      .def("forward", forward, "x"_a, "y"_a, "pixel_weight"_a.none(), "adjusted"_a.none(),
           "mask"_a.none(), "data_range"_a.none(), "result"_a, "l1_term"_a = nb::none(),
           "ssim_term"_a = nb::none(), "error_map"_a = nb::none())
      .def("backward", backward, "upstream"_a, "x"_a, "y"_a, "pixel_weight"_a.none(),
           "adjusted"_a.none(), "mask"_a.none(), "data_range"_a.none(), "grad_x"_a.none(),
           "grad_y"_a.none(), "grad_pixel_weight"_a.none(), "grad_adjusted"_a.none())
      .def("with_gradients", with_gradients, "gain"_a, "x"_a, "y"_a, "pixel_weight"_a.none(),
           "adjusted"_a.none(), "mask"_a.none(), "data_range"_a.none(), "result"_a,
           "grad_x"_a.none(), "grad_y"_a.none(), "grad_pixel_weight"_a.none(),
           "grad_adjusted"_a.none(), "l1_term"_a = nb::none(), "ssim_term"_a = nb::none(),
           "error_map"_a = nb::none())
      .def("loss_and_grad", loss_and_grad, "gain"_a, "x"_a, "y"_a, "pixel_weight"_a.none(),
           "adjusted"_a.none(), "mask"_a.none(), "data_range"_a.none(), "scale"_a.none(),
           "result"_a, "grad_x"_a, "grad_adjusted"_a.none(), "l1_term"_a = nb::none(),
           "ssim_term"_a = nb::none(), "error_map"_a = nb::none())
      .def("has_derivatives", &SsimPlan::has_derivatives, "device"_a)
      .def("with_derivatives", with_derivatives, "x"_a, "y"_a, "result"_a, "derivatives"_a)
      .def("rescale", rescale_gradients, "gain"_a, "upstream"_a, "grad_x"_a.none(),
           "grad_y"_a.none(), "grad_pixel_weight"_a.none(), "grad_adjusted"_a.none(),
           "The backward pass, in place, of gradients from `with_gradients`.");
});

}  // namespace
}  // namespace halofuse::python
