#include "halofuse/conv.h"

#include <nanobind/stl/array.h>

#include "arguments.h"
#include "operators.h"

namespace halofuse::python {
namespace {

using Both = std::array<std::int64_t, 2>;

Conv2dPlan plan_conv2d(nb::handle input, nb::handle weight, const std::optional<nb::tuple>& bias,
                       Both stride, std::optional<Both> padding, Both dilation,
                       std::int64_t groups) {
  return {spec_of(input), spec_of(weight), bias ? std::optional(spec_of(*bias)) : std::nullopt,
          Conv2dOptions{stride, padding, dilation, groups}};
}

// Views: input, weight, bias, output.
nb::list conv2d_forward(const Conv2dPlan& plan, nb::handle context, const nb::list& views) {
  return run_in(context, [&plan, input = view_of(views[0]), weight = view_of(views[1]),
                          bias = optional_view_of(views[2]),
                          output = view_of(views[3])](const Context& native) {
    plan.forward(input, weight, bias, output, native);
  });
}

template <class Gradients>
Gradients last_three(const nb::list& views) {
  const std::size_t end = views.size();
  return {optional_view_of(views[end - 3]), optional_view_of(views[end - 2]),
          optional_view_of(views[end - 1])};
}

// Views: input, weight, grad_output, and the three gradients.
nb::list conv2d_backward(const Conv2dPlan& plan, nb::handle context, const nb::list& views) {
  return run_in(context, [&plan, input = view_of(views[0]), weight = view_of(views[1]),
                          upstream = view_of(views[2]),
                          gradients = last_three<Conv2dGradients>(views)](const Context& native) {
    plan.backward(input, weight, upstream, gradients, native);
  });
}

IntegratedConvInputs integrated_inputs(const nb::list& views) {
  return {view_of(views[0]), view_of(views[1]), view_of(views[2])};
}

// Views: the three inputs, and the output.
nb::list integrated_forward(const IntegratedConvPlan& plan, nb::handle context,
                            const nb::list& views) {
  return run_in(context, [&plan, inputs = integrated_inputs(views), output = view_of(views[3])](
                             const Context& native) { plan.forward(inputs, output, native); });
}

// Views: the three inputs, grad_output, and the three gradients.
nb::list integrated_backward(const IntegratedConvPlan& plan, nb::handle context,
                             const nb::list& views, int slope_at_zero) {
  return run_in(
      context, [&, inputs = integrated_inputs(views), upstream = view_of(views[3]),
                gradients = last_three<IntegratedConvGradients>(views)](const Context& native) {
        plan.backward(inputs, upstream, gradients, native, static_cast<SlopeAtZero>(slope_at_zero));
      });
}

const Operator kConv([](nb::module_& module) {
  nb::class_<Conv2dPlan>(module, "Conv2dPlan")
      .def_static("of", plan_conv2d, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
                  nb::arg().none(), nb::arg(), nb::arg())
      .def("output", [](const Conv2dPlan& plan) { return to_python(plan.output()); })
      .def("is_depthwise", &Conv2dPlan::is_depthwise)
      .def("forward", conv2d_forward)
      .def("backward", conv2d_backward);
  nb::class_<IntegratedConvPlan>(module, "IntegratedConvPlan")
      .def_static("of",
                  [](nb::handle input, nb::handle pos_add, nb::handle pos_mul) {
                    return IntegratedConvPlan(spec_of(input), spec_of(pos_add), spec_of(pos_mul));
                  })
      .def("output", [](const IntegratedConvPlan& plan) { return to_python(plan.output()); })
      .def("forward", integrated_forward)
      .def("backward", integrated_backward);
});

}  // namespace
}  // namespace halofuse::python
