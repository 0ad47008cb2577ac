#include "halofuse/moments.h"

#include <nanobind/stl/array.h>

#include <algorithm>

#include "array.h"
#include "operators.h"

namespace halofuse::python {
namespace {

using Six = std::array<Array, 6>;

Moments moments_of(const Six& six) { return {six[0], six[1], six[2], six[3], six[4], six[5]}; }

void forward(const Six& moments, double c1, double c2, const Array& map) {
  run_beside(map, [&](const Context& context) {
    ssim_from_moments(moments_of(moments), c1, c2, map, context);
  });
}

void backward(const Six& moments, double c1, double c2, const Array& upstream,
              const std::array<OptionalArray, 6>& wanted) {
  MomentGradients gradients;
  std::copy(wanted.begin(), wanted.end(), gradients.begin());
  run_beside(upstream, [&](const Context& context) {
    ssim_from_moments_backward(moments_of(moments), c1, c2, upstream, gradients, context);
  });
}

const Operator kMoments([](nb::module_& module) {
  module.def("ssim_from_moments", forward, "moments"_a, "c1"_a, "c2"_a, "map"_a);
  module.def("ssim_from_moments_backward", backward, "moments"_a, "c1"_a, "c2"_a, "upstream"_a,
             "gradients"_a);
});

}  // namespace
}  // namespace halofuse::python
