// The step on the CPU, which cpu.simd.cpp provides for each instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/active_row/adamw/problem.h"

namespace halofuse {

// Steps those of the rows [first, end) that are active.
HF_FOR_EACH_INSTRUCTION_SET(template <class Real>
                            void adamw_rows(const active_row::adamw::Problem<Real>& problem,
                                            const Buffers& buffers, int64_t first, int64_t end))

}  // namespace halofuse
