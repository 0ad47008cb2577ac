#include "backends/cuda/launch.cuh"
#include "ops/filter/gpu/tile.h"

namespace halofuse {

HF_CUDA_KERNEL(filter::TileKernel<float>);
HF_CUDA_KERNEL(filter::TileKernel<double>);

}  // namespace halofuse
