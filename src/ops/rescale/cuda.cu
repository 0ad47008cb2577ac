#include "backends/cuda/launch.cuh"
#include "ops/rescale/tile.h"

namespace halofuse {

HF_CUDA_KERNEL(rescaling::Kernel<float>);
HF_CUDA_KERNEL(rescaling::Kernel<double>);

}  // namespace halofuse
