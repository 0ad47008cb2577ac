// Depthwise convolution on tensor cores, for float16 and bfloat16 from Ampere on.
//
//   mma_plan.h          tiles, and how they lie in shared memory
//   mma_moves.cuh       between there and the tensors
//   mma_bands.cuh       a convolution as products of matrices
//   mma_filter.cu       the output, and the input's gradient
//   mma_correlation.cu  the gradients of the weight and the bias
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
