// Cuts a stencil into tiles and tasks for the CPU, and runs them.
#pragma once

#include "ops/conv/passes.h"

namespace halofuse::conv {

template <class Formula>
void filter_on_cpu(const Stencil& stencil, const Buffers& buffers, const Context& context);

template <class Formula>
PartialSums correlate_on_cpu(const Stencil& stencil, Buffers buffers, Workspace& workspace,
                             const Context& context);

}  // namespace halofuse::conv
