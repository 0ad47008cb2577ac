// The sweep of compositing/adjoint.h on the CPU, which pull_back.simd.cpp provides for each
// instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/similarity/compositing/adjoint.h"

namespace halofuse {
namespace similarity {

constexpr int kCpuChunkRows = 32;

}  // namespace similarity

HF_FOR_EACH_INSTRUCTION_SET(template <class Real>
                            void ssim_pull_back(const similarity::Adjoint<Real>& adjoint,
                                                const Buffers& buffers, int64_t image, int chunk))

}  // namespace halofuse
