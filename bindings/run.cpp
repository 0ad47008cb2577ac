// The context of one call, made from its first tensor.
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <vector>

#include "array.h"
#include "host.h"

namespace halofuse::python {
namespace {

template <class Pointer>
Pointer pointer_at(std::uintptr_t address) {
  return reinterpret_cast<Pointer>(address);  // NOLINT(*-int-to-ptr)
}

void launch_on_metal(const Array& first, const std::vector<MetalLaunch>& launches) {
  for (const MetalLaunch& launch : launches) {
    nb::list buffers;
    for (const void* handle : launch.buffers) {
      buffers.append(handle == nullptr ? nb::none()
                                       : nb::handle(static_cast<const PyObject*>(handle)));
    }
    host().launch_on_metal(first.object, launch.kernel, launch.groups, launch.parameters, buffers);
  }
}

}  // namespace

void run_beside(const Array& first, const std::function<void(const Context&)>& op) {
  const Host& lent = host();
  Context context;
  context.device = first.device;

  // torch's allocator is ordered by stream, so workspace may go back to it once launched.
  std::vector<nb::object> workspace;
  std::vector<MetalLaunch> launches;
  if (first.device == Device::cpu) {
    context.threads = nb::cast<int>(lent.threads());
    context.instruction_set = lent.instruction_set;
    if (first.is_tensor && !lent.is_forked) {
      context.parallel_for = pointer_at<ParallelFor>(lent.parallel_for);
    }
  } else {
    context.launches = &launches;
    context.allocate = [&first, &workspace](std::size_t bytes) {
      const nb::gil_scoped_acquire gil;
      return nb::cast<Array>(workspace.emplace_back(host().allocate(first.object, bytes))).data;
    };
  }
  if (first.device == Device::cuda) {
    context.device_index = first.ordinal;
    context.stream =
        pointer_at<void*>(nb::cast<std::uintptr_t>(lent.current_stream(first.ordinal)));
    context.general_kernels = lent.general_kernels;
  }

  // Calls on other threads may be adding to the host's explanation, which only the GIL guards.
  Explanation explanation;
  if (!lent.explanation.is_none()) context.explanation = &explanation;
  {
    const nb::gil_scoped_release no_gil;
    op(context);
  }
  for (const KernelChoice& choice : explanation.choices) note(choice);
  launch_on_metal(first, launches);
}

}  // namespace halofuse::python
