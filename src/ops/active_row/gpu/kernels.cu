#include "backends/cuda/launch.cuh"
#include "ops/active_row/gpu/packing.h"
#include "ops/active_row/gpu/tile.h"

namespace halofuse {

HF_CUDA_KERNEL(active_row::List);

HF_CUDA_KERNEL(active_row::Gather<float>);
HF_CUDA_KERNEL(active_row::Product<float, false>);
HF_CUDA_KERNEL(active_row::Product<float, true>);
HF_CUDA_KERNEL(active_row::Scatter<float>);

HF_CUDA_KERNEL(active_row::Gather<double>);
HF_CUDA_KERNEL(active_row::Product<double, false>);
HF_CUDA_KERNEL(active_row::Product<double, true>);
HF_CUDA_KERNEL(active_row::Scatter<double>);

}  // namespace halofuse
