// The CPU kernels, which cpu.simd.cpp provides for each instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/psnr/problem.h"

namespace halofuse {
namespace peak_ratio {

constexpr int kCpuPiece = 512;

}  // namespace peak_ratio

HF_FOR_EACH_INSTRUCTION_SET(template <class Real>
                            void psnr_sum_chunk(const peak_ratio::Problem<Real>& problem,
                                                const Buffers& buffers, int64_t index))

HF_FOR_EACH_INSTRUCTION_SET(template <class Real>
                            void psnr_chunk_gradient(const peak_ratio::Problem<Real>& problem,
                                                     const Buffers& buffers, int64_t index))

}  // namespace halofuse
