// The entry point of a general kernel (see portable/group.h). Every kernel has this one signature,
// which MetalLaunch describes.
#pragma once

#include "portable/group.h"

#define HF_BUFFER(index) device uint8_t* buffer##index [[buffer(index)]]

#define HF_METAL_KERNEL(name, ...)                                                              \
  [[max_total_threads_per_threadgroup(256)]] kernel void name(                                  \
      constant halofuse::__VA_ARGS__::Parameters& parameters [[buffer(0)]], HF_BUFFER(1),       \
      HF_BUFFER(2), HF_BUFFER(3), HF_BUFFER(4), HF_BUFFER(5), HF_BUFFER(6), HF_BUFFER(7),       \
      HF_BUFFER(8), HF_BUFFER(9), HF_BUFFER(10), HF_BUFFER(11), HF_BUFFER(12), HF_BUFFER(13),   \
      HF_BUFFER(14), HF_BUFFER(15), HF_BUFFER(16), HF_BUFFER(17), HF_BUFFER(18), HF_BUFFER(19), \
      HF_BUFFER(20), uint2 position [[thread_position_in_grid]]) {                              \
    threadgroup halofuse::__VA_ARGS__::Shared shared;                                           \
    const halofuse::Buffers buffers = {{buffer1,  buffer2,  buffer3,  buffer4,  buffer5,        \
                                        buffer6,  buffer7,  buffer8,  buffer9,  buffer10,       \
                                        buffer11, buffer12, buffer13, buffer14, buffer15,       \
                                        buffer16, buffer17, buffer18, buffer19, buffer20}};     \
    const halofuse::Place place = {position.y, int(position.x)};                                \
    halofuse::__VA_ARGS__::run(parameters, buffers, shared, place);                             \
  }
