// Argument checks. A message names the operator, the argument, what was expected and what came.
#pragma once

#include <ostream>
#include <sstream>
#include <string_view>

#include "halofuse/context.h"
#include "halofuse/error.h"
#include "halofuse/tensor.h"

namespace halofuse {

// Shapes print as Python's tuples do.
std::ostream& operator<<(std::ostream& out, const Dims& dims);
std::ostream& operator<<(std::ostream& out, DType dtype);

class Checker {
 public:
  explicit Checker(std::string_view op) : op_(op) {}

  // Throws unless the condition holds; the message is only put together if it does not.
  template <class Error = ValueError, class... Parts>
  void that(bool condition, const Parts&... message) const {
    if (!condition) refuse<Error>(message...);
  }

  void positive(std::string_view name, double value) const;

  // The value is one of its enumeration's, which run from 0 to `last`. A cast can make others.
  template <class Enum>
  void enumerator(std::string_view name, Enum value, Enum last) const {
    that(value >= Enum{} && value <= last, name, " must be from 0 to ", static_cast<int>(last),
         "; got ", static_cast<int>(value));
  }

  // The view can be read on the context's device.
  void readable(std::string_view name, const InputView& view, const Context& context) const;

  // The view is readable, and has this shape and dtype.
  void matches(std::string_view name, const InputView& view, const TensorSpec& spec,
               const Context& context) const;

  // The view matches, and is not broadcast along any axis.
  void writable(std::string_view name, const OutputView& view, const TensorSpec& spec,
                const Context& context) const;

  // The context's back end is in this build, and has been given what it needs.
  void runnable(const Context& context) const;

 private:
  // Apart, so that compilers inline `that`, and the analyzer sees that it may not return.
  template <class Error, class... Parts>
  [[noreturn]] void refuse(const Parts&... message) const {
    std::ostringstream text;
    ((text << op_ << ": ") << ... << message);
    throw Error(text.str());
  }

  std::string_view op_;
};

}  // namespace halofuse
