// Compiles kernels for NVIDIA's GPUs, and launches them through the driver.
#pragma once

#include "backends/gpu.h"

namespace halofuse::cuda {

// To try what a smaller GPU would run, HALOFUSE_CUDA_SHARED_KB lowers the shared memory.
GpuLimits limits_of(int device);

void submit(const Context& context, const Launch& launch);
void read_back(const Context& context, const void* workspace, void* host, std::size_t bytes);

}  // namespace halofuse::cuda
