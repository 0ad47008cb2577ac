// halofuse._core. The build writes its types to _core.pyi.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <exception>

#include "array.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"
#include "host.h"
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

void bind_host(nb::module_& module) {
  const auto or_none = nb::for_setter(nb::arg().none());
  nb::class_<CuPy>(module, "CuPy")
      .def_rw("type", &CuPy::type, "Its class of arrays.")
      .def_rw("current_stream", &CuPy::current_stream, "As the host's for torch.")
      .def_rw("allocate", &CuPy::allocate, "As the host's for torch.");
  nb::class_<Host>(module, "Host")
      .def_rw("numpy_type", &Host::numpy_type, "Its class of arrays.")
      .def_ro("cupy", &Host::cupy)
      .def_rw("threads", &Host::threads, "() -> the most CPU threads to use, or 0 for all.")
      .def_rw("instruction_set", &Host::instruction_set, or_none, "Overrides the widest.")
      .def_rw("general_kernels", &Host::general_kernels, "Passes over the tuned CUDA kernels.")
      .def_rw("is_forked", &Host::is_forked,
              "A forked child has OpenMP's record of torch's thread pool, but not its threads.")
      .def_rw("cpu_tensors_on", &Host::cpu_tensors_on,
              "The back end for CPU tensors. Tests that emulate a GPU change it.")
      .def_rw("cuda_tensors_on", &Host::cuda_tensors_on,
              "PyTorch for ROCm calls HIP's device cuda.")
      .def_rw("explanation", &Host::explanation, or_none, "Receives each choice of a kernel.")
      .def_rw("plain_types", &Host::plain_types, "The classes of tensors that add no behaviour.")
      .def_rw("dtypes", &Host::dtypes, "From torch's dtypes to `DType`.")
      .def_rw("observers", &Host::observers,
              "Functions, each with the very object that it returns unless something in torch "
              "expects to see every operator that runs.")
      .def_rw("is_grad_enabled", &Host::is_grad_enabled, "torch's function of that name.")
      .def_rw("device_of", &Host::device_of, "(torch.device) -> its `Device`, or None.")
      .def_rw("address_of", &Host::address_of, "(tensor) -> the address of its first element.")
      .def_prop_rw(
          "exchange_api", [](const Host& lent) { return lent.exchange_capsule; },
          [](Host& lent, nb::handle capsule) {
            lent.exchange_capsule = nb::borrow(capsule);
            lent.exchange_api = ExchangeApi::in(capsule);
          },
          or_none, "DLPack's capsule, if torch has one.")
      .def_rw("parallel_for", &Host::parallel_for, "The address of `torch_parallel_for`, or 0.")
      .def_rw("current_stream", &Host::current_stream, "(ordinal) -> a CUDA stream's address.")
      .def_rw("allocate", &Host::allocate, "(tensor, bytes) -> workspace on the tensor's device.")
      .def_rw("launch_on_metal", &Host::launch_on_metal,
              "(tensor, source, kernel, groups, parameters, buffers) runs a launch beside it.")
      .def_rw("read_back", &Host::read_back, "(workspace) -> its bytes, as a NumPy array.");
  module.attr("host") = nb::cast(&host(), nb::rv_policy::reference);
  module.def("note", note, "choice"_a);
}

void bind_module(nb::module_& module) {
  // Cached plans are still alive when the interpreter exits.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_type_error);
  module.attr("version") = version();
  module.attr("max_rank") = Dims::kMaxRank;
  module.attr("metal_group_size") = MetalLaunch::kGroupSize;
  module.def("instruction_sets", instruction_sets);
  module.def("name_of", nb::overload_cast<InstructionSet>(name_of));
  bind_types(module);
  for (const Operator::Bind bind : Operator::all()) bind(module);
  bind_host(module);
}

}  // namespace
}  // namespace halofuse::python

NB_MODULE(_core, module) { halofuse::python::bind_module(module); }  // NOLINT: nanobind's own code
