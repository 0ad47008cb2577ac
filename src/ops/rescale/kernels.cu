#include "backends/cuda/launch.cuh"
#include "ops/rescale/gpu.h"

namespace halofuse {

HF_CUDA_KERNEL(rescaling::Kernel<float>);
HF_CUDA_KERNEL(rescaling::Kernel<double>);

}  // namespace halofuse
