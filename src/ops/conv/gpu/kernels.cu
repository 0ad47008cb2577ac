#include "backends/cuda/launch.cuh"
#include "ops/conv/gpu/product_tile.h"
#include "ops/conv/gpu/stencil_direct.h"
#include "ops/conv/partial_sums.h"

namespace halofuse {

HF_CUDA_KERNEL(conv::ProductKernel<float>);
HF_CUDA_KERNEL(conv::ProductKernel<double>);
HF_CUDA_KERNEL(conv::PartsKernel<float>);
HF_CUDA_KERNEL(conv::PartsKernel<double>);
HF_CUDA_KERNEL(conv::DirectFilter<conv::Integrated, float>);
HF_CUDA_KERNEL(conv::DirectFilter<conv::Integrated, double>);
HF_CUDA_KERNEL(conv::DirectFilter<conv::SrcGradient, float>);
HF_CUDA_KERNEL(conv::DirectFilter<conv::SrcGradient, double>);
HF_CUDA_KERNEL(conv::DirectFilter<conv::DestGradient, float>);
HF_CUDA_KERNEL(conv::DirectFilter<conv::DestGradient, double>);
HF_CUDA_KERNEL(conv::DirectCorrelation<conv::PositionGradients, float>);
HF_CUDA_KERNEL(conv::DirectCorrelation<conv::PositionGradients, double>);

}  // namespace halofuse
