// The launches on CUDA and Metal.
#include "backends/gpu.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/workspace.h"
#include "ops/filter/call.h"
#include "ops/filter/gpu/lines.h"
#include "ops/filter/gpu/tile.h"

namespace halofuse::filter {
namespace {

// Costs are rough counts of instructions.
constexpr double kMoveCost = 16;
constexpr double kGroupCost = 100 * kGroupSize;

struct TileChoice {
  int rows = 0;
  int columns = 0;
  double cost = std::numeric_limits<double>::infinity();  // stays so if no tile fits
};

// The tile that covers a plane at the least cost.
template <class Real>
TileChoice choose_tile(const Axis& down, const Axis& along) {
  TileChoice best;
  if (size_of_window(down) + size_of_window(along) > kTileTaps) return best;
  for (int rows = kRunLength; rows < down.outputs + kRunLength; rows += kRunLength) {
    const int widest = TileKernel<Real>::kCells / (2 * (rows + down.radius)) - 1 - 2 * along.radius;
    if (widest < kRunLength) break;
    const int strips = ceil_div(along.outputs, widest / kRunLength * kRunLength);
    const int columns = ceil_div(ceil_div(along.outputs, strips), kRunLength) * kRunLength;
    const double width = columns + 2 * along.radius;
    const double tile = kGroupCost + kMoveCost * (rows + 2 * down.radius) * width +
                        rows * (width * size_of_window(down) + columns * size_of_window(along));
    const double cost = tile * strips * ceil_div(down.outputs, rows);
    if (cost < best.cost) best = {rows, columns, cost};
  }
  return best;
}

template <class Real>
void launch_tiles(const Call<Real>& call, TileChoice tile, const Context& context) {
  const Problem& problem = call.problem;
  Tiling<Real> tiling = {problem,
                         {call.down.source, call.along.source},
                         tile.rows,
                         tile.columns,
                         tile.columns + 2 * problem.along.radius + 1,
                         ceil_div(problem.down.outputs, tile.rows),
                         ceil_div(problem.along.outputs, tile.columns),
                         std::abs(problem.input.channel) < std::abs(problem.input.column) ||
                             std::abs(problem.output.channel) < std::abs(problem.output.column),
                         {}};
  Real* along = std::copy(call.down.values.begin(), call.down.values.end(), tiling.taps);
  std::copy(call.along.values.begin(), call.along.values.end(), along);
  launch(context,
         KernelSpec("filter_tile", "ops/filter/gpu/tile.h", "filter::TileKernel<Real>")
             .with_real<Real>(),
         problem.images * problem.channels * tiling.bands * tiling.strips, tiling, call.buffers);
}

template <class Real>
double cost_of_lines(const Axis& axis, int lines) {
  using Kernel = LineKernel<Real>;
  const int size = size_of_window(axis);
  const double loads = size + Kernel::kRows * ceil_div<int>(size, Kernel::kChunk);
  const double tile = kGroupCost + (kMoveCost * loads + Kernel::kRows * size) * +Kernel::kColumns;
  return tile * ceil_div<int>(axis.outputs, Kernel::kRows) * ceil_div<int>(lines, Kernel::kColumns);
}

// Puts the host's taps for the columns in workspace.
template <class Real>
void store_taps(Call<Real>& call, Workspace& workspace, const Context& context) {
  const std::vector<Real>& taps = call.down.values;
  call.buffers.at[kDownTaps] = workspace.take<Real>(std::ssize(taps));
  call.down.source = {0, 1, std::is_same_v<Real, float> ? kFloat32 : kFloat64, 0};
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
         problem.images * problem.channels * pass.bands * pass.strips, pass, call.buffers);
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
void run_on_gpu(const Call<Real>& call, const Context& context) {
  if constexpr (std::is_same_v<Real, float>) {
    if (launch_columns(call, context)) return;
  }
  const Problem& problem = call.problem;
  const TileChoice fused = choose_tile<Real>(problem.down, problem.along);
  if (fused.cost <= cost_of_lines<Real>(problem.down, problem.along.inputs) +
                        cost_of_lines<Real>(problem.along, problem.down.outputs)) {
    return launch_tiles(call, fused, context);
  }
  Workspace workspace(context);
  auto [down, along] = split_axes(call, workspace, true);
  launch_lines(down, workspace, context);
  transpose(along);
  launch_lines(along, workspace, context);
}

template void run_on_gpu(const Call<float>&, const Context&);
template void run_on_gpu(const Call<double>&, const Context&);

}  // namespace halofuse::filter
