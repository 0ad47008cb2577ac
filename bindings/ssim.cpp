#include "halofuse/ssim.h"

#include "arguments.h"
#include "operators.h"

namespace halofuse::python {
namespace {

// From the tuple that _core.pyi calls _SsimOptions.
SsimOptions options_of(nb::handle options) {
  const auto fields = nb::cast<nb::tuple>(options);
  SsimOptions native;
  native.data_range = nb::cast<std::optional<double>>(fields[0]);
  native.padding = static_cast<Padding>(nb::cast<int>(fields[1]));
  if (nb::isinstance<nb::int_>(fields[2])) {
    native.window.size = nb::cast<std::int64_t>(fields[2]);
  } else {
    native.window.taps = nb::cast<std::vector<double>>(fields[2]);
  }
  native.window.sigma = nb::cast<std::optional<double>>(fields[3]);
  native.k1 = nb::cast<double>(fields[4]);
  native.k2 = nb::cast<double>(fields[5]);
  native.reduction = static_cast<Reduction>(nb::cast<int>(fields[6]));
  native.channels_last = nb::cast<bool>(fields[7]);
  native.volumes = nb::cast<bool>(fields[8]);
  return native;
}

nb::list run(const SsimPlan& plan, nb::handle context, const nb::list& views, double gain) {
  const auto optional = [&](int index) { return optional_view_of(views[index]); };
  const SsimInputs inputs = {view_of(views[0]), view_of(views[1]), optional(2),
                             optional(3),       optional(4),       gain};
  const SsimOutputs outputs = {optional(5), optional(6), optional(7), optional(8), optional(9)};
  return run_in(context, [&](const Context& native) { plan.run(inputs, outputs, native); });
}

const Operator kSsim([](nb::module_& module) {
  nb::class_<SsimPlan>(module, "SsimPlan")
      .def_static("ssim",
                  [](nb::handle x, nb::handle y, nb::handle options) {
                    return SsimPlan::ssim(spec_of(x), spec_of(y), options_of(options));
                  })
      .def_static("l1_ssim_loss",
                  [](nb::handle x, nb::handle y, double ssim_weight, nb::handle options) {
                    return SsimPlan::l1_ssim_loss(spec_of(x), spec_of(y), ssim_weight,
                                                  options_of(options));
                  })
      .def_static("ms_ssim",
                  [](nb::handle x, nb::handle y, const std::optional<std::vector<double>>& weights,
                     bool pads_odd_sides, nb::handle options) {
                    const Scales scales = {weights.value_or(Scales{}.weights), pads_odd_sides};
                    return SsimPlan::ms_ssim(spec_of(x), spec_of(y), scales, options_of(options));
                  })
      .def("result", [](const SsimPlan& plan) { return to_python(plan.result()); })
      .def("float16_gain", &SsimPlan::float16_gain)
      .def("run", run);
});

}  // namespace
}  // namespace halofuse::python
