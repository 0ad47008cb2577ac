#include "halofuse/moments.h"

#include "arguments.h"
#include "operators.h"

namespace halofuse::python {
namespace {

Moments moments_of(const nb::list& views) {
  return {view_of(views[0]), view_of(views[1]), view_of(views[2]),
          view_of(views[3]), view_of(views[4]), view_of(views[5])};
}

nb::list forward(nb::handle context, const nb::list& views, double c1, double c2) {
  const Moments moments = moments_of(views);
  const OutputView map = view_of(views[6]);
  return run_in(context,
                [&](const Context& native) { ssim_from_moments(moments, c1, c2, map, native); });
}

nb::list backward(nb::handle context, const nb::list& views, double c1, double c2) {
  const Moments moments = moments_of(views);
  const InputView upstream = view_of(views[6]);
  MomentGradients gradients;
  for (std::size_t m = 0; m < gradients.size(); ++m) gradients[m] = optional_view_of(views[7 + m]);
  return run_in(context, [&](const Context& native) {
    ssim_from_moments_backward(moments, c1, c2, upstream, gradients, native);
  });
}

const Operator kMoments([](nb::module_& module) {
  module.def("ssim_from_moments", forward);
  module.def("ssim_from_moments_backward", backward);
});

}  // namespace
}  // namespace halofuse::python
