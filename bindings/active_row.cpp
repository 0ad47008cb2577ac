#include "halofuse/active_row.h"

#include "array.h"
#include "operators.h"

namespace halofuse::python {
namespace {

void list_rows(const Array& active, const Array& table) {
  run_beside(active, [&](const Context& context) { list_active_rows(active, table, context); });
}

void run(const ActiveRowPlan& plan, std::int64_t count, const Array& grad_y, const Array& active,
         const OptionalArray& table, const OptionalArray& x, const OptionalArray& weight,
         const OptionalArray& grad_x, const OptionalArray& grad_weight,
         const OptionalArray& grad_bias) {
  ActiveRowInputs inputs = {grad_y, active, x, weight};
  if (table) inputs.rows = {*table, count};
  run_beside(grad_y, [&](const Context& context) {
    plan.run(inputs, {grad_x, grad_weight, grad_bias}, context);
  });
}

void gather(const ActiveRowPlan& plan, const Array& table, std::int64_t count, const Array& grad_y,
            const Array& packed_grad_y, const OptionalArray& weight,
            const OptionalArray& packed_weight, const OptionalArray& bias_sums) {
  run_beside(table, [&](const Context& context) {
    plan.gather({table, count}, grad_y, packed_grad_y, weight, packed_weight, bias_sums, context);
  });
}

void scatter(const ActiveRowPlan& plan, const Array& table, std::int64_t count,
             const OptionalArray& packed_grad_weight, const OptionalArray& grad_weight,
             const OptionalArray& bias_sums, const OptionalArray& grad_bias) {
  run_beside(table, [&](const Context& context) {
    plan.scatter({table, count}, packed_grad_weight, grad_weight, bias_sums, grad_bias, context);
  });
}

void adamw(const Array& parameter, const Array& exp_avg, const Array& exp_avg_sq,
           const Array& gradient, const Array& row_steps, const OptionalArray& active,
           const OptionalArray& lr_tensor, double lr, double beta1, double beta2, double eps,
           double weight_decay) {
  run_beside(parameter, [&](const Context& context) {
    active_row_adamw({parameter, exp_avg, exp_avg_sq, gradient, row_steps, active, lr_tensor},
                     {lr, beta1, beta2, eps, weight_decay}, context);
  });
}

const Operator kActiveRow([](nb::module_& module) {
  module.def("active_row_table", active_row_table, "active"_a);
  module.def("list_active_rows", list_rows, "active"_a, "table"_a);
  module.def("active_row_adamw", adamw, "parameter"_a, "exp_avg"_a, "exp_avg_sq"_a, "gradient"_a,
             "row_steps"_a, "active"_a.none(), "lr_tensor"_a.none(), "lr"_a, "beta1"_a, "beta2"_a,
             "eps"_a, "weight_decay"_a);
  nb::class_<ActiveRowPacking>(module, "ActiveRowPacking")
      .def_ro("grad_y", &ActiveRowPacking::grad_y)
      .def_ro("weight", &ActiveRowPacking::weight)
      .def_ro("bias_sums", &ActiveRowPacking::bias_sums);
  nb::class_<ActiveRowPlan>(module, "ActiveRowPlan")
      .def_static("linear", ActiveRowPlan::linear, "x"_a, "weight"_a, "bias"_a.none(), "active"_a)
      .def_static("grad_weight", ActiveRowPlan::grad_weight, "x"_a, "grad_y"_a, "active"_a)
      .def_static("grad_input", ActiveRowPlan::grad_input, "grad_y"_a, "weight"_a, "active"_a)
      .def("packing", &ActiveRowPlan::packing, "count"_a, "device"_a)
      .def("run", run, "count"_a, "grad_y"_a, "active"_a, "table"_a.none(), "x"_a.none(),
           "weight"_a.none(), "grad_x"_a.none(), "grad_weight"_a.none(), "grad_bias"_a.none())
      .def("gather", gather, "table"_a, "count"_a, "grad_y"_a, "packed_grad_y"_a, "weight"_a.none(),
           "packed_weight"_a.none(), "bias_sums"_a.none())
      .def("scatter", scatter, "table"_a, "count"_a, "packed_grad_weight"_a.none(),
           "grad_weight"_a.none(), "bias_sums"_a.none(), "grad_bias"_a.none());
});

}  // namespace
}  // namespace halofuse::python
