// Cuts a call into blocks of the tuned kernel, and launches it.
#pragma once

#include <algorithm>
#include <limits>

#include "ops/ssim/strip.cuh"
#include "ops/ssim/strip_variants.cuh"

namespace halofuse::ssim {

// Chooses the share (see StripGrid). Smaller shares fill the GPU better, but each piece pays for
// its halo rows. Blocks take equally long, so the time is the batches in a block times the blocks
// on the busiest multiprocessor. One block alone there cannot hide its latencies.
template <class Shape>
void choose_share(int64_t strips, int rows, int multiprocessors, bool may_straddle,
                  StripGrid& grid) {
  constexpr int kRowsToStart = 6;
  double least_time = std::numeric_limits<double>::infinity();
  const auto consider = [&](int share, int strip_rows, int pieces_in_block) {
    const int64_t blocks = ceil_div<int64_t>(strips * strip_rows, share);
    const int64_t busiest = ceil_div<int64_t>(blocks, multiprocessors);
    const int walked = pieces_in_block == 1
                           ? ceil_div(share + 2 * Shape::kInputHalo, Shape::kRows) * Shape::kRows
                           : share + pieces_in_block * (2 * Shape::kInputHalo + Shape::kRows / 2);
    const double time = (walked + pieces_in_block * kRowsToStart) *
                        (static_cast<double>(busiest) + (busiest % 2 == 1 ? 0.4 : 0));
    if (time >= least_time) return;
    least_time = time;
    grid.share = share;
    grid.strip_rows = strip_rows;
    grid.total_rows = static_cast<int>(strips * strip_rows);
    grid.pieces = ceil_div(strip_rows, share) + (pieces_in_block == 1 ? 0 : 1);
  };

  const int fewest = ceil_div(rows, Shape::kMostOwnedRows);
  for (int pieces = fewest; pieces <= std::min(fewest + multiprocessors, ceil_div(rows, 4));
       ++pieces) {
    const int share = ceil_div(rows, pieces);
    consider(share, ceil_div(rows, share) * share, 1);
  }
  const int64_t wave = int64_t{multiprocessors} * Shape::kBlocksPerMultiprocessor;
  const int64_t waves = ceil_div(strips * rows, wave * Shape::kMostOwnedRows);
  const auto share = static_cast<int>(ceil_div(strips * rows, waves * wave));
  if (may_straddle) consider(share, rows, ceil_div(share, rows) + 1);
}

template <class Shape>
bool launch_shape(Call<float>& call, StripGrid grid) {
  const Problem<float>& problem = call.problem;
  const auto attribute = [&](cudaDeviceAttr which) {
    return cuda::device_attribute(call.context.device_index, which);
  };
  grid.strips = ceil_div(problem.extents.columns, Shape::kOwned);
  const int64_t strips = call.planes() / Shape::kChannels * grid.strips;
  constexpr int kSharedBytes = sizeof(typename Shape::Shared);
  if (2 * strips * problem.extents.rows > std::numeric_limits<int>::max() ||
      kSharedBytes > attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)) {
    return false;
  }
  grid.channel_groups = static_cast<int>(problem.extents.channels / Shape::kChannels);
  // Blocks that read different channels of the same cache lines must stay abreast.
  const bool may_straddle = grid.channel_groups == 1 || !is_interleaved(problem);
  choose_share<Shape>(strips, problem.extents.rows, attribute(cudaDevAttrMultiProcessorCount),
                      may_straddle, grid);
  call.reserve_partials(int64_t{grid.strips} * grid.pieces, int64_t{grid.strips} * grid.pieces);
  cuda::launch_kernel(call.context, strip_kernel<Shape>,
                      {ceil_div(grid.total_rows, grid.share), Shape::kThreads, kSharedBytes},
                      problem, call.buffers, grid);
  return true;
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
bool launch_with_gradients(Call<float>& call, const StripGrid& grid) {
  if constexpr (Radius == 5 && Gradients < 2) {
    if (is_dense(grid, Channels)) {
      return launch_shape<StripShape<Radius, Channels, Gradients, Masked, true>>(call, grid);
    }
  }
  return launch_shape<StripShape<Radius, Channels, Gradients, Masked, false>>(call, grid);
}

template <int Radius, int Channels, bool Masked>
bool launch_variant(Call<float>& call, const StripGrid& grid) {
  if (present(call.problem.grad_y))
    return launch_with_gradients<Radius, Channels, 2, Masked>(call, grid);
  if (present(call.problem.grad_x))
    return launch_with_gradients<Radius, Channels, 1, Masked>(call, grid);
  return launch_with_gradients<Radius, Channels, 0, Masked>(call, grid);
}

}  // namespace halofuse::ssim
