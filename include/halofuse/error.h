// What halofuse throws. Every message starts with the operator's name, and every argument is
// checked before any kernel runs.
#pragma once

#include <stdexcept>

namespace halofuse {

/// An argument has the wrong shape or value.
struct ValueError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// A tensor has the wrong dtype.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// A back end cannot run here, or its compiler or driver refused a kernel.
struct BackendError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace halofuse
