#include "backends/entry.h"
#include "ops/ssim/gpu/stream.h"

HF_KERNEL(ssim_stream_extras_11, ssim::StreamLoss<false>)
HF_KERNEL(ssim_stream_masked_extras_11, ssim::StreamLoss<true>)
HF_KERNEL(ssim_stream_luminance_11, ssim::StreamLuminance)
