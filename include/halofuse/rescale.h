// The backward pass of an operator that wrote its gradient during the forward pass.
#pragma once

#include "halofuse/context.h"
#include "halofuse/shape_rule.h"
#include "halofuse/tensor.h"

namespace halofuse {

/// `values *= factors * gain`, in place. Where a scalar factor times the gain is 1, no element is
/// touched. A zero stays zero whatever its factor, so a hidden pixel never gains a gradient.
///
/// `values` is floating point and has no gaps, though its axes may be in any order. `factors` is a
/// scalar, or has the rank of `values` and is broadcast along all but two of its axes.
void rescale(const OutputView& values, const InputView& factors, double gain = 1,
             const Context& context = {});

/// The upstream gradient of a result that this rule reduced, as the factors of a gradient of this
/// rank: each of its axes goes on the one of the images that it stands for.
inline InputView as_factors(const InputView& upstream, const ShapeRule& result, int rank) {
  InputView factors(upstream.data, upstream.dtype, {}, {});
  for (int axis = 0; axis < rank && !result.empty(); ++axis) {
    factors.shape.push_back(1);
    factors.strides.push_back(0);
  }
  for (int axis = 0; axis < upstream.shape.rank(); ++axis) {
    const int of_images = result.at(axis).axis;
    if (of_images == SizeRule::kNoAxis) continue;
    factors.shape[of_images] = upstream.shape[axis];
    factors.strides[of_images] = upstream.strides[axis];
  }
  return factors;
}

}  // namespace halofuse
