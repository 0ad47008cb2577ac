#include "ops/ssim/strip_launch.cuh"

template void halofuse::ssim::launch_for_layout<true>(Call<float>&, const StripGrid&);
