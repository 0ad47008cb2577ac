// The tuned CUDA kernels of the stencils, for float32, float16 and bfloat16. They decline a stencil
// of which no tile fits a block.
#pragma once

#include <optional>
#include <string_view>

#include "core/workspace.h"
#include "ops/conv/passes.h"

namespace halofuse::conv {

constexpr std::string_view kTiledFilter = "conv_tiled_filter";
constexpr std::string_view kTiledCorrelation = "conv_tiled_correlation";

// Returns whether it ran.
template <class Formula>
bool filter_in_tiles(const Stencil& stencil, const Buffers& buffers, const Context& context);

template <class Formula>
std::optional<PartialSums> correlate_in_tiles(const Stencil& stencil, Buffers buffers,
                                              Workspace& workspace, const Context& context);

}  // namespace halofuse::conv
