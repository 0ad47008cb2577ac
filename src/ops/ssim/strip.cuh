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
// of side halo. The kernel is bound by instruction issue: 154 of its instructions an element are
// the filters' multiply-adds, whose taps are operands straight from the constant bank.
//
// Reflect padding costs nothing in the loops. With a symmetric window, the centres beyond an edge
// are mirror images of those inside, and filtering their slopes too is the fold that the adjoint
// needs. An edge is its own mirror image, so an edge centre counts twice and an edge pixel half.
#pragma once

#include "ops/ssim/strip_rows.cuh"

namespace halofuse::ssim {

// A filter in transposed form: each multiply-add also moves its sum along, so the state needs no
// ring index and no copies.
template <class Shape>
struct ColumnFilter {
  float sums[Shape::kTaps - 1] = {};

  // Returns the output that is centred `radius` rows above this input.
  __device__ float push(const Problem<float>& problem, float value) {
    const float output = fmaf(tap_of<Shape>(problem, 0), value, sums[0]);
    HF_UNROLL
    for (int k = 1; k < Shape::kTaps - 1; ++k) {
      sums[k - 1] = fmaf(tap_of<Shape>(problem, k), value, sums[k]);
    }
    sums[Shape::kTaps - 2] = tap_of<Shape>(problem, 0) * value;
    return output;
  }
};

// How many times the slopes of the window at `index` of an axis enter the gradient.
__device__ __forceinline__ float centre_weight(const Problem<float>& problem, int index, int size) {
  if (problem.border == kReflect) return index == 0 || index == size - 1 ? 2 : 1;
  return is_centre(index, size, problem.margin) ? 1 : 0;
}

template <class Shape>
class ColumnPhase {
 public:
  __device__ ColumnPhase(const Problem<float>& problem, const Strip& strip,
                         typename Shape::Shared& shared, int thread)
      : problem_(problem),
        shared_(shared),
        pixel_(thread / Shape::kChannels),
        channel_(thread % Shape::kChannels),
        column_(strip.left - Shape::kCentreHalo + pixel_),
        stabilisers_(stabilisers_of(problem, strip.range)),
        column_weight_(centre_weight(problem, column_, problem.extents.columns)) {}

  // `done` counts the input rows of earlier batches.
  __device__ void run(int done) {
    if (Shape::kThreads % Shape::kChannels != 0 && pixel_ >= Shape::kCentres) return;
    const typename Shape::ChannelFacts facts = shared_.channels[channel_];
    const float weight = facts.weights.ssim * column_weight_;
    const int slot = Shape::slot(pixel_) + channel_;
    float sum = 0;
    HF_UNROLL
    for (int j = 0; j < Shape::kRows; ++j) {
      typename Shape::Row& row = shared_.rows[j];
      const float4 cell = row.cells[slot];
      typename Shape::RowWeights row_weights = shared_.row_weights[done + j];
      float scale = 1;
      if constexpr (Shape::kMasked) {
        scale = inverse_coverage(moments_[kCoverage].push(problem_, row.coverage[slot]));
        const float mask = delay(row.mask[Shape::slot(pixel_ + Shape::kRadius) + channel_]);
        row_weights = {row_weights.value * mask, row_weights.gradient * mask * scale};
      }
      const Similarity<float> at = similarity(
          moments_[kSum].push(problem_, cell.x) * scale,
          moments_[kDifference].push(problem_, cell.y) * scale,
          moments_[kSumSquared].push(problem_, cell.z) * scale,
          moments_[kDifferenceSquared].push(problem_, cell.w) * scale, facts.shift, stabilisers_);
      sum = fmaf(row_weights.value, at.half_dissimilarity, sum);
      if constexpr (Shape::kGradients > 0) {
        float slopes[4];
        slopes_of(at, weight * row_weights.gradient, slopes);
        HF_UNROLL
        for (int f = 0; f < Shape::kSlopes; ++f) slopes[f] = slopes_[f].push(problem_, slopes[f]);
        row.cells[slot] = {slopes[0], slopes[1], slopes[2], slopes[Shape::kSlopes - 1]};
      }
    }
    accumulate(half_dissimilarity_, sum);
  }

  __device__ float dissimilarity() const {
    const bool counts = within(pixel_ - Shape::kCentreHalo, Shape::kOwned) &&
                        is_centre(column_, problem_.extents.columns, problem_.margin);
    return counts ? 2 * rounded(half_dissimilarity_) : 0;
  }

 private:
  // Returns the value from `radius` rows earlier: the mask at the centre of the finished window.
  __device__ float delay(float value) {
    const float oldest = masks_[0];
    HF_UNROLL
    for (int k = 1; k < Shape::kRadius; ++k) masks_[k - 1] = masks_[k];
    masks_[Shape::kRadius - 1] = value;
    return oldest;
  }

  const Problem<float>& problem_;
  typename Shape::Shared& shared_;
  int pixel_;
  int channel_;
  int column_;
  Stabilisers<float> stabilisers_;
  float column_weight_;
  ColumnFilter<Shape> moments_[Shape::kMoments];
  ColumnFilter<Shape> slopes_[4];
  float masks_[Shape::kRadius] = {};
  Total<float> half_dissimilarity_ = {0, 0};
};

template <class Shape>
__device__ __forceinline__ void prepare_row_weights(const Problem<float>& problem, const Strip& strip,
                                                    typename Shape::Shared& shared, int thread) {
  HF_UNROLL
  for (int first = 0; first < Shape::kMostInputRows; first += Shape::kThreads) {
    const int i = first + thread;
    const int centre = strip.top - Shape::kInputHalo - Shape::kRadius + i;
    const bool counts = within(centre - strip.top, strip.height) &&
                        is_centre(centre, problem.extents.rows, problem.margin);
    shared.row_weights[i] = {counts ? 1.F : 0.F, centre_weight(problem, centre, problem.extents.rows)};
  }
}

// Chooses each channel's shift and weights.
template <class Shape>
__device__ __forceinline__ void prepare_channels(const Problem<float>& problem,
                                                 const Buffers& buffers, const Strip& strip,
                                                 typename Shape::Shared& shared, int thread) {
  const int channel = thread / kShiftSamples;
  const Plane plane = {strip.plane.image, strip.plane.channel + channel};
  if (channel < Shape::kChannels) {
    const Span columns = clipped_span(strip.left, Shape::kOwned, problem.extents.columns);
    store_sample(
        shared.samples[channel], thread % kShiftSamples,
        sample_box(problem, buffers, strip.range, plane, {0, 1},
                   {strip.top, strip.height}, columns, thread % kShiftSamples));
  }
  __syncwarp();
  if (channel < Shape::kChannels && thread % kShiftSamples == 0) {
    shared.channels[channel] = {choose_shift(problem, buffers, plane, shared.samples[channel]),
                                weights_of(problem, buffers, plane, strip.range)};
  }
}

// Sums each channel over the block. In the row phase a thread's channel follows from its lane, and
// in the column phase from its index.
template <class Shape>
__device__ __forceinline__ void write_sums(const Problem<float>& problem, const Buffers& buffers,
                                           const Strip& strip, int64_t tile,
                                           typename Shape::Shared& shared, int thread,
                                           Pair<float> own) {
  constexpr int kChannels = Shape::kChannels;
  auto* terms = reinterpret_cast<Pair<float>*>(shared.rows);
  __syncthreads();
  terms[thread] = own;
  __syncthreads();
  const int channel = thread / kWarpSize;
  const int lane = thread % kWarpSize;
  if (channel >= kChannels) return;
  Pair<float> sums = {0, 0};
  HF_UNROLL
  for (int i = lane; i < Shape::kThreads; i += kWarpSize) {
    if (i % kChannels == channel) sums.first += terms[i].first;
    if (lane % kChannels == channel) sums.second += terms[i].second;
  }
  HF_UNROLL
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    sums.first += __shfl_xor_sync(~0U, sums.first, distance);
    sums.second += __shfl_xor_sync(~0U, sums.second, distance);
  }
  if (lane != 0) return;
  const int64_t plane = index_of(problem.extents, strip.plane) + channel;
  write_partial(problem.dissimilarity_sums, buffers, plane, tile, sums.first);
  write_partial(problem.l1_sums, buffers, plane, tile, sums.second);
}

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksPerMultiprocessor)
    strip_kernel(const __grid_constant__ Problem<float> problem,
                 const __grid_constant__ Buffers buffers, const __grid_constant__ StripGrid grid) {
  constexpr bool kHasGradient = Shape::kGradients > 0;
  constexpr int kRows = Shape::kRows;
  constexpr int kHalo = Shape::kInputHalo;
  auto& shared = cuda::dynamic_shared<typename Shape::Shared>();
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread % kWarpSize;
  const int warp = __shfl_sync(~0U, thread / kWarpSize, 0);  // so the compiler knows it is uniform

  // Channels vary fastest: where they share cache lines, their blocks run at the same time.
  const unsigned tiles = grid.strips * grid.segments;
  const unsigned tile = blockIdx.x / grid.channel_groups % tiles;
  const int top = static_cast<int>(tile / grid.strips) * grid.segment_rows;
  const Strip strip = {{blockIdx.x / grid.channel_groups / tiles, blockIdx.x % grid.channel_groups},
                       static_cast<int>(tile % grid.strips) * Shape::kOwned,
                       top,
                       lesser(grid.segment_rows, problem.extents.rows - top),
                       range_of(problem, buffers)};

  const RowIo<Shape> io(problem, grid, shared.lanes, lane);
  const RowPhase<Shape> rows(problem, io, strip, shared, warp, lane);
  ColumnPhase<Shape> columns(problem, strip, shared, thread);
  io.prepare(buffers, strip, warp);
  __syncthreads();
  typename RowIo<Shape>::Inputs inputs = io.fetch_inputs(top - kHalo + warp);
  prepare_row_weights<Shape>(problem, strip, shared, thread);
  prepare_channels<Shape>(problem, buffers, strip, shared, thread);
  __syncthreads();

  Total<float> l1 = {0, 0};
  for (int done = 0; done < strip.height + 2 * kHalo; done += kRows) {
    const int row = done + warp - kHalo;  // counted from the strip's top
    const float row_l1 = rows.stage(inputs);
    accumulate(l1, within(row, strip.height) ? row_l1 : 0);
    if constexpr (kHasGradient) {
#ifndef HF_NO_PREFETCH
      io.prefetch(top + row + kRows);  // there are no registers to spare for the row itself
#endif
    } else {
      inputs = io.fetch_inputs(top + row + kRows);
    }
    rows.filter_moments();

    __syncthreads();
    columns.run(done);
    __syncthreads();

    if constexpr (kHasGradient) {
      if (within(row - kHalo, strip.height)) {
        rows.filter_slopes();
#ifdef HF_LATE_FETCH
        rows.store_gradients(top + row - kHalo, io.fetch_owned(top + row - kHalo));
      }
      inputs = io.fetch_inputs(top + row + kRows);
#else
        const auto pixels = io.fetch_owned(top + row - kHalo);
        inputs = io.fetch_inputs(top + row + kRows);
        rows.store_gradients(top + row - kHalo, pixels);
      } else {
        inputs = io.fetch_inputs(top + row + kRows);
      }
#endif
    }
  }
  if (!has_results(problem)) return;
  write_sums<Shape>(problem, buffers, strip, tile, shared, thread,
                    {columns.dissimilarity(), rounded(l1)});
}

}  // namespace halofuse::ssim
