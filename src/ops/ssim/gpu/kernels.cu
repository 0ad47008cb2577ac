#include "backends/entry.h"
#include "ops/ssim/gpu/tile.h"
#include "ops/ssim/reduce.h"

HF_KERNEL(ssim_survey_mask, ssim::SurveyMask<float>)
HF_KERNEL(ssim_total_mask, ssim::TotalMask<float>)
HF_KERNEL(ssim_tile, ssim::TileKernel<float, halofuse::ssim::kPlainFields>)
HF_KERNEL(ssim_masked_tile, ssim::TileKernel<float, halofuse::ssim::kMaskedFields>)
HF_KERNEL(ssim_adjusted_tile, ssim::TileKernel<float, halofuse::ssim::kAdjustedFields>)
HF_KERNEL(ssim_volume_images, ssim::DefaultVolumeKernel<halofuse::ssim::kImages>)
HF_KERNEL(ssim_volume_moments, ssim::DefaultVolumeKernel<halofuse::ssim::kMoments>)
HF_KERNEL(ssim_volume_slopes, ssim::DefaultVolumeKernel<halofuse::ssim::kSlopes>)
HF_KERNEL(ssim_finish, ssim::Finish<float>)

HF_FLOAT64_KERNEL(ssim::SurveyMask<double>)
HF_FLOAT64_KERNEL(ssim::TotalMask<double>)
HF_FLOAT64_KERNEL(ssim::TileKernel<double, halofuse::ssim::kMaskedFields>)
HF_FLOAT64_KERNEL(ssim::TileKernel<double, halofuse::ssim::kAdjustedFields>)
HF_FLOAT64_KERNEL(ssim::Finish<double>)
