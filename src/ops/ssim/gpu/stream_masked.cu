#include "backends/entry.h"
#include "ops/ssim/gpu/stream.h"

HF_KERNEL(ssim_stream_masked_value_3, ssim::StreamValue<1, true>)
HF_KERNEL(ssim_stream_masked_value_5, ssim::StreamValue<2, true>)
HF_KERNEL(ssim_stream_masked_value_7, ssim::StreamValue<3, true>)
HF_KERNEL(ssim_stream_masked_value_9, ssim::StreamValue<4, true>)
HF_KERNEL(ssim_stream_masked_value_11, ssim::StreamValue<5, true>)
HF_KERNEL(ssim_stream_masked_value_13, ssim::StreamValue<6, true>)
HF_KERNEL(ssim_stream_masked_value_15, ssim::StreamValue<7, true>)

HF_KERNEL(ssim_stream_masked_gradient_3, ssim::StreamGradient<1, true>)
HF_KERNEL(ssim_stream_masked_gradient_5, ssim::StreamGradient<2, true>)
HF_KERNEL(ssim_stream_masked_gradient_7, ssim::StreamGradient<3, true>)
HF_KERNEL(ssim_stream_masked_gradient_9, ssim::StreamGradient<4, true>)
HF_KERNEL(ssim_stream_masked_gradient_11, ssim::StreamGradient<5, true>)
HF_KERNEL(ssim_stream_masked_gradient_13, ssim::StreamGradient<6, true>)
HF_KERNEL(ssim_stream_masked_gradient_15, ssim::StreamGradient<7, true>)
