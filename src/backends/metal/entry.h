// The entry point of a portable kernel (see portable/group.h), which MetalLaunch describes.
#pragma once

#include "backends/metal/safe_math.h"
#include "portable/group.h"

#define HF_ENTRY(name, Kernel)                                                        \
  static_assert(sizeof(Kernel::Shared) <= halofuse::kSharedBytes, "too much memory"); \
  [[max_total_threads_per_threadgroup(256)]] kernel void name(                        \
      constant Kernel::Parameters& parameters [[buffer(0)]],                          \
      HF_BUFFER_ARGUMENTS uint2 position [[thread_position_in_grid]]) {               \
    threadgroup Kernel::Shared shared;                                                \
    const halofuse::Buffers buffers = {{HF_BUFFER_NAMES}};                            \
    const halofuse::Place place = {position.y, int(position.x)};                      \
    Kernel::run(parameters, buffers, shared, place);                                  \
  }
