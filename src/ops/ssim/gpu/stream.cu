#include "backends/entry.h"
#include "ops/ssim/gpu/stream.h"

HF_KERNEL(ssim_stream_value_3, ssim::StreamValue<1, false>)
HF_KERNEL(ssim_stream_value_5, ssim::StreamValue<2, false>)
HF_KERNEL(ssim_stream_value_7, ssim::StreamValue<3, false>)
HF_KERNEL(ssim_stream_value_9, ssim::StreamValue<4, false>)
HF_KERNEL(ssim_stream_value_11, ssim::StreamValue<5, false>)
HF_KERNEL(ssim_stream_value_13, ssim::StreamValue<6, false>)
HF_KERNEL(ssim_stream_value_15, ssim::StreamValue<7, false>)

HF_KERNEL(ssim_stream_gradient_3, ssim::StreamGradient<1, false>)
HF_KERNEL(ssim_stream_gradient_5, ssim::StreamGradient<2, false>)
HF_KERNEL(ssim_stream_gradient_7, ssim::StreamGradient<3, false>)
HF_KERNEL(ssim_stream_gradient_9, ssim::StreamGradient<4, false>)
HF_KERNEL(ssim_stream_gradient_11, ssim::StreamGradient<5, false>)
HF_KERNEL(ssim_stream_gradient_13, ssim::StreamGradient<6, false>)
HF_KERNEL(ssim_stream_gradient_15, ssim::StreamGradient<7, false>)

HF_KERNEL(ssim_stream_derivatives_11, ssim::StreamDerivatives)
