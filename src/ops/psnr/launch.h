// The launches on a GPU.
#pragma once

#include "halofuse/context.h"
#include "ops/psnr/problem.h"

namespace halofuse::peak_ratio {

template <class Real>
void launch_forward(const Problem<Real>& problem, Buffers buffers, const Context& context);

template <class Real>
void launch_backward(const Problem<Real>& problem, const Buffers& buffers, const Context& context);

}  // namespace halofuse::peak_ratio
