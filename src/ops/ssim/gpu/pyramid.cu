#include "backends/entry.h"
#include "ops/ssim/product.h"

HF_KERNEL(ssim_pool, ssim::Sweep<halofuse::ssim::Pool<float>>)
HF_KERNEL(ssim_unpool, ssim::Sweep<halofuse::ssim::Unpool<float>>)
HF_KERNEL(ssim_multiply, ssim::Multiply<float>)

HF_FLOAT64_KERNEL(ssim::Sweep<halofuse::ssim::Pool<double>>)
HF_FLOAT64_KERNEL(ssim::Sweep<halofuse::ssim::Unpool<double>>)
HF_FLOAT64_KERNEL(ssim::Multiply<double>)
