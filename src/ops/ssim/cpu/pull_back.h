// The sweep of compositing/adjoint.h on the CPU, which pull_back.simd.cpp provides for each
// instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/ssim/compositing/adjoint.h"

namespace halofuse {
namespace ssim {

constexpr int kCpuChunkRows = 32;

}  // namespace ssim

HF_FOR_EACH_INSTRUCTION_SET(template <class Real>
                            void ssim_pull_back(const ssim::Adjoint<Real>& adjoint,
                                                const Buffers& buffers, int64_t image, int chunk))

}  // namespace halofuse
