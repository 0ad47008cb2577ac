// The launches on CUDA and Metal.
#include "backends/gpu.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <type_traits>
#include <utility>

#include "core/workspace.h"
#include "ops/filter/call.h"
#include "ops/filter/gpu/tile.h"

namespace halofuse::filter {
namespace {

struct TileChoice {
  int rows = 0;
  int columns = 0;
  double cost = std::numeric_limits<double>::infinity();  // stays so if no tile fits
};

// The tile that covers a plane in the fewest instructions, roughly counted.
template <class Real>
TileChoice choose_tile(const Axis& down, const Axis& along) {
  constexpr double kMoveCost = 16;
  constexpr double kGroupCost = 100 * kGroupSize;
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
                         {{call.down.first, call.down.stride, call.down.type},
                          {call.along.first, call.along.stride, call.along.type}},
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
  launch<TileKernel<Real>>(context, "filter_tile",
                           problem.images * problem.channels * tiling.bands * tiling.strips, tiling,
                           call.buffers);
}

Axis unfiltered(int32_t size) { return {size, size, 0, 0, kZeros, kZeros}; }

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
  if constexpr (kWithCuda && std::is_same_v<Real, float>) {
    if (launch_columns(call, context)) return;
  }
  const Problem& problem = call.problem;
  const Axis same_columns = unfiltered(problem.along.inputs);
  const Axis same_rows = unfiltered(problem.down.outputs);
  const TileChoice fused = choose_tile<Real>(problem.down, problem.along);
  const TileChoice down = choose_tile<Real>(problem.down, same_columns);
  const TileChoice along = choose_tile<Real>(same_rows, problem.along);
  if (fused.rows > 0 && fused.cost <= down.cost + along.cost)
    return launch_tiles(call, fused, context);

  // The halos outgrow the tile, so each axis takes a pass, with planar workspace between them.
  const int64_t plane = int64_t{same_rows.outputs} * same_columns.outputs;
  const Layout between = {
      problem.channels * plane, plane, 0,
      same_columns.outputs,     1,     std::is_same_v<Real, float> ? kFloat32 : kFloat64};
  Workspace workspace(context);
  Call<Real> first = call;
  Call<Real> second = call;
  first.problem.output = second.problem.input = between;
  first.buffers.at[kOutput] = second.buffers.at[kInput] =
      workspace.take<Real>(problem.images * between.image);
  first.problem.along = same_columns;
  second.problem.down = same_rows;
  first.along = second.down = {{1}};
  launch_tiles(first, down, context);
  if (along.rows > 0) return launch_tiles(second, along, context);
  // The widest windows of float64 fit only in a tall tile.
  transpose(second);
  launch_tiles(second, choose_tile<Real>(second.problem.down, second.problem.along), context);
}

template void run_on_gpu(const Call<float>&, const Context&);
template void run_on_gpu(const Call<double>&, const Context&);

}  // namespace halofuse::filter
