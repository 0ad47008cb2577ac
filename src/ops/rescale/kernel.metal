#include "backends/metal/entry.h"
#include "ops/rescale/tile.h"

HF_METAL_KERNEL(rescale, rescaling::Kernel<float>)
