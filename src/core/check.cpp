#include "core/check.h"

#include <atomic>
#include <cmath>
#include <cstdint>

#include "halofuse/backends.h"

namespace halofuse {

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '(';
  for (int axis = 0; axis < dims.rank(); ++axis) out << (axis > 0 ? ", " : "") << dims[axis];
  return out << (dims.rank() == 1 ? ",)" : ")");
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

void Checker::positive(std::string_view name, double value) const {
  that(std::isfinite(value) && value > 0, name, " must be positive and finite; got ", value);
}

void Checker::readable(std::string_view name, const InputView& view, const Context& context) const {
  enumerator("a dtype", view.dtype, DType::int32);
  that(view.strides.rank() == view.shape.rank(), name, " must have a stride for each axis of ",
       view.shape, "; got ", view.strides);
  that(view.data != nullptr || view.shape.product() == 0, name, " must point to its data");
  if (context.device == Device::metal) {
    that<TypeError>(view.dtype != DType::float64, name,
                    " must not be float64 on Metal, which has no such type");
  } else {
    that(reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) == 0, name,
         " must be aligned to the size of ", view.dtype);
  }
}

void Checker::matches(std::string_view name, const InputView& view, const TensorSpec& spec,
                      const Context& context) const {
  that(view.shape == spec.shape, name, " must have the shape ", spec.shape, "; got ", view.shape);
  that<TypeError>(view.dtype == spec.dtype, name, " must be ", spec.dtype, "; got ", view.dtype);
  readable(name, view, context);
}

void Checker::writable(std::string_view name, const OutputView& view, const TensorSpec& spec,
                       const Context& context) const {
  matches(name, view, spec, context);
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    that(view.strides[axis] != 0 || view.shape[axis] <= 1 || view.shape.product() == 0, name,
         " is written, so it must not be broadcast; got the strides ", view.strides);
  }
}

void Checker::runnable(const Context& context) const {
  enumerator("the context's device", context.device, Device::metal);
  if (context.device == Device::cpu) {
    const auto& sets = instruction_sets();
    const InstructionSet wanted = context.instruction_set.value_or(InstructionSet::baseline);
    enumerator("the context's instruction set", wanted, InstructionSet::avx512);
    that<BackendError>(std::find(sets.begin(), sets.end(), wanted) != sets.end(), name_of(wanted),
                       " is not available here; the widest instruction set is ",
                       name_of(sets.back()));
    return;
  }
  static std::atomic<Device> known_to_run;
  if (context.device == Device::metal) {
    that(context.launches != nullptr, "a Metal context must have a list to receive its launches");
  } else if (context.device != known_to_run) {
    const GpuStatus status = context.device == Device::cuda ? cuda_status() : hip_status();
    that<BackendError>(status.obstacle.empty(), status.obstacle);
    known_to_run = context.device;
  }
  that(static_cast<bool>(context.allocate), "a GPU context must have an allocator for workspace");
}

}  // namespace halofuse
