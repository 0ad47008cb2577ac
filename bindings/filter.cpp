#include "halofuse/filter.h"

#include <nanobind/stl/pair.h>

#include "arguments.h"
#include "operators.h"

namespace halofuse::python {
namespace {

using SigmaAndWindow = std::pair<double, std::optional<std::int64_t>>;

FilterPlan separable_filter(nb::handle x, std::vector<double> taps_y, std::vector<double> taps_x,
                            int padding, bool channels_last) {
  return FilterPlan::separable_filter(spec_of(x), std::move(taps_y), std::move(taps_x),
                                      {static_cast<Padding>(padding), channels_last});
}

FilterPlan gaussian_blur(nb::handle x, const SigmaAndWindow& along_y, const SigmaAndWindow& along_x,
                         int padding, bool channels_last) {
  return FilterPlan::gaussian_blur(spec_of(x), {along_y.first, along_y.second},
                                   {along_x.first, along_x.second},
                                   {static_cast<Padding>(padding), channels_last});
}

nb::list run(const FilterPlan& plan, nb::handle context, const nb::list& views, bool adjoint) {
  const InputView in = view_of(views[0]);
  const OutputView out = view_of(views[1]);
  const DeviceTaps taps = {optional_view_of(views[2]), optional_view_of(views[3])};
  return run_in(context, [&](const Context& native) {
    adjoint ? plan.run_adjoint(in, out, native, taps) : plan.run(in, out, native, taps);
  });
}

const Operator kFilter([](nb::module_& module) {
  nb::class_<FilterPlan>(module, "FilterPlan")
      .def_static("separable_filter", separable_filter)
      .def_static("gaussian_blur", gaussian_blur)
      .def("result", [](const FilterPlan& plan) { return to_python(plan.result()); })
      .def("run", run);
});

}  // namespace
}  // namespace halofuse::python
