#include "halofuse/psnr.h"

#include "array.h"
#include "operators.h"

namespace halofuse::python {
namespace {

void forward(const PsnrPlan& plan, const Array& x, const Array& y, const OptionalArray& mask,
             const OptionalArray& data_range, const Array& result, const Array& errors) {
  run_beside(x, [&](const Context& context) {
    plan.run({x, y, mask, data_range}, result, errors, context);
  });
}

void backward(const PsnrPlan& plan, const Array& upstream, const Array& x, const Array& y,
              const OptionalArray& mask, const OptionalArray& data_range, const Array& errors,
              const OptionalArray& grad_x, const OptionalArray& grad_y) {
  run_beside(x, [&](const Context& context) {
    plan.run_backward({x, y, mask, data_range}, errors, upstream, grad_x, grad_y, context);
  });
}

const Operator kPsnr([](nb::module_& module) {
  nb::class_<PsnrOptions>(module, "PsnrOptions")
      .def(nb::init<std::optional<double>, Reduction, bool>(), nb::kw_only(), "data_range"_a.none(),
           "reduction"_a, "channels_last"_a);
  nb::class_<PsnrPlan>(module, "PsnrPlan")
      .def(nb::init<TensorSpec, TensorSpec, PsnrOptions>(), "x"_a, "y"_a, "options"_a)
      .def_prop_ro("result", &PsnrPlan::result)
      .def_prop_ro("result_rule", &PsnrPlan::result_rule)
      .def_prop_ro("ratios_rule", &PsnrPlan::ratios_rule)
      .def("forward", forward, "x"_a, "y"_a, "mask"_a.none(), "data_range"_a.none(), "result"_a,
           "errors"_a)
      .def("backward", backward, "upstream"_a, "x"_a, "y"_a, "mask"_a.none(), "data_range"_a.none(),
           "errors"_a, "grad_x"_a.none(), "grad_y"_a.none());
});

}  // namespace
}  // namespace halofuse::python
