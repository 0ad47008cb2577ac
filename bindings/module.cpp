// halofuse._core; its types are in _core.pyi.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <exception>

#include "arguments.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"
#include "operators.h"

namespace halofuse::python {
namespace {

// nanobind already turns ValueError and BackendError into ValueError and RuntimeError.
void translate_type_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  }
}

void bind_module(nb::module_& module) {
  // Cached plans are still alive when the interpreter exits.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_type_error);
  module.attr("version") = version();
  module.attr("max_rank") = Dims::kMaxRank;
  module.attr("metal_group_size") = MetalLaunch::kGroupSize;
  module.def("metal_source", metal_source);
  module.def("instruction_sets", [] {
    nb::list names;
    for (const InstructionSet set : instruction_sets()) names.append(name_of(set));
    return names;
  });
  module.def("cuda_status", [] {
    const CudaStatus status = cuda_status();
    return nb::make_tuple(status.built, status.architectures, status.obstacle);
  });
  for (const Operator::Bind bind : Operator::all()) bind(module);
}

}  // namespace
}  // namespace halofuse::python

NB_MODULE(_core, module) { halofuse::python::bind_module(module); }  // NOLINT: nanobind's own code
