// The entry point of a portable kernel (see portable/group.h).
#pragma once

#include "backends/hip/dialect.h"
#include "portable/group.h"

#define HF_ENTRY(name, Kernel)                                                            \
  HF_END_OF_DEVICE_CODE                                                                   \
  static_assert(sizeof(Kernel::Shared) <= halofuse::kSharedBytes);                        \
  extern "C" __global__ void __launch_bounds__(halofuse::kGroupSize)                      \
      name(const Kernel::Parameters parameters, const halofuse::Buffers buffers) {        \
    __shared__ float4 memory[halofuse::ceil_div(sizeof(Kernel::Shared), sizeof(float4))]; \
    Kernel::run(parameters, buffers, *reinterpret_cast<Kernel::Shared*>(memory),          \
                halofuse::Place{blockIdx.x, static_cast<int>(threadIdx.x)});              \
  }
