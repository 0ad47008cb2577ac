#include "backends/entry.h"
#include "ops/psnr/gpu.h"

HF_KERNEL(psnr_sum_chunk, peak_ratio::SumChunk<float>)
HF_KERNEL(psnr_sum_unit, peak_ratio::SumUnit<float>)
HF_KERNEL(psnr_average, peak_ratio::Average<float>)
HF_KERNEL(psnr_gradient, peak_ratio::Gradient<float>)

HF_FLOAT64_KERNEL(peak_ratio::SumChunk<double>)
HF_FLOAT64_KERNEL(peak_ratio::SumUnit<double>)
HF_FLOAT64_KERNEL(peak_ratio::Average<double>)
HF_FLOAT64_KERNEL(peak_ratio::Gradient<double>)
