#include "backends/metal/entry.h"
#include "ops/ssim/reduce.h"
#include "ops/ssim/tile.h"

HF_METAL_KERNEL(ssim_survey_mask, ssim::SurveyMask<float>)
HF_METAL_KERNEL(ssim_total_mask, ssim::TotalMask<float>)
HF_METAL_KERNEL(ssim_tile, ssim::TileKernel<float, false>)
HF_METAL_KERNEL(ssim_masked_tile, ssim::TileKernel<float, true>)
HF_METAL_KERNEL(ssim_finish, ssim::Finish<float>)
