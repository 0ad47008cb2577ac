// The backward pass of an operator that wrote its gradient during the forward pass.
#pragma once

#include "halofuse/context.h"
#include "halofuse/tensor.h"

namespace halofuse {

/// `values *= factors * gain`, in place. Where a scalar factor times the gain is 1, no element is
/// touched. A zero stays zero whatever its factor, so a hidden pixel never gains a gradient.
///
/// `values` is floating point and has no gaps, though its axes may be in any order. `factors` is a
/// scalar, or has the rank of `values` and is broadcast along all but two of its axes.
void rescale(const OutputView& values, const InputView& factors, double gain = 1,
             const Context& context = {});

}  // namespace halofuse
