#include "backends/entry.h"
#include "ops/filter/gpu/lines.h"
#include "ops/filter/gpu/tile.h"

HF_KERNEL(filter_tile, filter::TileKernel<float>)
HF_KERNEL(filter_lines, filter::LineKernel<float>)
HF_KERNEL(filter_store_taps, filter::StoreTaps<float>)

HF_FLOAT64_KERNEL(filter::TileKernel<double>)
HF_FLOAT64_KERNEL(filter::LineKernel<double>)
HF_FLOAT64_KERNEL(filter::StoreTaps<double>)
