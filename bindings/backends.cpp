// The state of the GPUs, their compilers and the cache.
#include "halofuse/backends.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "array.h"
#include "operators.h"

namespace halofuse::python {
namespace {

const Operator kBackends([](nb::module_& module) {
  nb::class_<GpuStatus::Gpu>(module, "Gpu")
      .def_ro("architecture", &GpuStatus::Gpu::architecture)
      .def_ro("compiler", &GpuStatus::Gpu::compiler)
      .def_ro("obstacle", &GpuStatus::Gpu::obstacle);
  nb::class_<GpuStatus>(module, "GpuStatus")
      .def_ro("obstacle", &GpuStatus::obstacle)
      .def_ro("gpus", &GpuStatus::gpus);
  nb::class_<CacheStatus>(module, "CacheStatus")
      .def_ro("folder", &CacheStatus::folder)
      .def_ro("kernels", &CacheStatus::kernels)
      .def_ro("bytes", &CacheStatus::bytes)
      .def_ro("most_bytes", &CacheStatus::most_bytes)
      .def_ro("obstacle", &CacheStatus::obstacle);
  module.def("cuda_status", cuda_status);
  module.def("hip_status", hip_status);
  module.def("cache_status", cache_status);
  module.def("search_for_compilers_in", search_for_compilers_in,
             nb::sig("def search_for_compilers_in(folders: Sequence[str], /) -> None"));
});

}  // namespace
}  // namespace halofuse::python
