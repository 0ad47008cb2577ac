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
  static constexpr int kRadius = Shape::kRadius;

 public:
  __device__ ColumnPhase(const UnitTaps& taps, typename Shape::Shared& shared, int thread)
      : taps_(taps), shared_(shared), thread_(thread) {}

  // `done` counts the input rows of earlier batches. A thread left over when the channels do not
  // divide the block works on a spare cell.
  __device__ void run(int done) {
    const int pixel = thread_ / Shape::kChannels;
    const int channel = thread_ % Shape::kChannels;
    const Shift<float> shift = shared_.channels[channel].shift;
    const Stabilisers<float> stabilisers = shared_.channels[channel].stabilisers;
    const float weight = shared_.channels[channel].weights.ssim * shared_.column_weights[thread_];
    const int slot = Shape::slot(pixel) + channel;
    const auto mask_in = [&](int j) {
      return shared_.rows[j].mask[Shape::slot(pixel + kRadius) + channel];
    };
    for_each_parked([](float2 kept, float& even, float& odd) { even = kept.x, odd = kept.y; });
    float sum = 0;
    HF_UNROLL
    for (int j = 0; j < Shape::kRows; ++j) {
      typename Shape::Row& row = shared_.rows[j];
      const float4 cell = row.cells[slot];
      typename Shape::RowWeights row_weights = shared_.row_weights[done + j];
      float scale = taps_.scale;
      if constexpr (Shape::kMasked) {
        scale = inverse_coverage(filters_[kCoverage].push(taps_, row.coverage[slot]));
        const float mask = j < kRadius ? shared_.earlier_masks[j][thread_] : mask_in(j - kRadius);
        row_weights = {row_weights.value * mask, row_weights.gradient * mask * scale};
      }
      const Similarity<float> at =
          similarity(filters_[kSum].push(taps_, cell.x) * scale,
                     filters_[kDifference].push(taps_, cell.y) * scale,
                     filters_[kSumSquared].push(taps_, cell.z) * scale,
                     filters_[kDifferenceSquared].push(taps_, cell.w) * scale, shift, stabilisers);
      sum = fmaf(row_weights.value, at.half_dissimilarity, sum);
      if constexpr (Shape::kGradients > 0) {
        float slopes[4];
        slopes_of(at, weight * row_weights.gradient, slopes);
        HF_UNROLL
        for (int f = 0; f < Shape::kSlopes; ++f)
          slopes[f] = filters_[Shape::kMoments + f].push(taps_, slopes[f]);
        row.cells[slot] = cell_of(slopes, Shape::kSlopes);
      }
    }
    for_each_parked([](float2& kept, float even, float odd) { kept = {even, odd}; });
    accumulate(shared_.half_dissimilarities[thread_], sum);
    HF_UNROLL
    for (int j = 0; j < (Shape::kMasked ? kRadius : 0); ++j) {
      shared_.earlier_masks[j][thread_] = mask_in(Shape::kRows - kRadius + j);
    }
  }

 private:
  template <class Move>
  __device__ void for_each_parked(const Move& move) {
    HF_UNROLL
    for (int i = 0; i < Shape::kParked * kRadius; ++i) {
      float* pair =
          filters_[Shape::kMoments + Shape::kSlopes - 1 - i / kRadius].sums + i % kRadius * 2;
      move(shared_.parked[i][thread_], pair[0], pair[1]);
    }
  }

  const UnitTaps& taps_;
  typename Shape::Shared& shared_;
  int thread_;
  ColumnFilter<Shape> filters_[Shape::kMoments + Shape::kSlopes];
};

}  // namespace halofuse::ssim
