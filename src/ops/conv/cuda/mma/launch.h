// Depthwise convolution on tensor cores, for float16 and bfloat16 from Ampere on.
//
//   plan.h           tiles, and how they lie in shared memory
//   copies.cuh       between there and the tensors
//   bands.cuh        a convolution as products of matrices
//   filter.cuh       the output, and the input's gradient
//   correlation.cuh  the gradients of the weight and the bias
#pragma once

#include <optional>

#include "core/workspace.h"
#include "ops/conv/passes.h"

namespace halofuse::conv::mma {

// Returns whether it ran.
bool filter(const Stencil& stencil, const Buffers& buffers, const Context& context);

std::optional<PartialSums> correlate(const Stencil& stencil, Buffers buffers, Workspace& workspace,
                                     const Context& context);

}  // namespace halofuse::conv::mma
