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
void choose_segments(const Extents& extents, int multiprocessors, StripGrid& grid) {
  constexpr double kStartUpBatches = 1;
  const int64_t strips = extents.images * grid.channel_groups * grid.strips;
  const int fewest = ceil_div(extents.rows, Shape::kMostSegmentRows);
  const int most = std::min(fewest + multiprocessors, ceil_div(extents.rows, 4));
  double least_time = std::numeric_limits<double>::infinity();
  for (int segments = fewest; segments <= most; ++segments) {
    const int rows = ceil_div(extents.rows, segments);
    const int64_t busiest = ceil_div<int64_t>(strips * segments, multiprocessors);
    const double batches = ceil_div(rows + 2 * Shape::kInputHalo, Shape::kRows) + kStartUpBatches;
    const double time = batches * (static_cast<double>(busiest) + (busiest % 2 == 1 ? 0.4 : 0));
    if (time >= least_time) continue;
    least_time = time;
    grid.segment_rows = rows;
    grid.segments = ceil_div(extents.rows, rows);
  }
}

template <class Shape>
void launch_shape(Call<float>& call, StripGrid grid) {
  const Extents& extents = call.problem.extents;
  grid.strips = ceil_div(extents.columns, Shape::kOwned);
  grid.channel_groups = static_cast<int>(extents.channels / Shape::kChannels);
  choose_segments<Shape>(
      extents, cuda::device_attribute(call.context.device_index, cudaDevAttrMultiProcessorCount), grid);
  const int64_t tiles = int64_t{grid.strips} * grid.segments;
  call.reserve_partials(tiles, tiles);
  static_assert(sizeof(typename Shape::Shared) <= 65536, "the most that sm_75 gives a block");
  cuda::launch_kernel(call.context, strip_kernel<Shape>,
                      {extents.images * grid.channel_groups * tiles, Shape::kThreads,
                       sizeof(typename Shape::Shared)},
                      call.problem, call.buffers, grid);
}

inline bool is_dense(const StripGrid& grid, int channels) {
  const auto streams = {kXStream, kYStream, kGradXStream};
  return std::all_of(streams.begin(), streams.end(), [&](Stream stream) {
    const ByteStrides& strides = grid.strides[stream];
    return strides.type == kAbsent || (strides.type == kFloat32 && strides.column == 4 * channels);
  });
}

// Only the default window, with at most one gradient, is hot enough to have dense kernels too.
template <int Radius, int Channels, int Gradients, bool Masked>
void launch_with_gradients(Call<float>& call, const StripGrid& grid) {
  if constexpr (Radius == 5 && Gradients < 2) {
    if (is_dense(grid, Channels)) {
      return launch_shape<StripShape<Radius, Channels, Gradients, Masked, true>>(call, grid);
    }
  }
  launch_shape<StripShape<Radius, Channels, Gradients, Masked, false>>(call, grid);
}

template <int Radius, int Channels, bool Masked>
void launch_variant(Call<float>& call, const StripGrid& grid) {
  if (present(call.problem.grad_y)) return launch_with_gradients<Radius, Channels, 2, Masked>(call, grid);
  if (present(call.problem.grad_x)) return launch_with_gradients<Radius, Channels, 1, Masked>(call, grid);
  launch_with_gradients<Radius, Channels, 0, Masked>(call, grid);
}

// Interleaved images have kernels for the default window only; the planar ones read them too, at
// the price of partly used cache sectors. A C of 2 does well enough that way.
template <bool Masked>
void launch_for_layout(Call<float>& call, const StripGrid& grid) {
  const Problem<float>& problem = call.problem;
  if (problem.radius == 3) return launch_variant<3, 1, Masked>(call, grid);
  if (problem.radius == 4) return launch_variant<4, 1, Masked>(call, grid);
  const bool interleaved = std::abs(problem.x.channel) < std::abs(problem.x.column);
  const int64_t channels = interleaved ? problem.extents.channels : 1;
  if (channels == 3) return launch_variant<5, 3, Masked>(call, grid);
  if constexpr (!Masked) {
    if (channels == 4) return launch_variant<5, 4, Masked>(call, grid);
    if (channels == 5) return launch_variant<5, 5, Masked>(call, grid);
  }
  launch_variant<5, 1, Masked>(call, grid);
}

// Compiled apart, in strip_masked.cu, so that the two halves build in parallel.
extern template void launch_for_layout<true>(Call<float>&, const StripGrid&);

}  // namespace halofuse::ssim
