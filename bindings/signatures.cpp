// The one binding of every declared operator.
#include "signatures.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>

#include "array.h"
#include "halofuse/rescale.h"
#include "operators.h"

namespace halofuse::python {
namespace {

Value value_of(Kind kind, nb::handle value) {
  if (value.is_none()) return {};
  switch (kind) {
    case Kind::flag: return nb::cast<bool>(value);
    case Kind::integer: return nb::cast<std::int64_t>(value);
    case Kind::number: return nb::cast<double>(value);
    case Kind::integers: return nb::cast<std::vector<std::int64_t>>(value);
    case Kind::numbers: return nb::cast<std::vector<double>>(value);
  }
  return {};
}

Prepared prepare(const Signature& signature, Inputs tensors,
                 const nb::typed<nb::sequence, nb::object>& options, Device device, bool thorough) {
  Request request(signature);
  request.tensors = std::move(tensors);
  for (std::size_t at = 0; at < request.options.size(); ++at) {
    request.options[at] = value_of(signature.options[at].kind, options[at]);
  }
  request.device = device;
  request.thorough = thorough;
  return request.prepare();
}

void run(const Prepared& prepared, const nb::args& arrays) {
  const std::size_t count = arrays.size() - std::min(arrays.size(), prepared.outputs.size());
  const auto first = nb::cast<Array>(arrays[0]);
  Inputs inputs(std::max(count, prepared.inputs));
  Outputs outputs(arrays.size() - count);
  inputs.at(0) = first;
  for (std::size_t at = 1; at < arrays.size(); ++at) {
    if (arrays[at].is_none()) continue;
    const auto array = nb::cast<Array>(arrays[at]);
    if (at < count) inputs[at] = array;
    if (at >= count) outputs[at - count] = array;
  }
  run_beside(first, [&](const Context& context) { prepared.run(inputs, outputs, context); });
}

void rescale_gradients(const Prepared& prepared, const Array& upstream, const nb::args& gradients) {
  const ShapeRule& result = prepared.outputs.front().value().rule;  // NOLINT(*-optional-access)
  for (const nb::handle object : gradients) {
    if (object.is_none()) continue;
    const auto gradient = nb::cast<Array>(object);
    run_beside(upstream, [&](const Context& context) {
      rescale(gradient, as_factors(upstream, result, gradient.shape.rank()),
              1 / prepared.early_scale, context);
    });
  }
}

void bind_parameters(nb::module_& module) {
  nb::enum_<Role>(module, "Role")
      .value("image", Role::image)
      .value("per_pixel", Role::per_pixel)
      .value("per_image", Role::per_image)
      .value("other", Role::other);
  nb::enum_<Kind>(module, "Kind")
      .value("flag", Kind::flag)
      .value("integer", Kind::integer)
      .value("number", Kind::number)
      .value("integers", Kind::integers)
      .value("numbers", Kind::numbers);
  nb::class_<TensorParameter>(module, "TensorParameter")
      .def_ro("name", &TensorParameter::name)
      .def_ro("position", &TensorParameter::position)
      .def_ro("role", &TensorParameter::role)
      .def_ro("optional", &TensorParameter::optional)
      .def_ro("has_gradient", &TensorParameter::has_gradient);
  nb::class_<OptionParameter>(module, "OptionParameter")
      .def_ro("name", &OptionParameter::name)
      .def_ro("position", &OptionParameter::position)
      .def_ro("kind", &OptionParameter::kind)
      .def_ro("optional", &OptionParameter::optional)
      .def_ro("fallback", &OptionParameter::fallback)
      .def_ro("choices", &OptionParameter::choices);
}

// halofuse/signature.h describes all of these.
const Operator kSignatures([](nb::module_& module) {
  bind_parameters(module);
  nb::class_<Output, TensorSpec>(module, "Output")
      .def_ro("strides", &Output::strides)
      .def_ro("order", &Output::order)
      .def_ro("rule", &Output::rule, nb::rv_policy::copy)
      .def_ro("like", &Output::like)
      .def_ro("summed_into", &Output::summed_into);
  nb::class_<Prepared>(module, "Prepared")
      .def_ro("outputs", &Prepared::outputs, nb::rv_policy::copy)
      .def_ro("early_scale", &Prepared::early_scale)
      .def("run", run, nb::sig("def run(self, *arrays: object) -> None"),
           "On the inputs, of which absent last ones may be left out, and then the outputs.")
      .def("rescale", rescale_gradients,
           nb::sig("def rescale(self, upstream: object, /, *gradients: object) -> None"),
           "The backward pass, in place, of gradients that were written at `early_scale`.");
  nb::class_<Signature>(module, "Signature")
      .def_ro("name", &Signature::name)
      .def_ro("tensors", &Signature::tensors)
      .def_ro("options", &Signature::options)
      .def_ro("outputs", &Signature::outputs)
      .def_ro("kept", &Signature::kept)
      .def_ro("backward", &Signature::backward)
      .def_ro("with_gradients", &Signature::with_gradients)
      .def("prepare", prepare, "tensors"_a, "options"_a, "device"_a = Device::cpu,
           "thorough"_a = false);
  module.def("signatures", signatures, nb::rv_policy::reference);
  module.def("forget_plans", forget_plans);
});

}  // namespace
}  // namespace halofuse::python
