#include "backends/entry.h"
#include "ops/ssim/exact/pass.h"

HF_KERNEL(ssim_small_planes, ssim::exact::Kernel<halofuse::ssim::exact::SmallPlanes>)
HF_KERNEL(ssim_exact, ssim::exact::Kernel<halofuse::ssim::exact::SharedAnchors>)
HF_KERNEL(ssim_exact_general, ssim::exact::Kernel<halofuse::ssim::exact::OwnAnchors<float>>)

HF_FLOAT64_KERNEL(ssim::exact::Kernel<halofuse::ssim::exact::OwnAnchors<double>>)
