// What a row warp of the tuned kernel does with its one row of a batch. No other warp touches that
// row meanwhile, so __syncwarp orders the steps.
#pragma once

#include "ops/similarity/cuda/strip_io.cuh"

namespace halofuse::similarity {

// A cell moves in one instruction even if its last field is not wanted. Leaving that undefined
// saves 2% of the default case, but pins a register in each group of four, which makes other shapes
// spill.
template <class Shape, int Fields>
__device__ __forceinline__ float4 cell_of(const float (&fields)[Fields], int used) {
  if (used == 4) return {fields[0], fields[1], fields[2], fields[Fields - 1]};
  constexpr bool kHasRoom = Shape::kRadius == 5 && Shape::kChannels == 1 && Shape::kMask == kNoMask;
  return {fields[0], fields[1], fields[2], kHasRoom ? compiler_undefined() : 0};
}

template <int Fields>
__device__ __forceinline__ void unpack(const float4& cell, float (&fields)[Fields]) {
  const float4 value = cell;
  const float all[4] = {value.x, value.y, value.z, value.w};
  HF_UNROLL
  for (int f = 0; f < Fields; ++f) fields[f] = all[f];
}

// A lane's sum of |x - y|, which it leaves among its warp's.
template <class Shape>
class L1Sum {
 public:
  explicit __device__ L1Sum(RunningSum<float>* own) : own_(own) {}

  __device__ void add(int /*step*/, float term) { sum_.pending += term; }
  __device__ void end_row() { sum_.settle(); }
  __device__ void leave() { own_->total = sum_.value(); }

 private:
  RunningSum<float>* own_;
  RunningSum<float> sum_;
};

// For planes side by side, one for each step. There are no registers for so many.
template <class Shape>
class L1Sums {
 public:
  explicit __device__ L1Sums(RunningSum<float>* own) : own_(own) {
    HF_UNROLL
    for (int step = 0; step < Shape::kInputSteps; ++step) at(step) = {};
  }

  __device__ void add(int step, float term) {
    RunningSum<float> sum = at(step);
    sum.pending += term;
    sum.settle();
    at(step) = sum;
  }
  __device__ void end_row() {}
  __device__ void leave() {}

 private:
  // NOLINTNEXTLINE(*-widening-of-*)
  __device__ RunningSum<float>& at(int step) const { return own_[step * kWarpSize]; }

  RunningSum<float>* own_;
};

template <class Shape>
class RowWarp {
  static constexpr int kChannels = Shape::kChannels;
  static constexpr int kLanes = Shape::kLanes;
  static constexpr int kRadius = Shape::kRadius;
  static constexpr int kPaddingSteps = ceil_div(2 * kRadius, kLanes);
  using Io = RowIo<Shape>;
  using Row = typename Shape::Row;

 public:
  __device__ RowWarp(const Problem<float>& problem, const StripGrid& grid, const Io& io,
                     const RowDecoder<Shape>& decoder, int left,
                     const typename Shape::Shared& shared, int lane)
      : problem_(problem),
        taps_(grid.taps),
        io_(io),
        decoder_(decoder),
        left_(left),
        active_(kWarpSize % kChannels == 0 || lane < kLanes * kChannels),
        pixel_(lane / kChannels),
        channel_(lane % kChannels),
        input_slot_(compiler_keep_in_register(Shape::centre_slot(pixel_ - kRadius) + channel_)),
        output_slot_(compiler_keep_in_register(Shape::slot(pixel_) + channel_)),
        facts_(shared.facts[channel_]),
        facts_of_inputs_(&shared.facts_of_inputs[Shape::kSideBySide ? lane : 0]) {
    HF_UNROLL
    for (int step = 0; step < kPaddingSteps; ++step) {
      const int index = step * kLanes + pixel_;
      const int edge = (index < kRadius ? 0 : grid.width - 1) - left;
      const int outward = index < kRadius ? -1 - index : index + 1 - kRadius;
      const bool is_reached =
          active_ && index < 2 * kRadius && within(edge + outward + kRadius, Shape::kInputs);
      padding_[step] = compiler_keep_in_register(
          is_reached ? Shape::centre_slot(edge + outward) + channel_ : -1);
      mirror_[step] = compiler_keep_in_register(Shape::centre_slot(edge - outward) + channel_);
    }
  }

  // Puts the shifted s and d of the inputs in the row, and adds the penalties of the pixels that
  // the strip owns to `l1`, if asked. Idle lanes write to the row's unused half.
  template <class Sum>
  __device__ void stage(bool has_pixels, const typename Io::Inputs& fetched, Row& row, bool sums_l1,
                        Sum& l1) const {
    constexpr int kSteps = Shape::kInputSteps;
    float mask[kSteps];
    const uint32_t live = compiler_no_hoist(has_pixels ? io_.live_inputs() : 0);
    Pixels<float, kSteps> pixels = decoder_.pixels_of(fetched, facts_.range, live, mask);
    if constexpr (Shape::kMasked) hide(mask, Shape::mixing(problem_), pixels);
    HF_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const int slot = input_slot_ + Shape::slot(i * kLanes);
      if (Shape::kMasked && !has_bit(live, Shape::bit_of_step(i))) mask[i] = 1;
      if constexpr (Shape::kScalesCentres) {
        const bool fits = i + 1 < kSteps || pixel_ + i * kLanes < Shape::kInputs;
        if (active_ && fits) row.mask[slot] = mask[i];
      }
      const Shift<float> shift = facts_at(i * kLanes).shift;
      staged(row)[slot + (active_ ? 0 : Shape::kPitch)] = {
          shifted_sum(pixels.x[i], pixels.y[i], Shape::mixing(problem_), shift.sum),
          pixels.difference[i] - shift.difference};
    }
    if (sums_l1) {
      HF_UNROLL
      for (int i = 0; i < kSteps; ++i) {
        const Penalty<float> penalty = penalty_at(i * kLanes);
        // Beyond the image x and y are zero, so that mostly only the halos need to be left out.
        const bool no_halo = penalty.kind != kCharbonnier && i * kLanes >= Shape::kInputHalo &&
                             (i + 1) * kLanes <= Shape::kInputHalo + Shape::kStride;
        if (!Shape::kSideBySide && !no_halo && !has_bit(io_.owned_inputs(), Shape::bit_of_step(i)))
          continue;
        l1.add(i, (Shape::kScalesCentres ? mask[i] : 1) *
                      penalty.of(pixels.difference[i], Shape::kMask == kMultiplies ? mask[i] : 1));
      }
      l1.end_row();
    }
    __syncwarp();
    if (Shape::reflects()) {
      for_each_beyond_edge([&](int to, int from) {
        staged(row)[to] = staged(row)[from];
        if constexpr (Shape::kMasked) row.mask[to] = row.mask[from];
      });
    }
  }

  // Replaces the staged inputs with their moments, filtered along the row.
  __device__ void filter_moments(Row& row) const {
    constexpr int kLength = Shape::kMomentRun;
    const int first = run_slot(kLength);
    if constexpr (Shape::kMasked) {
      float coverage[kLength][1];
      filter(coverage, [&](int k, float(&value)[1]) {
        value[0] = row.mask[first + Shape::centre_slot(k - kRadius)];
      });
      HF_UNROLL
      for (int i = 0; i < kLength; ++i) {
        row.coverage[first + Shape::centre_slot(i)] = coverage[i][0];
      }
    }
    float moments[kLength][4];
    filter(moments, [&](int k, float(&value)[4]) {
      const float2 input = staged(row)[first + Shape::centre_slot(k - kRadius)];
      const float weight = Shape::kMasked ? row.mask[first + Shape::centre_slot(k - kRadius)] : 1;
      value[kSum] = weight * input.x;
      value[kDifference] = weight * input.y;
      value[kSumSquared] = value[kSum] * input.x;
      value[kDifferenceSquared] = value[kDifference] * input.y;
    });
    replace_run(&row.cells[first + Shape::centre_slot(0)], moments);
  }

  // Filters the slopes along the row, in place.
  __device__ void filter_slopes(Row& row) const {
    const bool reflects = Shape::reflects();
    for_each_beyond_edge(
        [&](int to, int from) { row.cells[to] = reflects ? row.cells[from] : float4{}; });
    const int first = run_slot(Shape::kSlopeRun);
    float slopes[Shape::kSlopeRun][Shape::kSlopes];
    filter(slopes, [&](int k, float(&value)[Shape::kSlopes]) {
      unpack(row.cells[first + Shape::centre_slot(Shape::kInset + k - kRadius)], value);
    });
    replace_run(&row.cells[first], slopes);
    __syncwarp();
    if (reflects) halve_edge_columns(row);
  }

  // Combines the filtered slopes with the pixels, which were read again rather than kept.
  __device__ void store_gradients(int image_row, const typename Io::Outputs& fetched,
                                  const Row& row) const {
    constexpr int kSteps = Shape::kOutputSteps;
    float mask[kSteps];
    const Pixels<float, kSteps> pixels = decoder_.pixels_of(fetched, facts_.range, ~0U, mask);
    const bool is_edge = image_row == 0 || image_row == problem_.extents.rows - 1;
    const float factor = taps_.scale * (Shape::reflects() && is_edge ? 0.5F : 1);
    float gradients[Shape::kGradients][kSteps];
    float l1_weights[kSteps];
    HF_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      float slopes[4];
      unpack(row.cells[output_slot_ + Shape::slot(i * kLanes)], slopes);
      const PixelFacts facts = facts_at(kRadius + i * kLanes);
      l1_weights[i] = facts.l1_weight * (Shape::kMask == kWeighs ? mask[i] : 1);
      const float sum =
          shifted_sum(pixels.x[i], pixels.y[i], Shape::mixing(problem_), facts.shift.sum);
      const float shifted = pixels.difference[i] - facts.shift.difference;
      HF_UNROLL
      for (int image = 0; image < Shape::kGradients; ++image) {
        gradients[image][i] =
            factor * ssim_gradient(slopes[image == 0 ? kConstantForX : kConstantForY],
                                   slopes[kBySum], slopes[kByDifference], sum,
                                   image == 0 ? shifted : -shifted);
      }
    }
    if (problem_.l1_factor != 0) {
      HF_UNROLL
      for (int i = 0; i < kSteps; ++i) {
        const float upstream = Shape::kUpstreamMap ? bits_as<float>(fetched.upstream[i]) : 1;
        const float from_l1 =
            gradient_of(penalty_at(kRadius + i * kLanes), pixels.difference[i],
                        Shape::kMask == kMultiplies ? mask[i] : 1, l1_weights[i] * upstream);
        gradients[0][i] += from_l1;
        if constexpr (Shape::kGradients == 2) gradients[1][i] -= from_l1;
      }
    }
    if constexpr (Shape::kMask == kHides || Shape::kMask == kMultiplies) {
      HF_UNROLL
      for (int i = 0; i < Shape::kGradients * kSteps; ++i) {
        float& gradient = gradients[i / kSteps][i % kSteps];
        gradient = mask[i % kSteps] == 0 ? 0 : mask[i % kSteps] * gradient;
      }
    }
    if constexpr (Shape::kComposites) {
      HF_UNROLL
      for (int i = 0; i < kSteps; ++i)
        gradients[0][i] = unless_hidden(pixels.slope[i], gradients[0][i]);
    }
    io_.store(kGradXStream, image_row, gradients[0]);
    if constexpr (Shape::kGradients == 2) io_.store(kGradYStream, image_row, gradients[1]);
    __syncwarp();
  }

 private:
  // For the input this far beyond the lane's first.
  __device__ PixelFacts facts_at(int input) const {
    return Shape::kSideBySide ? facts_of_inputs_[input] : facts_;
  }

  __device__ Penalty<float> penalty_at(int input) const {
    return Shape::Calls::penalty(problem_, facts_at(input).range);
  }

  static __device__ float2* staged(Row& row) { return reinterpret_cast<float2*>(row.cells); }

  // Eight neighbouring lanes must read neighbouring banks. Runs that are 9 apart give that in their
  // natural order, and runs that are 7 apart in reverse.
  __device__ int run_slot(int length) const {
    return (length == 7 ? (kLanes - 1 - pixel_) & 7 : pixel_) * Shape::slot(length) + channel_;
  }

  // sums[i] = the sum over k of tap k * input (i + k), reading each input once.
  template <int Length, int Fields, class Read>
  __device__ void filter(float (&sums)[Length][Fields], const Read& read) const {
    HF_UNROLL
    for (int k = 0; k < Length + Shape::kTaps - 1; ++k) {
      float value[Fields];
      read(k, value);
      HF_UNROLL
      for (int i = 0; i < Length; ++i) {
        if (!within(k - i, Shape::kTaps)) continue;
        HF_UNROLL
        for (int f = 0; f < Fields; ++f) {
          sums[i][f] =
              k == i ? value[f] : add_tap<Shape::kRadius>(taps_, k - i, value[f], sums[i][f]);
        }
      }
    }
  }

  template <int Length, int Fields>
  static __device__ void replace_run(float4* cells, const float (&values)[Length][Fields]) {
    __syncwarp();
    HF_UNROLL
    for (int i = 0; i < Length; ++i) cells[Shape::slot(i)] = cell_of<Shape>(values[i], Fields);
  }

  // Calls copy(to, from) with the slots of the padding that the strip reaches, and of its source.
  template <class Copy>
  __device__ void for_each_beyond_edge(const Copy& copy) const {
    HF_UNROLL
    for (int step = 0; step < kPaddingSteps; ++step) {
      if (padding_[step] >= 0) copy(padding_[step], mirror_[step]);
    }
    __syncwarp();
  }

  __device__ void halve_edge_columns(Row& row) const {
    const int output = (pixel_ == 0 ? 0 : problem_.extents.columns - 1) - left_ - Shape::kInset;
    if (pixel_ < 2 && within(output, Shape::kOutputs)) {
      float4& cell = row.cells[Shape::slot(output) + channel_];
      cell = {cell.x / 2, cell.y / 2, cell.z / 2, cell.w / 2};
    }
    __syncwarp();
  }

  const Problem<float>& problem_;
  const UnitTaps& taps_;
  const Io& io_;
  const RowDecoder<Shape>& decoder_;
  int left_;
  bool active_;
  int pixel_;
  int channel_;
  int input_slot_;
  int output_slot_;
  PixelFacts facts_;
  const PixelFacts* facts_of_inputs_;
  int padding_[kPaddingSteps];
  int mirror_[kPaddingSteps];
};

}  // namespace halofuse::similarity
