// How Python's arguments arrive. A tensor is a tuple (address, dtype, shape, strides), which is
// several times quicker to pass than the buffer protocol or DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <functional>
#include <optional>

#include "halofuse/context.h"
#include "halofuse/tensor.h"

namespace halofuse::python {

namespace nb = nanobind;

// From a tuple (dtype, shape).
TensorSpec spec_of(nb::handle spec);
nb::tuple to_python(const TensorSpec& spec);

OutputView view_of(nb::handle view);
std::optional<OutputView> optional_view_of(nb::handle view);

// Runs an operator in the context that the tuple describes (see Call.context in _call.py), without
// the GIL. Returns its Metal launches, as (kernel, groups, parameters, buffers).
nb::list run_in(nb::handle context, const std::function<void(const Context&)>& op);

}  // namespace halofuse::python
