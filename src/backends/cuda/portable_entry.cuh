// The entry point of a portable kernel (see portable/group.h).
#pragma once

#include "backends/cuda/intrinsics.cuh"

#define HF_ENTRY(name, Kernel)                                                        \
  static_assert(sizeof(Kernel::Shared) <= halofuse::kSharedBytesInFloat64);           \
  extern "C" __global__ void __launch_bounds__(halofuse::kGroupSize,                  \
                                               halofuse::groups_per_core<Kernel>(0))  \
      name(const __grid_constant__ Kernel::Parameters parameters,                     \
           const __grid_constant__ halofuse::Buffers buffers) {                       \
    halofuse::cuda::await_earlier_work();                                             \
    Kernel::run(parameters, buffers, halofuse::cuda::static_shared<Kernel::Shared>(), \
                halofuse::Place{blockIdx.x, static_cast<int>(threadIdx.x)});          \
  }
