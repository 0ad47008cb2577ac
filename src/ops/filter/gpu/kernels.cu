#include "backends/entry.h"
#include "ops/filter/gpu/tile.h"

HF_KERNEL(filter_tile, filter::TileKernel<float>)

HF_FLOAT64_KERNEL(filter::TileKernel<double>)
