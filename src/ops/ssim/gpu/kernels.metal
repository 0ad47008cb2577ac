#include "backends/metal/entry.h"
#include "ops/ssim/gpu/tile.h"
#include "ops/ssim/pyramid.h"
#include "ops/ssim/reduce.h"

HF_METAL_KERNEL(ssim_survey_mask, ssim::SurveyMask<float>)
HF_METAL_KERNEL(ssim_total_mask, ssim::TotalMask<float>)
HF_METAL_KERNEL(ssim_tile, ssim::TileKernel<float, false>)
HF_METAL_KERNEL(ssim_masked_tile, ssim::TileKernel<float, true>)
HF_METAL_KERNEL(ssim_default_value, ssim::DefaultTileKernel<false, false>)
HF_METAL_KERNEL(ssim_default_gradient, ssim::DefaultTileKernel<false, true>)
HF_METAL_KERNEL(ssim_default_masked_value, ssim::DefaultTileKernel<true, false>)
HF_METAL_KERNEL(ssim_default_masked_gradient, ssim::DefaultTileKernel<true, true>)
HF_METAL_KERNEL(ssim_volume_images, ssim::DefaultVolumeKernel<halofuse::ssim::kImages>)
HF_METAL_KERNEL(ssim_volume_moments, ssim::DefaultVolumeKernel<halofuse::ssim::kMoments>)
HF_METAL_KERNEL(ssim_volume_slopes, ssim::DefaultVolumeKernel<halofuse::ssim::kSlopes>)
HF_METAL_KERNEL(ssim_finish, ssim::Finish<float>)

HF_METAL_KERNEL(ssim_pool, ssim::Sweep<halofuse::ssim::Pool<float>>)
HF_METAL_KERNEL(ssim_unpool, ssim::Sweep<halofuse::ssim::Unpool<float>>)
HF_METAL_KERNEL(ssim_multiply, ssim::Multiply<float>)
