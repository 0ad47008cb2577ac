#include "backends/cuda/launch.cuh"
#include "ops/moments/gpu.h"

namespace halofuse {

HF_CUDA_KERNEL(from_moments::Kernel<float>);
HF_CUDA_KERNEL(from_moments::Kernel<double>);

}  // namespace halofuse
