#include "ops/ssim/cuda/strip_launch.cuh"

namespace halofuse::ssim {

template bool launch_variant<1, 1, false>(Call<float>&, const StripGrid&);
template bool launch_variant<2, 1, false>(Call<float>&, const StripGrid&);
template bool launch_variant<3, 1, false>(Call<float>&, const StripGrid&);
template bool launch_variant<4, 1, false>(Call<float>&, const StripGrid&);
template bool launch_variant<5, 1, false>(Call<float>&, const StripGrid&);

template bool launch_side_by_side<0>(Call<float>&, const StripGrid&);
template bool launch_side_by_side<1>(Call<float>&, const StripGrid&);

template bool launch_map_gradient<1>(Call<float>&, const StripGrid&);
template bool launch_map_gradient<5>(Call<float>&, const StripGrid&);

}  // namespace halofuse::ssim
