// The tuned CUDA kernel: value and gradient in one pass, writing nothing but the gradient.
//
// A block walks down a strip of 256 window centres, eight rows at a time, in two phases.
//
//   Row phase, a warp to a row:  finish the gradient of a row from the last batch, then load a new
//                                row and filter its moments along it.
//   Column phase, a thread to a column:  filter the moments down the column, evaluate each window,
//                                and filter its slopes down the column.
//
// The vertical filters live in registers, so a strip pays for its top and bottom halos once however
// tall it is. With the horizontal filters first and last, only the loads see the full 2 * radius
// of side halo. The kernel is bound by instruction issue: 140 of its instructions an element are
// the filters' multiply-adds, whose taps are operands in uniform registers.
//
// Reflect padding costs nothing in the loops. With a symmetric window, the centres beyond an edge
// are mirror images of those inside, and filtering their slopes too is the fold that the adjoint
// needs. An edge is its own mirror image, so an edge centre counts twice and an edge pixel half.
#pragma once

#include "ops/ssim/strip_columns.cuh"

namespace halofuse::ssim {

template <class Shape>
class StripBlock {
  static constexpr bool kHasGradient = Shape::kGradients > 0;
  static constexpr int kChannels = Shape::kChannels;
  static constexpr int kRows = Shape::kRows;
  static constexpr int kHalo = Shape::kInputHalo;

 public:
  __device__ StripBlock(const Problem<float>& problem, const Buffers& buffers,
                        const StripGrid& grid)
      : problem_(problem),
        buffers_(buffers),
        grid_(grid),
        shared_(cuda::dynamic_shared<typename Shape::Shared>()),
        thread_(static_cast<int>(threadIdx.x)),
        warp_(__shfl_sync(~0U, thread_ / kWarpSize, 0)) {}  // so that it is known to be uniform

  __device__ void run() const {
    const unsigned end = lesser<unsigned>((blockIdx.x + 1) * grid_.share, grid_.total_rows);
    for (unsigned at = blockIdx.x * grid_.share; at < end;
         at += grid_.strip_rows - at % grid_.strip_rows) {
      const Strip strip = strip_at(at, end);
      walk(strip);
      if (has_results(problem_)) write_sums(opaque(at), end);
    }
  }

 private:
  // Channels vary fastest: where they share cache lines, their blocks run at the same time.
  __device__ Strip strip_at(unsigned at, unsigned end) const {
    const unsigned index = at / grid_.strip_rows;
    const unsigned place = index / grid_.channel_groups;
    const auto top = static_cast<int>(at % grid_.strip_rows);
    return {{place / grid_.strips, index % grid_.channel_groups},
            static_cast<int>(place % grid_.strips) * Shape::kOwned,
            top,
            lesser<int>(end - at, problem_.extents.rows - top)};
  }

  __device__ void walk(const Strip& strip) const {
    const int lane = thread_ % kWarpSize;
    const RowIo<Shape> io(problem_, grid_, shared_.lanes, lane);
    const RowPhase<Shape> rows(problem_, grid_.taps, io, strip.left, shared_, warp_, lane);
    ColumnPhase<Shape> columns(grid_.taps, shared_, thread_);
    __syncthreads();
    io.prepare(buffers_, strip, warp_);
    __syncthreads();
    typename RowIo<Shape>::Inputs inputs = io.fetch_inputs(strip.top - kHalo + warp_);
    prepare_weights(strip);
    prepare_channels(strip);
    __syncthreads();

    for (int done = 0; done < strip.height + 2 * kHalo; done += kRows) {
      const int row = done + warp_ - kHalo;  // counted from the top of the piece
      const int next = strip.top + row + kRows;
      const float l1 = rows.stage(inputs);
      if (within(row, strip.height)) accumulate(shared_.l1_sums[thread_], l1);
      if constexpr (kHasGradient) {
        io.prefetch(next);  // There are no registers to spare for the row itself.
      } else {
        inputs = io.fetch_inputs(next);
      }
      rows.filter_moments();

      __syncthreads();
      columns.run(done);
      __syncthreads();

      if constexpr (kHasGradient) {
        const int finished = strip.top + row - kHalo;
        if (within(row - kHalo, strip.height)) {
          rows.filter_slopes();
          rows.store_gradients(finished, io.fetch_owned(finished));
        }
        inputs = io.fetch_inputs(next);
      }
    }
  }

  __device__ void prepare_weights(const Strip& strip) const {
    const Extents& extents = problem_.extents;
    HF_UNROLL
    for (int first = 0; first < Shape::kMostInputRows; first += Shape::kThreads) {
      const int row = first + thread_ - kHalo - Shape::kRadius;
      const bool counts =
          within(row, strip.height) && is_centre(strip.top + row, extents.rows, problem_.margin);
      shared_.row_weights[first + thread_] = {
          counts ? 1.F : 0.F, centre_weight(problem_, strip.top + row, extents.rows)};
    }
    shared_.column_weights[thread_] = centre_weight(
        problem_, strip.left - Shape::kCentreHalo + thread_ / kChannels, extents.columns);
    for (int j = 0; j < (Shape::kMasked ? Shape::kRadius : 0); ++j)
      shared_.earlier_masks[j][thread_] = 0;
    for (int i = 0; i < Shape::kParked * Shape::kRadius; ++i) shared_.parked[i][thread_] = {0, 0};
    shared_.half_dissimilarities[thread_] = shared_.l1_sums[thread_] = {0, 0};
  }

  // Half a warp samples each channel.
  __device__ void prepare_channels(const Strip& strip) const {
    const int channel = thread_ / kShiftSamples;
    const int sample = thread_ % kShiftSamples;
    if (warp_ * kWarpSize >= kChannels * kShiftSamples) return;
    const Plane plane = {strip.plane.image, strip.plane.channel + channel};
    const float range = range_of(problem_, buffers_);
    if (channel < kChannels) {
      const Span columns = clipped_span(strip.left, Shape::kOwned, problem_.extents.columns);
      store_sample(shared_.samples[channel], sample,
                   sample_box(problem_, buffers_, range, plane, {0, 1}, {strip.top, strip.height},
                              columns, sample));
    }
    __syncwarp();
    if (channel >= kChannels || sample != 0) return;
    Weights<float> weights = weights_of(problem_, buffers_, plane, range);
    if constexpr (Shape::kMasked) weights.ssim /= grid_.taps.scale;  // 1 / coverage brings it in
    shared_.channels[channel] = {
        choose_shift(problem_, buffers_, range, plane, shared_.samples[channel]),
        stabilisers_of(problem_, range), weights, range};
  }

  // A warp sums each channel. A thread's channel follows from its index in the column phase, and
  // from its lane in the row phase. The piece that ends a strip clears the sums that it lacks.
  __device__ void write_sums(unsigned at, unsigned end) const {
    const int lane = thread_ % kWarpSize;
    const int channel = warp_;
    if (channel >= kChannels) return;
    const Strip strip = strip_at(at, end);
    Pair<float> sums = {0, 0};
    for (int i = lane; i < Shape::kThreads; i += kWarpSize) {
      const int pixel = i / kChannels - Shape::kCentreHalo;
      const bool counts = i % kChannels == channel && within(pixel, Shape::kOwned) &&
                          is_centre(strip.left + pixel, problem_.extents.columns, problem_.margin);
      sums.first += counts ? 2 * rounded(shared_.half_dissimilarities[i]) : 0;
      sums.second += lane % kChannels == channel ? rounded(shared_.l1_sums[i]) : 0;
    }
    HF_UNROLL
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      sums.first += __shfl_xor_sync(~0U, sums.first, distance);
      sums.second += __shfl_xor_sync(~0U, sums.second, distance);
    }
    const int piece = static_cast<int>(blockIdx.x - (at - strip.top) / grid_.share) + lane;
    const bool ends_strip = strip.top + strip.height == problem_.extents.rows;
    if (lane > 0 && !(ends_strip && piece < grid_.pieces)) return;
    const int64_t plane = index_of(problem_.extents, strip.plane) + channel;
    const int64_t index = int64_t{strip.left / Shape::kOwned} * grid_.pieces + piece;
    write_partial(problem_.dissimilarity_sums, buffers_, plane, index, lane == 0 ? sums.first : 0);
    write_partial(problem_.l1_sums, buffers_, plane, index, lane == 0 ? sums.second : 0);
  }

  const Problem<float>& problem_;
  const Buffers& buffers_;
  const StripGrid& grid_;
  typename Shape::Shared& shared_;
  int thread_;
  int warp_;
};

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksPerMultiprocessor)
    strip_kernel(const __grid_constant__ Problem<float> problem,
                 const __grid_constant__ Buffers buffers, const __grid_constant__ StripGrid grid) {
  StripBlock<Shape>(problem, buffers, grid).run();
}

}  // namespace halofuse::ssim
