// The key under which the plan of an eager call is remembered: all that a plan may depend on.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

namespace halofuse::python {

namespace nb = nanobind;

// Whether a tensor's address, shape and strides say all that there is to say of it.
bool is_plain(nb::handle tensor);

// The tensors' dtypes, devices, shapes, strides and `requires_grad`, the grad mode, and the values.
// Nothing unless each tensor is plain or None. Empty unless the values are numbers, strings, dtypes
// and None, in tuples, lists and dicts.
std::optional<nb::bytes> fingerprint(const nb::tuple& tensors, nb::handle values);

}  // namespace halofuse::python
