// Depthwise convolution of small interleaved images, in registers.
//
// A tile of such an image would be mostly margin, and turning its pixels into planes would cost
// more than the arithmetic. So a lane keeps to one channel, and reads it where it lies.
#pragma once

#include <optional>

#include "core/workspace.h"
#include "ops/conv/passes.h"

namespace halofuse::conv::strip {

// Returns whether it ran.
bool filter(const Stencil& stencil, const Buffers& buffers, const Context& context);

std::optional<PartialSums> correlate(const Stencil& stencil, Buffers buffers, Workspace& workspace,
                                     const Context& context);

}  // namespace halofuse::conv::strip
