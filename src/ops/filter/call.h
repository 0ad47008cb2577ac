// A checked call, and the back ends that can run it.
#pragma once

#include <vector>

#include "halofuse/context.h"
#include "ops/filter/problem.h"

namespace halofuse::filter {

// The taps of one axis, in the order in which they are applied.
template <class Real>
struct Taps {
  std::vector<Real> values;
  // If present, tap k is instead element `first + k * stride` of the axis's buffer.
  Element type = kAbsent;
  int64_t first = 0;
  int64_t stride = 0;
};

template <class Real>
struct Call {
  Problem problem;
  Buffers buffers;
  Taps<Real> down;
  Taps<Real> along;
};

template <class Real>
void run_on_cpu(Call<Real>& call, const Context& context);

template <class Real>
void run_on_gpu(const Call<Real>& call, const Context& context);

// The tuned CUDA kernel. Returns false, having done nothing, if it does not apply.
bool launch_columns(const Call<float>& call, const Context& context);

}  // namespace halofuse::filter
