#include "backends/cuda/launch.cuh"
#include "ops/ssim/pyramid.h"

namespace halofuse {

HF_CUDA_KERNEL(ssim::Sweep<ssim::Pool<float>>);
HF_CUDA_KERNEL(ssim::Sweep<ssim::Unpool<float>>);
HF_CUDA_KERNEL(ssim::Multiply<float>);

HF_CUDA_KERNEL(ssim::Sweep<ssim::Pool<double>>);
HF_CUDA_KERNEL(ssim::Sweep<ssim::Unpool<double>>);
HF_CUDA_KERNEL(ssim::Multiply<double>);

}  // namespace halofuse
