#include "backends/entry.h"
#include "ops/active_row/gpu/packing.h"
#include "ops/active_row/gpu/tile.h"

HF_KERNEL(active_row_list, active_row::List)
HF_KERNEL(active_row_gather, active_row::Gather<float>)
HF_KERNEL(active_row_input_product, active_row::Product<float, false>)
HF_KERNEL(active_row_weight_product, active_row::Product<float, true>)
HF_KERNEL(active_row_scatter, active_row::Scatter<float>)

HF_FLOAT64_KERNEL(active_row::Gather<double>)
HF_FLOAT64_KERNEL(active_row::Product<double, false>)
HF_FLOAT64_KERNEL(active_row::Product<double, true>)
HF_FLOAT64_KERNEL(active_row::Scatter<double>)
