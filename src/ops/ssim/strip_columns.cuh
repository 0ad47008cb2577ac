// The column phase of the tuned kernel: a thread takes one column of the batch through the vertical
// filters, whose state stays in its registers.
#pragma once

#include "ops/ssim/strip_rows.cuh"

namespace halofuse::ssim {

// A filter in transposed form: each multiply-add also moves its sum along, so the state needs no
// ring index and no copies.
template <class Shape>
struct ColumnFilter {
  float sums[Shape::kTaps - 1] = {};

  // Returns the output that is centred `radius` rows above this input.
  __device__ float push(const UnitTaps& taps, float value) {
    const float output = value + sums[0];
    HF_UNROLL
    for (int k = 1; k < Shape::kTaps - 1; ++k)
      sums[k - 1] = taps.add<Shape::kRadius>(k, value, sums[k]);
    sums[Shape::kTaps - 2] = value;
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
  __device__ ColumnPhase(const UnitTaps& taps, typename Shape::Shared& shared, int thread)
      : taps_(taps), shared_(shared), thread_(thread) {}

  // `done` counts the input rows of earlier batches.
  __device__ void run(int done) {
    const int pixel = thread_ / Shape::kChannels;
    const int channel = thread_ % Shape::kChannels;
    if (Shape::kThreads % Shape::kChannels != 0 && pixel >= Shape::kCentres) return;
    const Shift<float> shift = shared_.channels[channel].shift;
    const Stabilisers<float> stabilisers = shared_.channels[channel].stabilisers;
    const float weight = shared_.channels[channel].weights.ssim * shared_.column_weights[thread_];
    const int slot = Shape::slot(pixel) + channel;
    float sum = 0;
    HF_UNROLL
    for (int j = 0; j < Shape::kRows; ++j) {
      typename Shape::Row& row = shared_.rows[j];
      const float4 cell = row.cells[slot];
      typename Shape::RowWeights row_weights = shared_.row_weights[done + j];
      float scale = taps_.scale;
      if constexpr (Shape::kMasked) {
        scale = inverse_coverage(moments_[kCoverage].push(taps_, row.coverage[slot]));
        const float mask = delay(row.mask[Shape::slot(pixel + Shape::kRadius) + channel]);
        row_weights = {row_weights.value * mask, row_weights.gradient * mask * scale};
      }
      const Similarity<float> at =
          similarity(moments_[kSum].push(taps_, cell.x) * scale,
                     moments_[kDifference].push(taps_, cell.y) * scale,
                     moments_[kSumSquared].push(taps_, cell.z) * scale,
                     moments_[kDifferenceSquared].push(taps_, cell.w) * scale, shift, stabilisers);
      sum = fmaf(row_weights.value, at.half_dissimilarity, sum);
      if constexpr (Shape::kGradients > 0) {
        float slopes[4];
        slopes_of(at, weight * row_weights.gradient, slopes);
        HF_UNROLL
        for (int f = 0; f < Shape::kSlopes; ++f) slopes[f] = slopes_[f].push(taps_, slopes[f]);
        row.cells[slot] = cell_of(slopes, Shape::kSlopes);
      }
    }
    accumulate(shared_.half_dissimilarities[thread_], sum);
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

  const UnitTaps& taps_;
  typename Shape::Shared& shared_;
  int thread_;
  ColumnFilter<Shape> moments_[Shape::kMoments];
  ColumnFilter<Shape> slopes_[4];
  float masks_[Shape::kRadius] = {};
};

}  // namespace halofuse::ssim
