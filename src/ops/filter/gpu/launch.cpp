// Chooses between tiles and lines, and launches the lines.
#include "backends/gpu.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/workspace.h"
#include "ops/filter/call.h"
#include "ops/filter/gpu/lines.h"

namespace halofuse::filter {
namespace {

// Puts the host's taps for the columns in workspace.
template <class Real>
void store_taps(Call<Real>& call, Workspace& workspace, const Context& context) {
  const std::vector<Real>& taps = call.down.values;
  call.buffers.at[kDownTaps] = workspace.take<Real>(std::ssize(taps));
  call.down.source = {0, 1, element_for<Real>(), 0};
  typename StoreTaps<Real>::Parameters piece = {};
  for (; piece.first < std::ssize(taps); piece.first += piece.count) {
    piece.count =
        static_cast<int>(std::min(std::ssize(piece.taps), std::ssize(taps) - piece.first));
    std::copy_n(taps.begin() + piece.first, piece.count, piece.taps);
    launch(context,
           KernelSpec("filter_store_taps", "ops/filter/gpu/lines.h", "filter::StoreTaps<Real>")
               .with_real<Real>(),
           1, piece, call.buffers);
  }
}

template <class Real>
void launch_lines(Call<Real>& call, Workspace& workspace, const Context& context) {
  using Kernel = LineKernel<Real>;
  if (call.down.source.type == kAbsent) store_taps(call, workspace, context);
  const Problem& problem = call.problem;
  const LinePass pass = {problem, call.down.source,
                         ceil_div<int>(problem.down.outputs, Kernel::kRows),
                         ceil_div<int>(problem.along.outputs, Kernel::kColumns)};
  launch(context,
         KernelSpec("filter_lines", "ops/filter/gpu/lines.h", "filter::LineKernel<Real>")
             .with_real<Real>(),
         problem.images * problem.channels * problem.slices * pass.bands * pass.strips, pass,
         call.buffers);
}

template <class Real>
void transpose(Call<Real>& call) {
  std::swap(call.problem.input.row, call.problem.input.column);
  std::swap(call.problem.output.row, call.problem.output.column);
  std::swap(call.problem.down, call.problem.along);
  std::swap(call.down, call.along);
  std::swap(call.buffers.at[kDownTaps], call.buffers.at[kAlongTaps]);
}

}  // namespace

template <class Real>
void run_on_gpu(Call<Real>& call, const Context& context) {
  if (launch_tiles(call, context)) return;
  Workspace workspace(context);
  auto [down, along] = split_axes(call, workspace, true);
  launch_lines(down, workspace, context);
  transpose(along);
  launch_lines(along, workspace, context);
}

template void run_on_gpu(Call<float>&, const Context&);
template void run_on_gpu(Call<double>&, const Context&);

}  // namespace halofuse::filter
