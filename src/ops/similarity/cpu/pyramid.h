// The steps of MS-SSIM's pyramid on the CPU, which pyramid.simd.cpp provides for each instruction
// set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/similarity/unpool.h"

namespace halofuse {

// Each does the work of its operation's `at`, in every column.
HF_FOR_EACH_INSTRUCTION_SET(template <class Real> void ssim_pool(const similarity::Step<Real>& step,
                                                                 const Buffers& buffers,
                                                                 Plane plane, int slice, int top))
HF_FOR_EACH_INSTRUCTION_SET(template <class Real> void ssim_unpool(
    const similarity::Step<Real>& step, const Buffers& buffers, Plane plane, int slice, int top))

}  // namespace halofuse
