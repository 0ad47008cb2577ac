// Each operator's file adds its functions to the module through one of these.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

namespace halofuse::python {

// What the others derive from and take, so it comes first.
void bind_types(nanobind::module_& module);

class Operator {
 public:
  using Bind = void (*)(nanobind::module_&);

  explicit Operator(Bind bind) noexcept { all().push_back(bind); }

  static std::vector<Bind>& all() {
    static std::vector<Bind> operators;
    return operators;
  }
};

}  // namespace halofuse::python
