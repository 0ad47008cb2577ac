// A checked conv2d, run as stencils, channelwise passes or products.
#pragma once

#include <optional>

#include "halofuse/conv.h"

namespace halofuse::conv {

// What a Conv2dPlan has checked. The options' padding is the zeros before each axis.
struct Conv2dGeometry {
  const Dims& input;
  const Dims& weight;
  const Dims& output;
  const Conv2dOptions& options;
  bool is_depthwise;
};

void run_conv2d_forward(const Conv2dGeometry& geometry, const InputView& input,
                        const InputView& weight, const std::optional<InputView>& bias,
                        const OutputView& output, const Context& context);

void run_conv2d_backward(const Conv2dGeometry& geometry, const InputView& input,
                         const InputView& weight, const InputView& upstream,
                         const Conv2dGradients& gradients, const Context& context);

}  // namespace halofuse::conv
