#include "backends/metal/entry.h"
#include "ops/conv/gpu/product_tile.h"
#include "ops/conv/gpu/stencil_direct.h"
#include "ops/conv/partial_sums.h"

HF_METAL_KERNEL(conv_product, conv::ProductKernel<float>)
HF_METAL_KERNEL(conv_parts, conv::PartsKernel<float>)
HF_METAL_KERNEL(conv_integrated, conv::DirectFilter<halofuse::conv::Integrated, float>)
HF_METAL_KERNEL(conv_src_gradient, conv::DirectFilter<halofuse::conv::SrcGradient, float>)
HF_METAL_KERNEL(conv_dest_gradient, conv::DirectFilter<halofuse::conv::DestGradient, float>)
HF_METAL_KERNEL(conv_position_gradients,
                conv::DirectCorrelation<halofuse::conv::PositionGradients, float>)
