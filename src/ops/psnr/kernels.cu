#include "backends/cuda/launch.cuh"
#include "ops/psnr/gpu.h"

namespace halofuse {

HF_CUDA_KERNEL(peak_ratio::SumChunk<float>);
HF_CUDA_KERNEL(peak_ratio::SumUnit<float>);
HF_CUDA_KERNEL(peak_ratio::Average<float>);
HF_CUDA_KERNEL(peak_ratio::Gradient<float>);

HF_CUDA_KERNEL(peak_ratio::SumChunk<double>);
HF_CUDA_KERNEL(peak_ratio::SumUnit<double>);
HF_CUDA_KERNEL(peak_ratio::Average<double>);
HF_CUDA_KERNEL(peak_ratio::Gradient<double>);

}  // namespace halofuse
