#include "halofuse/active_row.h"

#include "arguments.h"
#include "operators.h"

namespace halofuse::python {
namespace {

nb::list list_rows(nb::handle context, nb::handle active, nb::handle table) {
  return run_in(context, [active = view_of(active), table = view_of(table)](const Context& native) {
    list_active_rows(active, table, native);
  });
}

// The views are grad_y, active, x and weight, then the gradients of x, weight and bias.
nb::list run(const ActiveRowPlan& plan, nb::handle context, const nb::list& views) {
  const auto optional = [&](int index) { return optional_view_of(views[index]); };
  const ActiveRowInputs inputs = {view_of(views[0]), view_of(views[1]), optional(2), optional(3)};
  const ActiveRowGradients gradients = {optional(4), optional(5), optional(6)};
  return run_in(context, [&](const Context& native) { plan.run(inputs, gradients, native); });
}

// For these two, the views are the table and then the method's own arguments.
nb::list gather(const ActiveRowPlan& plan, nb::handle context, std::int64_t count,
                const nb::list& views) {
  return run_in(
      context, [&plan, rows = ActiveRowList{view_of(views[0]), count}, grad_y = view_of(views[1]),
                packed_grad_y = view_of(views[2]), weight = optional_view_of(views[3]),
                packed_weight = optional_view_of(views[4]),
                bias_sums = optional_view_of(views[5])](const Context& native) {
        plan.gather(rows, grad_y, packed_grad_y, weight, packed_weight, bias_sums, native);
      });
}

nb::list scatter(const ActiveRowPlan& plan, nb::handle context, std::int64_t count,
                 const nb::list& views) {
  return run_in(
      context,
      [&plan, rows = ActiveRowList{view_of(views[0]), count}, packed = optional_view_of(views[1]),
       grad_weight = optional_view_of(views[2]), bias_sums = optional_view_of(views[3]),
       grad_bias = optional_view_of(views[4])](const Context& native) {
        plan.scatter(rows, packed, grad_weight, bias_sums, grad_bias, native);
      });
}

nb::tuple packing(const ActiveRowPlan& plan, std::int64_t count, int device) {
  const ActiveRowPacking specs = plan.packing(count, static_cast<Device>(device));
  return nb::make_tuple(to_python(specs.grad_y), to_python(specs.weight),
                        to_python(specs.bias_sums));
}

ActiveRowPlan linear(nb::handle x, nb::handle weight, nb::handle active,
                     const nb::args& bias_if_any) {
  const auto bias = bias_if_any.empty() ? std::nullopt : std::optional(spec_of(bias_if_any[0]));
  return ActiveRowPlan::linear(spec_of(x), spec_of(weight), bias, spec_of(active));
}

const Operator kActiveRow([](nb::module_& module) {
  module.def("active_row_table",
             [](nb::handle active) { return to_python(active_row_table(spec_of(active))); });
  module.def("list_active_rows", list_rows);
  nb::class_<ActiveRowPlan>(module, "ActiveRowPlan")
      .def_static("linear", linear)
      .def_static("grad_weight",
                  [](nb::handle x, nb::handle grad_y, nb::handle active) {
                    return ActiveRowPlan::grad_weight(spec_of(x), spec_of(grad_y), spec_of(active));
                  })
      .def_static("grad_input",
                  [](nb::handle grad_y, nb::handle weight, nb::handle active) {
                    return ActiveRowPlan::grad_input(spec_of(grad_y), spec_of(weight),
                                                     spec_of(active));
                  })
      .def("run", run)
      .def("packing", packing)
      .def("gather", gather)
      .def("scatter", scatter);
});

}  // namespace
}  // namespace halofuse::python
