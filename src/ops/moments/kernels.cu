#include "backends/entry.h"
#include "ops/moments/gpu.h"

HF_KERNEL(ssim_from_moments, from_moments::Kernel<float>)

HF_FLOAT64_KERNEL(from_moments::Kernel<double>)
