#include "backends/metal/entry.h"
#include "ops/psnr/gpu.h"

HF_METAL_KERNEL(psnr_sum_chunk, peak_ratio::SumChunk<float>)
HF_METAL_KERNEL(psnr_sum_unit, peak_ratio::SumUnit<float>)
HF_METAL_KERNEL(psnr_average, peak_ratio::Average<float>)
HF_METAL_KERNEL(psnr_gradient, peak_ratio::Gradient<float>)
