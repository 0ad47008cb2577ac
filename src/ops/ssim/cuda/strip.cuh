// The tuned CUDA kernel: value and gradient in one pass, writing nothing but the gradient.
//
// A block walks down a strip of 256 window centres in batches of four rows. Its warps have one of
// two jobs, of about equal length, and pass the batches between them through a ring of buffers.
//
//   Row warps, one to a row:  finish the gradient of the batch in a buffer, then put a new batch in
//                             its place and filter its moments along the rows.
//   Column threads, one to a column:  filter the moments down the column, evaluate each window, and
//                                     filter its slopes down the column.
//
// So the vertical filters have the registers of the column threads to themselves, the row warps
// have room to load a batch ahead, and the multiply-adds of one fill the other's waits for memory.
// Two crews of row warps take alternate batches, half a round apart, so they seldom wait at once.
//
// A strip pays for its top and bottom halos once however tall it is, and with the horizontal
// filters first and last, only the loads see the full 2 * radius of side halo. The kernel is bound
// by instruction issue: 140 of its 225 instructions an element are the filters'.
//
// Reflect padding costs nothing in the loops. With a symmetric window, the centres beyond an edge
// are mirror images of those inside, and filtering their slopes too is the fold that the adjoint
// needs. An edge is its own mirror image, so an edge centre counts twice and an edge pixel half.
#pragma once

#include "ops/ssim/cuda/strip_columns.cuh"

namespace halofuse::ssim {

template <class Shape>
class StripBlock {
  static constexpr bool kHasGradient = Shape::kGradients > 0;
  static constexpr int kChannels = Shape::kChannels;
  static constexpr int kHalo = Shape::kInputHalo;
  static constexpr int kColumnWarps = kStripColumns / kWarpSize;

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
    const unsigned end = min<unsigned>((blockIdx.x + 1) * grid_.chunk_rows, grid_.total_rows);
    for (unsigned at = blockIdx.x * grid_.chunk_rows; at < end;
         at += grid_.strip_rows - at % grid_.strip_rows) {
      const Strip strip = strip_at(at, end);
      if (strip.height <= 0) continue;
      if (warp_ < kColumnWarps) {
        walk_columns(strip);
        if (!Shape::kUpstreamMap && has_results(problem_)) write_sums(compiler_no_hoist(at), end);
      } else {
        walk_rows(strip, warp_ - kColumnWarps);
      }
    }
  }

 private:
  // Channels vary fastest: where they share cache lines, their blocks run at the same time.
  __device__ Strip strip_at(unsigned at, unsigned end) const {
    const unsigned index = at / grid_.strip_rows;
    const unsigned place = index / grid_.channel_groups;
    const auto across = static_cast<int>(place % grid_.strips);
    const auto top = static_cast<int>(at % grid_.strip_rows);
    const int left = across * Shape::kStride - Shape::kInset;
    const int first = across == 0 ? Shape::kInset : Shape::kCentreHalo;
    const int last = across + 1 == grid_.strips ? problem_.extents.columns - left
                                                : Shape::kCentreHalo + Shape::kStride;
    return {{place / grid_.strips, index % grid_.channel_groups},
            left,
            {first, last - first},
            top,
            min<int>(end - at, problem_.extents.rows - top)};
  }

  static __device__ int batch_count(const Strip& strip) {
    return ceil_div(strip.height + 2 * kHalo, kBatchRows);
  }

  // The column threads meet each crew in turn: they take the batch that it has just filled, and it
  // takes back the one before, which they have finished. One barrier for both is quicker than a
  // pair that lets either side run ahead, and racecheck can follow it.
  static __device__ void swap_batches(int crew) {
    cuda::wait_at(crew, kCrewThreads + kStripColumns);
  }
  static __device__ void meet() { cuda::wait_at(kMostCrews, blockDim.x); }

  __device__ void walk_rows(const Strip& strip, int warp) const {
    const int lane = thread_ % kWarpSize;
    const int advance = grid_.crews * kBatchRows;
    const int first = strip.top - kHalo;
    const RowIo<Shape> io(problem_, buffers_, grid_, strip, lane);
    typename RowIo<Shape>::Inputs inputs = {};
    bool has_pixels = io.fetch_inputs(first + warp, inputs);
    meet();

    const RowWarp<Shape> worker(problem_, grid_.taps, io, strip.left, shared_, lane);
    const bool wants_l1 =
        !Shape::kUpstreamMap && (problem_.l1_factor != 0 || present(problem_.l1_term));
    const int top = compiler_keep_in_register(strip.top);
    const int height = compiler_keep_in_register(strip.height);
    const int first_swap = compiler_keep_in_register(first + advance);
    const int end = compiler_keep_in_register(first + batch_count(strip) * kBatchRows);
    const int in_batch = compiler_keep_in_register(warp % kBatchRows);
    RunningSum l1;
    HF_NO_UNROLL
    for (int row = first + warp, buffer = warp / kBatchRows; row < end + 2 * advance;
         row += advance, buffer ^= grid_.crews) {
      typename Shape::Row& cells = shared_.batches[buffer][in_batch];
      if (row >= first_swap) swap_batches(warp / kBatchRows);
      if constexpr (kHasGradient) {
        const int finished = row - 2 * advance - kHalo;
        if (within(finished - top, height)) {
          // Only a small window's filter leaves registers for the upstream map to arrive in.
          typename RowIo<Shape>::Outputs outputs = io.fetch_outputs(finished);
          if constexpr (Shape::kRadius < 5) io.fetch_upstream(finished, outputs);
          worker.filter_slopes(cells);
          if constexpr (Shape::kRadius == 5) io.fetch_upstream(finished, outputs);
          worker.store_gradients(finished, outputs, cells);
        }
      }
      if (row >= end) continue;
      if (!has_pixels) io.clear(inputs);
      worker.stage(has_pixels, inputs, cells, wants_l1 && within(row - top, height), l1);
      has_pixels = io.fetch_inputs(row + advance, inputs);
      worker.filter_moments(cells);
    }
    shared_.l1_sums[warp * kWarpSize + lane] = l1.value();
    meet();
  }

  __device__ void walk_columns(const Strip& strip) const {
    prepare_channels(strip);
    meet();

    ColumnThread<Shape> worker(problem_, buffers_, grid_, strip, shared_, thread_);
    const int first = ColumnThread<Shape>::first_row(strip);
    const int end = first + batch_count(strip) * kBatchRows;
    int buffer = 0;
    HF_NO_UNROLL
    for (int row = first; row < end; row += kBatchRows) {
      swap_batches(buffer & (grid_.crews - 1));
      worker.run(shared_.batches[buffer], row);
      buffer = (buffer + 1) & (2 * grid_.crews - 1);
    }
    // Each crew still has to take back its last batch.
    for (int i = 0; i < grid_.crews; ++i) swap_batches((buffer + i) & (grid_.crews - 1));
    shared_.dissimilarities[thread_] = worker.dissimilarity();
    meet();
  }

  // Half a warp samples each channel.
  __device__ void prepare_channels(const Strip& strip) const {
    const int channel = thread_ / kShiftSamples;
    const int sample = thread_ % kShiftSamples;
    if (warp_ * kWarpSize >= kChannels * kShiftSamples) return;
    const Plane plane = {strip.plane.image, strip.plane.channel + channel};
    const float range = range_of(problem_, buffers_, plane);
    if (channel < kChannels) {
      const Span columns = {strip.left + strip.owned.first, strip.owned.count};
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

  // A warp sums each channel. A column's channel follows from its index, and a row warp's sum's
  // from its lane. The piece that ends a strip clears the sums that the strip lacks.
  __device__ void write_sums(unsigned at, unsigned end) const {
    const int lane = thread_ % kWarpSize;
    const int channel = warp_;
    if (channel >= kChannels) return;
    const Strip strip = strip_at(at, end);
    Pair<float> sums = {0, 0};
    HF_UNROLL
    for (int warp = 0; warp < kColumnWarps; ++warp) {
      const int i = warp * kWarpSize + lane;
      if (i % kChannels == channel) sums.first += shared_.dissimilarities[i];
      if (warp < grid_.crews * kBatchRows && lane % kChannels == channel)
        sums.second += shared_.l1_sums[i];
    }
    HF_UNROLL
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      sums.first += __shfl_xor_sync(~0U, sums.first, distance);
      sums.second += __shfl_xor_sync(~0U, sums.second, distance);
    }
    const int piece = static_cast<int>(blockIdx.x - (at - strip.top) / grid_.chunk_rows) + lane;
    const bool ends_strip = strip.top + strip.height == problem_.extents.rows;
    if (lane > 0 && !(ends_strip && piece < grid_.pieces)) return;
    const int64_t plane = index_of(problem_.extents, strip.plane) + channel;
    const int64_t index =
        int64_t{(strip.left + Shape::kInset) / Shape::kStride} * grid_.pieces + piece;
    write_partial(problem_.dissimilarity_sums, buffers_, plane, index, lane == 0 ? sums.first : 0);
    write_partial(problem_.l1_sums, buffers_, plane, index,
                  lane == 0 ? sums.second / range_of(problem_, buffers_, strip.plane) : 0);
  }

  const Problem<float>& problem_;
  const Buffers& buffers_;
  const StripGrid& grid_;
  typename Shape::Shared& shared_;
  int thread_;
  int warp_;
};

template <class Shape>
__global__ void __launch_bounds__(kStripColumns + kMostCrews * kCrewThreads, 1)
    strip_kernel(const __grid_constant__ Problem<float> problem,
                 const __grid_constant__ Buffers buffers, const __grid_constant__ StripGrid grid) {
  cuda::await_earlier_work();
  StripBlock<Shape>(problem, buffers, grid).run();
}

}  // namespace halofuse::ssim
