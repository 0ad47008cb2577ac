// The stencils in float32 arithmetic, for float32, float16 and bfloat16 tensors.
//
//   plan.h           tiles, and how they lie in shared memory
//   copies.cuh       between there and the tensors
//   filter.cuh       outputs, and the gradients of images
//   correlation.cuh  the gradients of kernels
#pragma once

#include <optional>

#include "core/workspace.h"
#include "ops/conv/passes.h"

namespace halofuse::conv::tiled {

// Returns whether it ran.
bool filter(const Stencil& stencil, const FormulaSpec& formula, const Buffers& buffers,
            const Context& context);

std::optional<PartialSums> correlate(const Stencil& stencil, const FormulaSpec& formula,
                                     Buffers buffers, Workspace& workspace, const Context& context);

}  // namespace halofuse::conv::tiled
