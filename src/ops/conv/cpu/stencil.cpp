#include "ops/conv/cpu/stencil.h"

#include <algorithm>
#include <thread>

#include "backends/cpu/team.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/math.h"

namespace halofuse::conv {
namespace {

// Enough that the threads finish together. Each task starts with cold caches, so no more.
int64_t tasks_for_threads(const Context& context) {
  static const int64_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  return 8 * (context.threads > 0 ? context.threads : cores);
}

// The tiles are cut into parts if the channels alone would make fewer than `tasks`.
template <class Real>
CpuTiling cpu_tiling(const Stencil& stencil, int64_t tasks, const Context& context) {
  const int lanes = HF_CHOOSE(context, stencil_lanes<Real>)();
  // Lanes along the channels spare an interleaved image its transposition. A large kernel repays
  // that, and would not fit the cache with so many planes.
  constexpr int kMostInterleavedTaps = 15 * 15;
  const bool interleaved = has_packed_channels(stencil.windows[0].layout) &&
                           2 * stencil.channels > lanes &&
                           tap_count(stencil) <= kMostInterleavedTaps;
  constexpr int kPlanarCells = kCpuTallestTile * 96;
  CpuTiling tiling{};
  tiling.planes = interleaved ? lanes : 1;
  const int tallest = interleaved ? kCpuTallestTile / 2 : kCpuTallestTile;
  tiling.size.rows =
      even_chunk(ceil_div(stencil.size.rows, kCpuBand), tallest / kCpuBand) * kCpuBand;
  const int widest = kPlanarCells / tiling.size.rows;
  tiling.size.columns =
      interleaved ? even_chunk(stencil.size.columns, 32)
                  : even_chunk(ceil_div(stencil.size.columns, lanes), widest / lanes) * lanes;
  tiling.count = {ceil_div(stencil.size.rows, tiling.size.rows),
                  ceil_div(stencil.size.columns, tiling.size.columns)};
  // Two threads must not write to one cache line of an interleaved image.
  const int64_t unit = interleaved ? 64 / sizeof(Real) : 1;
  tiling.set_size =
      std::max<int64_t>(stencil.channels / (unit * tasks_for_threads(context)), 1) * unit;
  tiling.sets = ceil_div(stencil.channels, tiling.set_size);
  tiling.tiles = stencil.images * tiling.count.rows * tiling.count.columns;
  tiling.parts = std::min(tiling.tiles, ceil_div(tasks, ceil_div(stencil.channels, unit)));
  tiling.centre_pitch = tiling.size.columns * tiling.planes;
  tiling.window_pitch =
      ceil_div((tiling.size.columns + stencil.taps.columns - 1) * tiling.planes, lanes) * lanes;
  tiling.centre_cells = tiling.size.rows * tiling.centre_pitch;
  tiling.window_cells = (tiling.size.rows + stencil.taps.rows - 1) * tiling.window_pitch;
  tiling.tap_cells = tap_count(stencil) * lanes;
  return tiling;
}

template <class Formula, class Real>
void run_on_cpu(CpuStencilKernel kernel, const Stencil& stencil, const CpuTiling& tiling,
                const Buffers& buffers, const Context& context) {
  const double work =
      static_cast<double>(stencil.channels * position_count(stencil)) * (tap_count(stencil) + 32);
  cpu::run_tasks(context, "conv_stencil", tiling.sets * tiling.parts, work,
                 sizeof(Real) * scratch_cells<Formula>(tiling), [&](int64_t task, void* scratch) {
                   kernel(stencil, tiling, buffers, task, scratch);
                 });
}

}  // namespace

template <class Formula>
void filter_on_cpu(const Stencil& stencil, const Buffers& buffers, const Context& context) {
  const int64_t tasks = tasks_for_threads(context);  // A filter's bits do not depend on its parts.
  with_real(is_double(stencil), [&]<class Real>(Real) {
    run_on_cpu<Formula, Real>(HF_CHOOSE(context, stencil_filter<Formula>)(is_double(stencil)),
                              stencil, cpu_tiling<Real>(stencil, tasks, context), buffers, context);
  });
}

template <class Formula>
PartialSums correlate_on_cpu(const Stencil& stencil, Buffers buffers, Workspace& workspace,
                             const Context& context) {
  return with_real(is_double(stencil), [&]<class Real>(Real) {
    const CpuTiling tiling = cpu_tiling<Real>(stencil, kCpuTasks, context);
    const PartialSums sums =
        PartialSums::take<Real>(workspace, tiling.parts, part_size(stencil, Formula::kSumCount));
    buffers.at[kSums] = sums.memory;
    run_on_cpu<Formula, Real>(HF_CHOOSE(context, stencil_correlation<Formula>)(is_double(stencil)),
                              stencil, tiling, buffers, context);
    return sums;
  });
}

template void filter_on_cpu<Depthwise>(const Stencil&, const Buffers&, const Context&);
template void filter_on_cpu<Integrated>(const Stencil&, const Buffers&, const Context&);
template void filter_on_cpu<SrcGradient>(const Stencil&, const Buffers&, const Context&);
template void filter_on_cpu<DestGradient>(const Stencil&, const Buffers&, const Context&);
template PartialSums correlate_on_cpu<WeightGradient>(const Stencil&, Buffers, Workspace&,
                                                      const Context&);
template PartialSums correlate_on_cpu<PositionGradients>(const Stencil&, Buffers, Workspace&,
                                                         const Context&);

}  // namespace halofuse::conv
