#include "backends/metal/entry.h"
#include "ops/rescale/gpu.h"

HF_METAL_KERNEL(rescale, rescaling::Kernel<float>)
