// The CPU kernel, which cpu.simd.cpp provides for each instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/moments/problem.h"

namespace halofuse {
namespace from_moments {

constexpr int kCpuPiece = 512;

}  // namespace from_moments

// The pieces [first, end).
HF_FOR_EACH_INSTRUCTION_SET(template <class Real>
                            void moments_pieces(const from_moments::Problem<Real>& problem,
                                                const Buffers& buffers, int64_t first, int64_t end))

}  // namespace halofuse
