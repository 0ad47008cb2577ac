#include "halofuse/conv.h"

#include <nanobind/stl/array.h>

#include "array.h"
#include "operators.h"

namespace halofuse::python {
namespace {

void conv2d_forward(const Conv2dPlan& plan, const Array& input, const Array& weight,
                    const OptionalArray& bias, const Array& output) {
  run_beside(input,
             [&](const Context& context) { plan.forward(input, weight, bias, output, context); });
}

void conv2d_backward(const Conv2dPlan& plan, const Array& upstream, const Array& input,
                     const Array& weight, nb::handle /*bias*/, const OptionalArray& grad_input,
                     const OptionalArray& grad_weight, const OptionalArray& grad_bias) {
  run_beside(input, [&](const Context& context) {
    plan.backward(input, weight, upstream, {grad_input, grad_weight, grad_bias}, context);
  });
}

void integrated_forward(const IntegratedConvPlan& plan, const Array& input, const Array& pos_add,
                        const Array& pos_mul, const Array& output) {
  run_beside(input, [&](const Context& context) {
    plan.forward({input, pos_add, pos_mul}, output, context);
  });
}

void integrated_backward(const IntegratedConvPlan& plan, SlopeAtZero slope, const Array& upstream,
                         const Array& input, const Array& pos_add, const Array& pos_mul,
                         const OptionalArray& grad_input, const OptionalArray& grad_pos_add,
                         const OptionalArray& grad_pos_mul) {
  run_beside(input, [&](const Context& context) {
    plan.backward({input, pos_add, pos_mul}, upstream, {grad_input, grad_pos_add, grad_pos_mul},
                  context, slope);
  });
}

const Operator kConv([](nb::module_& module) {
  using Both = std::array<std::int64_t, 2>;
  nb::class_<Conv2dOptions>(module, "Conv2dOptions")
      .def(nb::init<Both, std::optional<Both>, Both, std::int64_t>(), nb::kw_only(), "stride"_a,
           "padding"_a.none(), "dilation"_a, "groups"_a);
  nb::class_<Conv2dPlan>(module, "Conv2dPlan")
      .def(nb::init<TensorSpec, TensorSpec, std::optional<TensorSpec>, Conv2dOptions>(), "input"_a,
           "weight"_a, "bias"_a.none(), "options"_a)
      .def_prop_ro("output", &Conv2dPlan::output)
      .def_prop_ro("output_rule", &Conv2dPlan::output_rule)
      .def("forward", conv2d_forward, "input"_a, "weight"_a, "bias"_a.none(), "output"_a)
      .def("backward", conv2d_backward, "upstream"_a, "input"_a, "weight"_a, "bias"_a.none(),
           "grad_input"_a.none(), "grad_weight"_a.none(), "grad_bias"_a.none());

  nb::enum_<SlopeAtZero>(module, "SlopeAtZero")
      .value("zero", SlopeAtZero::zero)
      .value("one", SlopeAtZero::one);
  nb::class_<IntegratedConvPlan>(module, "IntegratedConvPlan")
      .def(nb::init<TensorSpec, TensorSpec, TensorSpec>(), "input"_a, "pos_add"_a, "pos_mul"_a)
      .def_prop_ro("output_rule", &IntegratedConvPlan::output_rule)
      .def("forward", integrated_forward, "input"_a, "pos_add"_a, "pos_mul"_a, "output"_a)
      .def("backward", integrated_backward, "slope"_a, "upstream"_a, "input"_a, "pos_add"_a,
           "pos_mul"_a, "grad_input"_a.none(), "grad_pos_add"_a.none(), "grad_pos_mul"_a.none());
});

}  // namespace
}  // namespace halofuse::python
