// The context of one call, made from its first tensor.
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "array.h"
#include "gil.h"
#include "host.h"

namespace halofuse::python {
namespace {

// Memory from the framework's allocator. That is ordered by stream, so it may go back once
// launched.
class Workspace {
 public:
  explicit Workspace(const Array& first) : first_(first) {}

  // Called without the GIL.
  void* take(std::size_t bytes) {
    if (void* memory = take_by_exchange(bytes)) return memory;
    const nb::gil_scoped_acquire gil;
    const nb::handle allocate = first_.is_tensor ? host().allocate : host().cupy.allocate;
    return nb::cast<Array>(tensors_.emplace_back(allocate(first_.object, bytes))).data;
  }

 private:
  // If this runs out of memory, Python tries again, and raises the error that callers know.
  void* take_by_exchange(std::size_t bytes) {
    if (api_ == nullptr || !first_.exchanged_on || first_.device == Device::metal) return nullptr;
    auto size = static_cast<std::int64_t>(bytes);
    dlpack::dltensor like = {nullptr, *first_.exchanged_on, 1, nb::dtype<std::uint8_t>(), &size};
    ManagedTensor* made = nullptr;
    if (api_->allocate(&like, &made, nullptr, [](void*, const char*, const char*) {}) != 0) {
      return nullptr;
    }
    blocks_.emplace_back(made, made->release);
    return static_cast<char*>(made->tensor.data) + made->tensor.byte_offset;
  }

  const Array& first_;
  const ExchangeApi* api_ = host().exchange_api;
  std::vector<std::unique_ptr<ManagedTensor, void (*)(ManagedTensor*)>> blocks_;
  std::vector<nb::object> tensors_;
};

nb::handle object_at(const void* handle) {
  return handle == nullptr ? Py_None : static_cast<const PyObject*>(handle);
}

// A shader is long and never moves, so it becomes a Python string once.
nb::object string_of(std::string_view shader) {
  static const nb::handle kStrings = nb::dict().release();
  const nb::int_ address(reinterpret_cast<std::uintptr_t>(shader.data()));
  if (!nb::borrow<nb::dict>(kStrings).contains(address)) kStrings[address] = nb::cast(shader);
  return kStrings[address];
}

void launch_on_metal(const Array& first, const std::vector<MetalLaunch>& launches) {
  for (const MetalLaunch& launch : launches) {
    nb::list buffers;
    for (const void* handle : launch.buffers) {
      buffers.append(object_at(handle));
    }
    host().launch_on_metal(first.object, string_of(launch.source), launch.kernel, launch.groups,
                           launch.parameters, buffers);
  }
}

}  // namespace

void run_beside(const Array& first, const std::function<void(const Context&)>& op) {
  const Host& lent = host();
  Context context;
  context.device = first.device;

  Workspace workspace(first);
  std::vector<MetalLaunch> launches;
  if (first.device == Device::cpu) {
    context.threads = nb::cast<int>(call(lent.threads));
    context.instruction_set = lent.instruction_set;
    if (first.is_tensor && !lent.is_forked) {
      // NOLINTNEXTLINE(*-int-to-ptr)
      context.parallel_for = reinterpret_cast<ParallelFor>(lent.parallel_for);
    }
  } else {
    context.launches = &launches;
    context.allocate = [&workspace](std::size_t bytes) { return workspace.take(bytes); };
  }
  if (first.device == Device::cuda || first.device == Device::hip) {
    context.device_index = first.ordinal;
    context.stream = stream_from(first.is_tensor ? lent.current_stream : lent.cupy.current_stream,
                                 first.ordinal);
    context.general_kernels = lent.general_kernels;
  }
  if (first.device == Device::metal) {
    context.read_back = [&](const void* handle, void* to, std::size_t bytes) {
      const nb::gil_scoped_acquire gil;
      launch_on_metal(first, std::exchange(launches, {}));
      const nb::object copy = lent.read_back(object_at(handle));
      std::memcpy(to, nb::cast<nb::ndarray<nb::ro, nb::device::cpu>>(copy).data(), bytes);
    };
  }

  // Calls on other threads may be adding to the host's explanation, which only the GIL guards.
  Explanation explanation;
  if (!lent.explanation.is_none()) context.explanation = &explanation;
  {
    const WithoutGil unlocked;
    op(context);
  }
  for (const KernelChoice& choice : explanation.choices) note(choice);
  launch_on_metal(first, launches);
}

}  // namespace halofuse::python
