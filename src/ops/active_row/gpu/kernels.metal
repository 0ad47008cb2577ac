#include "backends/metal/entry.h"
#include "ops/active_row/gpu/packing.h"
#include "ops/active_row/gpu/tile.h"

HF_METAL_KERNEL(active_row_list, active_row::List)
HF_METAL_KERNEL(active_row_gather, active_row::Gather<float>)
HF_METAL_KERNEL(active_row_input_product, active_row::Product<float, false>)
HF_METAL_KERNEL(active_row_weight_product, active_row::Product<float, true>)
HF_METAL_KERNEL(active_row_scatter, active_row::Scatter<float>)
