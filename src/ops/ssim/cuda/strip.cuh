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
#include "ops/ssim/cuda/strip_sums.cuh"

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
            min<int>(end - at, problem_.extents.rows - top),
            static_cast<int>(blockIdx.x - (at - top) / grid_.chunk_rows)};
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
  static __device__ void columns_meet() { cuda::wait_at(kMostCrews + 1, kStripColumns); }

  __device__ void walk_rows(const Strip& strip, int warp) const {
    const int lane = thread_ % kWarpSize;
    const int advance = compiler_keep_uniform(grid_.crews * kBatchRows);
    const int first = strip.top - kHalo;
    const RowIo<Shape> io(problem_, buffers_, grid_, strip, lane);
    typename RowIo<Shape>::Inputs inputs = {};
    bool has_pixels = io.fetch_inputs(first + warp, inputs);
    meet();

    const RowWarp<Shape> worker(problem_, grid_.taps, io, strip.left, shared_, lane);
    const bool wants_l1 =
        !Shape::kUpstreamMap && (problem_.l1_factor != 0 || present(problem_.l1_term));
    const int top = compiler_keep_uniform(strip.top);
    const int height = compiler_keep_uniform(strip.height);
    const int crew = compiler_keep_uniform(warp / kBatchRows);
    const int end = compiler_keep_uniform(first + batch_count(strip) * kBatchRows);
    RunningSum l1;
    HF_NO_UNROLL
    for (int row = first + warp, place = warp; row < end + 2 * advance;
         row += advance, place ^= advance) {
      typename Shape::Row& cells = shared_.rows[place];
      if (row >= top - kHalo + advance) swap_batches(crew);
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
      if (row >= end) {
        // The crew's last swap is still to come, and shows this to the column threads.
        if (row < end + advance) shared_.l1_sums[warp * kWarpSize + lane] = l1.value();
        continue;
      }
      if (!has_pixels) io.clear(inputs);
      worker.stage(has_pixels, inputs, cells, wants_l1 && within(row - top, height), l1);
      has_pixels = io.fetch_inputs(row + advance, inputs);
      worker.filter_moments(cells);
    }
  }

  __device__ void walk_columns(const Strip& strip) const {
    // The first warps sample a shift for each channel; the last do all else for a channel each.
    static_assert(ceil_div(kChannels * kShiftSamples, kWarpSize) + kChannels <= kColumnWarps);
    const int channel = kColumnWarps - 1 - warp_;
    const int lane = thread_ % kWarpSize;
    const bool sums = channel < kChannels && !Shape::kUpstreamMap && has_results(problem_);
    const SumWarp<Shape> summer(problem_, buffers_, grid_, shared_, channel, lane);
    if (warp_ * kWarpSize < kChannels * kShiftSamples) sample_shifts(strip);
    if (channel < kChannels && lane == 0) {
      if (sums) summer.prepare(strip);
      prepare_channel(strip, channel);
    }
    meet();

    ColumnThread<Shape> worker(problem_, buffers_, grid_, strip, shared_, thread_);
    const int first = ColumnThread<Shape>::first_row(strip);
    const int end = first + batch_count(strip) * kBatchRows;
    int buffer = 0;
    HF_NO_UNROLL
    for (int row = first; row < end; row += kBatchRows) {
      swap_batches(buffer & (grid_.crews - 1));
      worker.run(&shared_.rows[buffer * kBatchRows], row);
      buffer = (buffer + 1) & (2 * grid_.crews - 1);
    }
    // Each crew still has to take back its last batch. The sums leave while it finishes that.
    for (int i = 0; i < grid_.crews; ++i) swap_batches((buffer + i) & (grid_.crews - 1));
    shared_.dissimilarities[thread_] = worker.dissimilarity();
    columns_meet();
    if (sums) summer.hand_in();
  }

  // The whole block waits for the general code that samples a channel. Given constants for its
  // switches, that code has fewer jumps to fetch, and loads x and y together. No copy is made.
  __device__ Problem<float> problem_with_known_types() const {
    Problem<float> problem = problem_;
    if (Shape::known_type(kXStream) != kAbsent) problem.x.type = Shape::known_type(kXStream);
    if (Shape::known_type(kYStream) != kAbsent) problem.y.type = Shape::known_type(kYStream);
    if (!Shape::kMasked) problem.mask.type = kAbsent;
    problem.multiplier.type = kAbsent;
    return problem;
  }

  // Half a warp samples each channel.
  __device__ void sample_shifts(const Strip& strip) const {
    const Problem<float> problem = problem_with_known_types();
    const int channel = thread_ / kShiftSamples;
    const int sample = thread_ % kShiftSamples;
    const Plane plane = {strip.plane.image, strip.plane.channel + channel};
    const float range = range_of(problem, buffers_, plane);
    if (channel < kChannels) {
      const Span columns = {strip.left + strip.owned.first, strip.owned.count};
      store_sample(shared_.samples[channel], sample,
                   sample_box(problem, buffers_, range, plane, {0, 1}, {strip.top, strip.height},
                              columns, sample));
    }
    __syncwarp();
    if (channel >= kChannels || sample != 0) return;
    shared_.channels[channel].shift =
        choose_shift(problem, buffers_, range, plane, shared_.samples[channel]);
  }

  __device__ void prepare_channel(const Strip& strip, int channel) const {
    const Plane plane = {strip.plane.image, strip.plane.channel + channel};
    const float range = range_of(problem_, buffers_, plane);
    Weights<float> weights = weights_of(problem_, buffers_, plane, range);
    if constexpr (Shape::kMasked) weights.ssim /= grid_.taps.scale;  // 1 / coverage brings it in
    typename Shape::ChannelFacts& facts = shared_.channels[channel];
    facts.stabilisers = stabilisers_of(problem_, range);
    facts.weights = weights;
    facts.range = range;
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
