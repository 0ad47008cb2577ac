#include "backends/metal/entry.h"
#include "ops/moments/gpu.h"

HF_METAL_KERNEL(ssim_from_moments, from_moments::Kernel<float>)
