#include "halofuse/psnr.h"

#include "arguments.h"
#include "operators.h"

namespace halofuse::python {
namespace {

PsnrPlan plan_of(nb::handle x, nb::handle y, nb::handle options) {
  const auto [data_range, reduction, channels_last] =
      nb::cast<std::tuple<std::optional<double>, int, bool>>(options);
  return {spec_of(x), spec_of(y), {data_range, static_cast<Reduction>(reduction), channels_last}};
}

PsnrInputs inputs_of(const nb::list& views) {
  return {view_of(views[0]), view_of(views[1]), optional_view_of(views[2]),
          optional_view_of(views[3])};
}

nb::list run(const PsnrPlan& plan, nb::handle context, const nb::list& views) {
  const PsnrInputs inputs = inputs_of(views);
  const OutputView result = view_of(views[4]);
  const OutputView errors = view_of(views[5]);
  return run_in(context, [&](const Context& native) { plan.run(inputs, result, errors, native); });
}

nb::list run_backward(const PsnrPlan& plan, nb::handle context, const nb::list& views) {
  const PsnrInputs inputs = inputs_of(views);
  const InputView errors = view_of(views[4]);
  const InputView upstream = view_of(views[5]);
  const std::optional<OutputView> grad_x = optional_view_of(views[6]);
  const std::optional<OutputView> grad_y = optional_view_of(views[7]);
  return run_in(context, [&](const Context& native) {
    plan.run_backward(inputs, errors, upstream, grad_x, grad_y, native);
  });
}

const Operator kPsnr([](nb::module_& module) {
  nb::class_<PsnrPlan>(module, "PsnrPlan")
      .def_static("psnr", plan_of)
      .def("result", [](const PsnrPlan& plan) { return to_python(plan.result()); })
      .def("errors", [](const PsnrPlan& plan) { return to_python(plan.errors()); })
      .def("run", run)
      .def("run_backward", run_backward);
});

}  // namespace
}  // namespace halofuse::python
