// The CPU kernel, which cpu.simd.cpp provides for each instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/rescale/problem.h"

namespace halofuse {

// Scales the elements [first, end).
HF_FOR_EACH_INSTRUCTION_SET(template <class Real>
                            void rescale_range(const rescaling::Problem<Real>& problem,
                                               const Buffers& buffers, int64_t first, int64_t end))

}  // namespace halofuse
