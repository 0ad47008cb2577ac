// The enumerations and small values that the operators share.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <sstream>

#include "array.h"
#include "halofuse/halofuse.h"
#include "operators.h"

namespace halofuse::python {
namespace {

void bind_enumerations(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::float32)
      .value("float16", DType::float16)
      .value("bfloat16", DType::bfloat16)
      .value("float64", DType::float64)
      .value("uint8", DType::uint8)
      .value("uint16", DType::uint16)
      .value("bool", DType::boolean)
      .value("int16", DType::int16)
      .value("int32", DType::int32);
  nb::enum_<Device>(module, "Device")
      .value("cpu", Device::cpu)
      .value("cuda", Device::cuda)
      .value("hip", Device::hip)
      .value("metal", Device::metal);
  nb::enum_<InstructionSet>(module, "InstructionSet")
      .value("baseline", InstructionSet::baseline)
      .value("avx2", InstructionSet::avx2)
      .value("avx512", InstructionSet::avx512);
}

void bind_shapes(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorSpec")
      .def(nb::init<DType, Dims>(), "dtype"_a, "shape"_a)
      .def_ro("dtype", &TensorSpec::dtype)
      .def_ro("shape", &TensorSpec::shape);
  nb::class_<InputView, TensorSpec>(module, "Layout", "A spec, with strides in elements.")
      .def(
          "__init__",
          [](InputView* view, DType dtype, const Dims& shape, const std::optional<Dims>& strides) {
            new (view)
                InputView(nullptr, dtype, shape, strides.value_or(contiguous_strides(shape)));
          },
          "dtype"_a, "shape"_a, "strides"_a = nb::none());
  nb::class_<SizeRule>(module, "SizeRule")
      .def_prop_ro("axis",
                   [](const SizeRule& rule) {
                     return rule.axis == SizeRule::kNoAxis ? std::nullopt
                                                           : std::optional(rule.axis);
                   })
      .def_ro("offset", &SizeRule::offset)
      .def_ro("divisor", &SizeRule::divisor);
  nb::class_<PixelUnits>(module, "PixelUnits")
      .def_ro("data_range", &PixelUnits::data_range)
      .def_ro("x_maximum", &PixelUnits::x_maximum)
      .def_ro("y_maximum", &PixelUnits::y_maximum)
      .def_ro("arithmetic", &PixelUnits::arithmetic);
  module.def("pixel_units", pixel_units, "x"_a, "y"_a, "data_range"_a = nb::none());
  nb::class_<Levels>(module, "Levels")
      .def(nb::init<double, double, double, double>(), "least"_a, "most"_a, "sum"_a, "count"_a);
  module.def(
      "check_units",
      [](std::string_view op, DType x, DType y, std::optional<double> data_range,
         const std::optional<Levels>& of_x, const std::optional<Levels>& of_y) {
        check_units(op, x, y, data_range, of_x.value_or(Levels{}), of_y.value_or(Levels{}));
      },
      "op"_a, "x"_a, "y"_a, "data_range"_a.none(), "of_x"_a = nb::none(), "of_y"_a = nb::none());
  module.def("check_default_eps", check_default_eps, "op"_a, "x"_a, "y"_a, "of_x"_a, "of_y"_a);
}

std::string text_of(const Explanation& explanation) {
  if (explanation.choices.empty()) return "no kernel of halofuse ran";
  std::ostringstream out;
  out << explanation;
  std::string text = out.str();
  text.pop_back();  // `print` ends the last line itself.
  return text;
}

void bind_explanation(nb::module_& module) {
  nb::class_<KernelChoice>(module, "KernelChoice")
      .def(nb::init<std::string, bool, std::string>(), "kernel"_a, "ran"_a, "detail"_a)
      .def_ro("kernel", &KernelChoice::kernel)
      .def_ro("ran", &KernelChoice::ran)
      .def_ro("detail", &KernelChoice::detail, "Where it ran, or why it stood aside.")
      .def_ro("configuration", &KernelChoice::configuration, "What a GPU kernel was compiled for.");
  nb::class_<Explanation>(module, "Explanation", "What `halofuse.explain` found. Print it.")
      .def(nb::init<>())
      .def_ro("choices", &Explanation::choices, nb::rv_policy::copy)
      .def("ran", &Explanation::ran, "kernel"_a)
      .def("__repr__", text_of);
}

}  // namespace

void bind_types(nb::module_& module) {
  bind_enumerations(module);
  bind_shapes(module);
  bind_explanation(module);
}

}  // namespace halofuse::python
