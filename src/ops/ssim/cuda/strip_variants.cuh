// The families of tuned kernels. Each is compiled in one of the strip_*.cu files, which build in
// parallel; strip.cu chooses among them.
#pragma once

#include "ops/ssim/cuda/strip_shape.cuh"
#include "ops/ssim/gpu/launch.h"

namespace halofuse::ssim {

// Returns false, having launched nothing, if the device or the size rules the kernel out.
template <int Radius, int Channels, bool Masked>
bool launch_variant(Call<float>& call, const StripGrid& grid);

template <int Gradients>
bool launch_side_by_side(Call<float>& call, const StripGrid& grid);

template <int Radius>
bool launch_map_gradient(Call<float>& call, const StripGrid& grid);

}  // namespace halofuse::ssim
