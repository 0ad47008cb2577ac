#include "halofuse/filter.h"

#include "array.h"
#include "operators.h"

namespace halofuse::python {
namespace {

void forward(const FilterPlan& plan, const Array& x, const OptionalArray& taps_y,
             const OptionalArray& taps_x, const Array& result) {
  run_beside(x, [&](const Context& context) { plan.run(x, result, context, {taps_y, taps_x}); });
}

void adjoint(const FilterPlan& plan, const Array& upstream, const OptionalArray& taps_y,
             const OptionalArray& taps_x, const Array& grad_x) {
  run_beside(upstream, [&](const Context& context) {
    plan.run_adjoint(upstream, grad_x, context, {taps_y, taps_x});
  });
}

const Operator kFilter([](nb::module_& module) {
  nb::class_<FilterOptions>(module, "FilterOptions")
      .def(nb::init<Padding, bool, bool>(), nb::kw_only(), "padding"_a, "channels_last"_a,
           "from_result"_a);
  nb::class_<Gaussian>(module, "Gaussian")
      .def(nb::init<double, std::optional<std::int64_t>>(), nb::kw_only(), "sigma"_a,
           "window"_a.none());
  nb::class_<FilterPlan>(module, "FilterPlan")
      .def_static("separable_filter", FilterPlan::separable_filter, "x"_a, "taps_y"_a, "taps_x"_a,
                  "options"_a)
      .def_static("gaussian_blur", FilterPlan::gaussian_blur, "x"_a, "along_y"_a, "along_x"_a,
                  "options"_a)
      .def_prop_ro("result", &FilterPlan::result)
      .def_prop_ro("result_rule", &FilterPlan::result_rule)
      .def("forward", forward, "x"_a, "taps_y"_a.none(), "taps_x"_a.none(), "result"_a)
      .def("adjoint", adjoint, "upstream"_a, "taps_y"_a.none(), "taps_x"_a.none(), "grad_x"_a);
});

}  // namespace
}  // namespace halofuse::python
