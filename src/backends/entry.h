// The .cu files of portable kernels list each once, and are both compiled by nvcc and joined into
// the Metal text:
//
//   HF_KERNEL(name, Kernel)     for CUDA and Metal; `name` is its entry point on Metal
//   HF_FLOAT64_KERNEL(Kernel)   for CUDA alone, since Metal has no float64
#pragma once

#if defined(__METAL_VERSION__)
#include "backends/metal/entry.h"
#define HF_KERNEL(name, ...) HF_METAL_KERNEL(name, __VA_ARGS__)
#define HF_FLOAT64_KERNEL(...)
#else
#include "backends/cuda/launch.cuh"
#define HF_KERNEL(name, ...) HF_CUDA_KERNEL(__VA_ARGS__)
#define HF_FLOAT64_KERNEL(...) HF_CUDA_KERNEL(__VA_ARGS__)
#endif
