// The key under which the plan of an eager call is remembered: all that a plan may depend on.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

namespace halofuse::python {

namespace nb = nanobind;

// Whether an array's address, shape and strides say all that there is to say of it.
bool is_plain(nb::handle array);

struct Fingerprinted {
  // The arrays' dtypes, devices, shapes and strides, which of them are to get gradients, and the
  // other values.
  nb::bytes key;
  nb::tuple arrays;  // in their places, with None for those that are absent
};

// `places` maps the name of each array to its index. A call is a dict of its arguments, or a tuple
// that starts with the arrays. It has no fingerprint unless each array is plain, and the rest are
// numbers, strings, dtypes and None, in tuples and lists.
std::optional<Fingerprinted> fingerprint(const nb::dict& places, nb::handle call);

}  // namespace halofuse::python
