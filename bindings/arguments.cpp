#include "arguments.h"

#include <nanobind/stl/string_view.h>

#include <vector>

namespace halofuse::python {
namespace {

template <class Pointer>
Pointer pointer_of(nb::handle address) {
  return reinterpret_cast<Pointer>(nb::cast<std::uintptr_t>(address));  // NOLINT(*-int-to-ptr)
}

template <class Enum>
Enum enum_of(nb::handle value) {
  return static_cast<Enum>(nb::cast<std::int32_t>(value));
}

Dims dims_of(nb::handle values) {
  Dims dims;
  for (const nb::handle value : nb::cast<nb::tuple>(values)) {
    dims.push_back(nb::cast<std::int64_t>(value));
  }
  return dims;
}

Context context_of(const nb::tuple& fields) {
  Context context;
  context.device = enum_of<Device>(fields[0]);
  if (const nb::handle allocate = fields[1]; !allocate.is_none()) {
    context.allocate = [allocate](std::size_t bytes) {
      const nb::gil_scoped_acquire gil;
      return pointer_of<void*>(allocate(bytes));
    };
  }
  if (context.device == Device::cpu) {
    context.threads = nb::cast<int>(fields[2]);
    context.parallel_for = pointer_of<ParallelFor>(fields[3]);
    if (!fields[4].is_none()) context.instruction_set = enum_of<InstructionSet>(fields[4]);
  } else if (context.device == Device::cuda) {
    context.device_index = nb::cast<int>(fields[2]);
    context.stream = pointer_of<void*>(fields[3]);
    context.general_kernels = nb::cast<bool>(fields[4]);
  }
  return context;
}

}  // namespace

TensorSpec spec_of(nb::handle spec) {
  const auto fields = nb::cast<nb::tuple>(spec);
  return {enum_of<DType>(fields[0]), dims_of(fields[1])};
}

nb::tuple to_python(const TensorSpec& spec) {
  nb::list shape;
  for (const std::int64_t size : spec.shape) shape.append(size);
  return nb::make_tuple(static_cast<std::int32_t>(spec.dtype), nb::tuple(shape));
}

OutputView view_of(nb::handle view) {
  const auto fields = nb::cast<nb::tuple>(view);
  return {pointer_of<void*>(fields[0]), enum_of<DType>(fields[1]), dims_of(fields[2]),
          dims_of(fields[3])};
}

std::optional<OutputView> optional_view_of(nb::handle view) {
  return view.is_none() ? std::nullopt : std::optional(view_of(view));
}

nb::list run_in(nb::handle context, const std::function<void(const Context&)>& op) {
  std::vector<MetalLaunch> launches;
  Context native = context_of(nb::cast<nb::tuple>(context));
  native.launches = &launches;
  {
    const nb::gil_scoped_release no_gil;
    op(native);
  }
  nb::list planned;
  for (const MetalLaunch& launch : launches) {
    nb::list handles;
    for (const void* buffer : launch.buffers)
      handles.append(reinterpret_cast<std::uintptr_t>(buffer));
    planned.append(nb::make_tuple(launch.kernel, launch.groups, launch.parameters, handles));
  }
  return planned;
}

}  // namespace halofuse::python
