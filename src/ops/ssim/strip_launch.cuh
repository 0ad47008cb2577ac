// Cuts a call into blocks of the tuned kernel, and launches it.
#pragma once

#include <algorithm>
#include <limits>

#include "ops/ssim/call.h"
#include "ops/ssim/strip.cuh"

namespace halofuse::ssim {

// More segments fill the GPU better, but each pays for its halo rows. Blocks take equally long, so
// the time is the batches in a block times the blocks on the busiest multiprocessor. One block
// alone there cannot hide its latencies, and takes most of the time of two.
template <class Shape>
StripGrid choose_grid(const Extents& extents, int multiprocessors) {
  constexpr int kMostSegments = 256;
  constexpr double kStartUpBatches = 1;
  StripGrid grid = {ceil_div(extents.columns, Shape::kOwned), 1, extents.rows,
                    static_cast<int>(extents.channels / Shape::kChannels)};
  const int64_t strips = extents.images * grid.channel_groups * grid.strips;
  double least_time = std::numeric_limits<double>::infinity();
  for (int segments = 1; segments <= std::min(kMostSegments, ceil_div(extents.rows, 4));
       ++segments) {
    const int rows = ceil_div(extents.rows, segments);
    const int64_t busiest = ceil_div<int64_t>(strips * segments, multiprocessors);
    const double batches = ceil_div(rows + 2 * Shape::kInputHalo, Shape::kRows) + kStartUpBatches;
    const double time = batches * (static_cast<double>(busiest) + (busiest % 2 == 1 ? 0.4 : 0));
    if (time >= least_time) continue;
    least_time = time;
    grid.segment_rows = rows;
    grid.segments = ceil_div(extents.rows, rows);
  }
#ifdef HF_TUNING
  if (const char* forced = getenv("HF_SEGMENTS")) {
    grid.segment_rows = ceil_div(extents.rows, atoi(forced));
    grid.segments = ceil_div(extents.rows, grid.segment_rows);
  }
#endif
  return grid;
}

template <class Shape>
void launch_shape(Call<float>& call) {
  const Extents& extents = call.problem.extents;
  const StripGrid grid = choose_grid<Shape>(
      extents, cuda::device_attribute(call.context.device_index, cudaDevAttrMultiProcessorCount));
  const int64_t tiles = int64_t{grid.strips} * grid.segments;
  call.reserve_partials(tiles, tiles);
  static_assert(sizeof(typename Shape::Shared) <= 65536, "the most that sm_75 gives a block");
  cuda::launch_kernel(call.context, strip_kernel<Shape>,
                      {extents.images * grid.channel_groups * tiles, Shape::kThreads,
                       sizeof(typename Shape::Shared)},
                      call.problem, call.buffers, grid);
}

template <int Radius, int Channels, bool Masked>
void launch_variant(Call<float>& call) {
  if (present(call.problem.grad_y))
    return launch_shape<StripShape<Radius, Channels, 2, Masked>>(call);
  if (present(call.problem.grad_x))
    return launch_shape<StripShape<Radius, Channels, 1, Masked>>(call);
  launch_shape<StripShape<Radius, Channels, 0, Masked>>(call);
}

// Interleaved images have kernels for the default window only; the planar ones read them too, at
// the price of partly used cache sectors. A C of 2 does well enough that way.
template <bool Masked>
void launch_for_layout(Call<float>& call) {
  const Problem<float>& problem = call.problem;
  if (problem.radius == 3) return launch_variant<3, 1, Masked>(call);
  if (problem.radius == 4) return launch_variant<4, 1, Masked>(call);
  const bool interleaved = std::abs(problem.x.channel) < std::abs(problem.x.column);
  const int64_t channels = interleaved ? problem.extents.channels : 1;
  if (channels == 3) return launch_variant<5, 3, Masked>(call);
  if constexpr (!Masked) {
    if (channels == 4) return launch_variant<5, 4, Masked>(call);
    if (channels == 5) return launch_variant<5, 5, Masked>(call);
  }
  launch_variant<5, 1, Masked>(call);
}

// Compiled apart, in strip_masked.cu, so that the two halves build in parallel.
extern template void launch_for_layout<true>(Call<float>&);

}  // namespace halofuse::ssim
