// Runs the exact routine as a pass of its own, on any back end.
#pragma once

#include <cstdint>

#include "ops/similarity/call.h"
#include "ops/similarity/exact/pass.h"

namespace halofuse::similarity::exact {

// After a fast kernel, for the planes that it has doubted.
template <class Real>
void settle_doubts(const Call<Real>& call);

template <class Real>
void recount(const Call<Real>& call, const Recount<Real>& which);

// Does all the work of a call of many small images on a GPU, and says whether it was one.
bool launch_small_planes(Call<float>& call);

}  // namespace halofuse::similarity::exact
