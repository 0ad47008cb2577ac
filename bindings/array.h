// Python's tensors and arrays as arguments of a bound function, and the running of an operator on
// them. A function that takes `Array`s is called with the tensors themselves.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <optional>

#include "exchange.h"
#include "halofuse/context.h"
#include "halofuse/tensor.h"

namespace halofuse::python {

namespace nb = nanobind;
using namespace nb::literals;

// A view of a tensor, or a NumPy or CuPy array, which the caller keeps alive. On Metal, where a
// view's address is only a handle, it is that of the Python object.
struct Array : OutputView {
  Array() : OutputView(nullptr, DType::float32, {}, {}) {}

  nb::handle object;
  Device device = Device::cpu;
  int ordinal = 0;
  bool is_tensor = false;
  std::optional<dlpack::device> exchanged_on;  // if it was read through the exchange API
};

using OptionalArray = std::optional<Array>;

// Fails, with no Python error set, for what is not dense, has no values, or has a dtype or a device
// that the core does not know.
bool read_tensor(nb::handle object, Array& array) noexcept;
bool read_tensor_or_array(nb::handle object, Array& array) noexcept;

// Runs an operator without the GIL on the device of `first`: on its framework's current stream, or
// in its thread pool, and with workspace from its allocator.
void run_beside(const Array& first, const std::function<void(const Context&)>& op);

}  // namespace halofuse::python

// NOLINTBEGIN: the names and macros are nanobind's.
namespace nanobind::detail {

template <>
struct type_caster<halofuse::python::Array> {
  NB_TYPE_CASTER(halofuse::python::Array, const_name("object"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value = {};  // A sequence reads all of its elements with one caster.
    return halofuse::python::read_tensor_or_array(source, value);
  }
};

template <>
struct type_caster<halofuse::Dims> {
  NB_TYPE_CASTER(halofuse::Dims, const_name("collections.abc.Sequence[int]"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    std::vector<std::int64_t> sizes;
    if (!try_cast(source, sizes) || sizes.size() > halofuse::Dims::kMaxRank) return false;
    value = {};
    for (const std::int64_t size : sizes) value.push_back(size);
    return true;
  }

  static handle from_cpp(const halofuse::Dims& dims, rv_policy, cleanup_list*) noexcept {
    PyObject* sizes = PyTuple_New(dims.rank());
    for (int axis = 0; sizes != nullptr && axis < dims.rank(); ++axis) {
      PyTuple_SetItem(sizes, axis, PyLong_FromLongLong(dims[axis]));
    }
    return sizes;
  }
};

}  // namespace nanobind::detail
// NOLINTEND
