#include "backends/entry.h"
#include "ops/conv/gpu/channelwise.h"
#include "ops/conv/gpu/product_tile.h"
#include "ops/conv/gpu/stencil_direct.h"
#include "ops/conv/partial_sums.h"

HF_KERNEL(conv_product, conv::ProductKernel<float, 8>)
HF_KERNEL(conv_short_product, conv::ProductKernel<float, 2>)
HF_KERNEL(conv_channelwise_filter, conv::ChannelwiseFilter<float>)
HF_KERNEL(conv_channelwise_correlation, conv::ChannelwiseCorrelation<float>)
HF_KERNEL(conv_parts, conv::PartsKernel<float>)
HF_KERNEL(conv_integrated, conv::DirectFilter<halofuse::conv::Integrated, float>)
HF_KERNEL(conv_src_gradient, conv::DirectFilter<halofuse::conv::SrcGradient, float>)
HF_KERNEL(conv_dest_gradient, conv::DirectFilter<halofuse::conv::DestGradient, float>)
HF_KERNEL(conv_position_gradients,
          conv::DirectCorrelation<halofuse::conv::PositionGradients, float>)

HF_FLOAT64_KERNEL(conv::ProductKernel<double, 4>)
HF_FLOAT64_KERNEL(conv::ChannelwiseFilter<double>)
HF_FLOAT64_KERNEL(conv::ChannelwiseCorrelation<double>)
HF_FLOAT64_KERNEL(conv::PartsKernel<double>)
HF_FLOAT64_KERNEL(conv::DirectFilter<halofuse::conv::Integrated, double>)
HF_FLOAT64_KERNEL(conv::DirectFilter<halofuse::conv::SrcGradient, double>)
HF_FLOAT64_KERNEL(conv::DirectFilter<halofuse::conv::DestGradient, double>)
HF_FLOAT64_KERNEL(conv::DirectCorrelation<halofuse::conv::PositionGradients, double>)
