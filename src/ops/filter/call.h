// A checked call, and the back ends that can run it.
#pragma once

#include <utility>
#include <vector>

#include "core/workspace.h"
#include "halofuse/context.h"
#include "ops/filter/taps.h"

namespace halofuse::filter {

// The taps of one axis, in the order in which they are applied.
template <class Real>
struct Taps {
  std::vector<Real> values;
  TapSource source = {0, 0, kAbsent, 0};  // if present, in place of the values
};

// One pass, over the rows and columns of every slice.
template <class Real>
struct Call {
  Problem problem;
  Buffers buffers;
  Taps<Real> down;
  Taps<Real> along;
};

// For windows whose halos outgrow a tile: a call that filters only down, into planar workspace, and
// one that filters that only along. With `transposed`, the workspace holds columns as rows.
template <class Real>
std::pair<Call<Real>, Call<Real>> split_axes(const Call<Real>& call, Workspace& workspace,
                                             bool transposed) {
  const int32_t rows = call.problem.down.outputs;
  const int32_t columns = call.problem.along.inputs;
  const int64_t plane = int64_t{rows} * columns;
  const int64_t volume = call.problem.slices * plane;
  Call<Real> first = call;
  Call<Real> second = call;
  first.problem.output = second.problem.input = {call.problem.channels * volume,
                                                 volume,
                                                 plane,
                                                 transposed ? 1 : columns,
                                                 transposed ? rows : 1,
                                                 element_for<Real>()};
  first.buffers.at[kOutput] = second.buffers.at[kInput] =
      workspace.take<Real>(call.problem.images * call.problem.channels * volume);
  first.problem.along = {columns, columns, 0, 0, kZeros, kZeros};
  second.problem.down = {rows, rows, 0, 0, kZeros, kZeros};
  first.along = second.down = {{1}};
  return {std::move(first), std::move(second)};
}

template <class Real>
void run_on_cpu(Call<Real>& call, const Context& context);

template <class Real>
void run_on_gpu(Call<Real>& call, const Context& context);

// Both axes in one launch. Returns false, having done nothing, if the window is too wide.
template <class Real>
bool launch_tiles(const Call<Real>& call, const Context& context);

}  // namespace halofuse::filter
