#include "ops/ssim/cuda/strip_launch.cuh"

namespace halofuse::ssim {

template bool launch_variant<5, 3, false>(Call<float>&, const StripGrid&);
template bool launch_variant<5, 4, false>(Call<float>&, const StripGrid&);
template bool launch_variant<5, 5, false>(Call<float>&, const StripGrid&);

}  // namespace halofuse::ssim
