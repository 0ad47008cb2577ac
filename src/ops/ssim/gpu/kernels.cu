#include "backends/cuda/launch.cuh"
#include "ops/ssim/gpu/tile.h"
#include "ops/ssim/reduce.h"

namespace halofuse {

HF_CUDA_KERNEL(ssim::SurveyMask<float>);
HF_CUDA_KERNEL(ssim::TotalMask<float>);
HF_CUDA_KERNEL(ssim::TileKernel<float, false>);
HF_CUDA_KERNEL(ssim::TileKernel<float, true>);
HF_CUDA_KERNEL(ssim::DefaultTileKernel<false, false>);
HF_CUDA_KERNEL(ssim::DefaultTileKernel<false, true>);
HF_CUDA_KERNEL(ssim::DefaultTileKernel<true, false>);
HF_CUDA_KERNEL(ssim::DefaultTileKernel<true, true>);
HF_CUDA_KERNEL(ssim::DefaultVolumeKernel<ssim::kImages>);
HF_CUDA_KERNEL(ssim::DefaultVolumeKernel<ssim::kMoments>);
HF_CUDA_KERNEL(ssim::DefaultVolumeKernel<ssim::kSlopes>);
HF_CUDA_KERNEL(ssim::Finish<float>);

HF_CUDA_KERNEL(ssim::SurveyMask<double>);
HF_CUDA_KERNEL(ssim::TotalMask<double>);
HF_CUDA_KERNEL(ssim::TileKernel<double, false>);
HF_CUDA_KERNEL(ssim::TileKernel<double, true>);
HF_CUDA_KERNEL(ssim::Finish<double>);

}  // namespace halofuse
