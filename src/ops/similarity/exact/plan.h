// Runs the exact routine as a pass of its own, on any back end.
#pragma once

#include <cstdint>

#include "ops/similarity/call.h"
#include "ops/similarity/exact/pass.h"

namespace halofuse::similarity::exact {

// After a fast kernel, for the planes that it has doubted. A volume's gradients wait in the slot
// kFieldsOut, which must have room for one.
template <class Real>
void settle_doubts(const Call<Real>& call);

// For the planes whose mean, `first_mean` numbers into `means`, is within `limit` of 0. Their
// partial sums become those of m * ssim and of m.
template <class Real>
void recount(const Call<Real>& call, std::uint8_t* means, std::int64_t first_mean, Real limit);

// Does all the work of a call of many small images on a GPU, and says whether it was one.
bool launch_small_planes(Call<float>& call);

}  // namespace halofuse::similarity::exact
