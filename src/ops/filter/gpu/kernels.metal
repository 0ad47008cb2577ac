#include "backends/metal/entry.h"
#include "ops/filter/gpu/tile.h"

HF_METAL_KERNEL(filter_tile, filter::TileKernel<float>)
