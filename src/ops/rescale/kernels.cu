#include "backends/entry.h"
#include "ops/rescale/gpu.h"

HF_KERNEL(rescale, rescaling::Kernel<float>)

HF_FLOAT64_KERNEL(rescaling::Kernel<double>)
