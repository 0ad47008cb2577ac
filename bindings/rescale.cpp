#include "halofuse/rescale.h"

#include "arguments.h"
#include "operators.h"

namespace halofuse::python {
namespace {

nb::list run(nb::handle context, nb::handle values, nb::handle factors, double gain) {
  return run_in(context, [values = view_of(values), factors = view_of(factors),
                          gain](const Context& native) { rescale(values, factors, gain, native); });
}

const Operator kRescale([](nb::module_& module) { module.def("rescale", run); });

}  // namespace
}  // namespace halofuse::python
