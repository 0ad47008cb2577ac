// The row phase of the tuned kernel: all that a warp does with its one row of the batch. Only the
// warp touches that row during the phase, so __syncwarp orders its steps.
#pragma once

#include "ops/ssim/strip_io.cuh"

namespace halofuse::ssim {

// A cell moves in one instruction even if its last field is not wanted.
template <int Fields>
__device__ __forceinline__ float4 cell_of(const float (&fields)[Fields],
                                          [[maybe_unused]] int used) {
  float last = fields[Fields - 1];
#if defined(__CUDA_ARCH__)
  if (used < 4) asm volatile("" : "=f"(last));  // whatever is in the register, rather than a copy
#endif
  return {fields[0], fields[1], fields[2], last};
}

template <class Shape>
class RowPhase {
  static constexpr int kChannels = Shape::kChannels;
  static constexpr int kLanes = Shape::kLanes;
  static constexpr int kHalo = Shape::kInputHalo;
  using Io = RowIo<Shape>;

 public:
  __device__ RowPhase(const Problem<float>& problem, const UnitTaps& taps, const Io& io, int left,
                      typename Shape::Shared& shared, int warp, int lane)
      : problem_(problem),
        taps_(taps),
        io_(io),
        left_(left),
        row_(shared.rows[warp]),
        active_(kWarpSize % kChannels == 0 || lane < kLanes * kChannels),
        pixel_(lane / kChannels),
        channel_(lane % kChannels),
        facts_(shared.channels[channel_]) {}

  // Puts the shifted s and d of the inputs in the row. Returns the lane's sum of |x - y| over the
  // pixels that the strip owns. Idle lanes write to the row's unused half, to spare a branch.
  __device__ float stage(const typename Io::Inputs& fetched) const {
    constexpr int kSteps = Shape::kInputSteps;
    const Pixels<float, kSteps> pixels = io_.pixels_of(fetched, facts_.range);
    float mask[kSteps];
    if constexpr (Shape::kMasked) io_.decode(kMaskStream, fetched.bits[kMaskStream], mask);
    const Shift<float> shift = facts_.shift;
    float l1 = 0;
    HF_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const int pixel = pixel_ + i * kLanes;
      const int slot = stepped_slot(i);
      float x = pixels.x[i];
      float y = pixels.y[i];
      float weight = 1;
      if constexpr (Shape::kMasked) {
        if (mask[i] == 0) x = y = 0;
        if ((fetched.live >> i & 1U) != 0) weight = mask[i];
        if (active_ && pixel < Shape::kInputs) row_.mask[slot] = weight;
      }
      const bool all_owned = i * kLanes >= kHalo && (i + 1) * kLanes <= kHalo + Shape::kOwned;
      if (all_owned || within(pixel - kHalo, Shape::kOwned)) l1 += weight * magnitude(x - y);
      staged()[slot + (active_ ? 0 : Shape::kPitch)] = {shifted_sum(x, y, shift.sum),
                                                        (x - y) - shift.difference};
    }
    __syncwarp();
    if (problem_.border == kReflect) mirror_columns();
    return l1;
  }

  // Replaces the staged inputs with their moments, filtered along the row.
  __device__ void filter_moments() const {
    constexpr int kLength = Shape::kMomentRun;
    const int first = run_slot(kLength);
    if constexpr (Shape::kMasked) {
      float coverage[kLength][1];
      filter(coverage,
             [&](int k, float(&value)[1]) { value[0] = row_.mask[first + Shape::slot(k)]; });
      HF_UNROLL
      for (int i = 0; i < kLength; ++i) {
        row_.coverage[first + Shape::slot(i)] = coverage[i][0];
      }
    }
    float moments[kLength][4];
    filter(moments, [&](int k, float(&value)[4]) {
      const float2 input = staged()[first + Shape::slot(k)];
      const float weight = Shape::kMasked ? row_.mask[first + Shape::slot(k)] : 1;
      value[kSum] = weight * input.x;
      value[kDifference] = weight * input.y;
      value[kSumSquared] = value[kSum] * input.x;
      value[kDifferenceSquared] = value[kDifference] * input.y;
    });
    replace_run(first, moments);
  }

  // Filters the slopes along the row, in place.
  __device__ void filter_slopes() const {
    const int first = run_slot(Shape::kSlopeRun);
    float slopes[Shape::kSlopeRun][Shape::kSlopes];
    filter(slopes, [&](int k, float(&value)[Shape::kSlopes]) {
      unpack(row_.cells[first + Shape::slot(k)], value);
    });
    replace_run(first, slopes);
    __syncwarp();
    if (problem_.border == kReflect) halve_edge_columns();
  }

  // Combines the filtered slopes with the pixels, which were read again rather than kept.
  __device__ void store_gradients(int row, const typename Io::Owned& fetched) const {
    constexpr int kSteps = Shape::kOwnedSteps;
    const Pixels<float, kSteps> pixels = io_.pixels_of(fetched, facts_.range);
    float mask[kSteps];
    if constexpr (Shape::kMasked) io_.decode(kMaskStream, fetched.bits[kMaskStream], mask);
    const Shift<float> shift = facts_.shift;
    const float l1_weight = facts_.weights.l1;
    const bool is_edge = row == 0 || row == problem_.extents.rows - 1;
    const float share = taps_.scale * (problem_.border == kReflect && is_edge ? 0.5F : 1);
    float gradients[Shape::kGradients][kSteps];
    HF_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      float slopes[4];
      unpack(row_.cells[stepped_slot(i)], slopes);
      const float sum = shifted_sum(pixels.x[i], pixels.y[i], shift.sum);
      const float difference = pixels.x[i] - pixels.y[i];
      const float from_l1 = l1_gradient(difference, l1_weight);
      HF_UNROLL
      for (int image = 0; image < Shape::kGradients; ++image) {
        const float sign = image == 0 ? 1 : -1;
        const float from_ssim =
            ssim_gradient(slopes[image == 0 ? kConstantForX : kConstantForY], slopes[kBySum],
                          slopes[kByDifference], sum, sign * (difference - shift.difference));
        float& gradient = gradients[image][i];
        gradient = share * from_ssim + sign * from_l1;
        if constexpr (Shape::kMasked) gradient = mask[i] == 0 ? 0 : mask[i] * gradient;
      }
    }
    io_.store(kGradXStream, row, fetched.live, gradients[0]);
    if constexpr (Shape::kGradients == 2) io_.store(kGradYStream, row, fetched.live, gradients[1]);
    __syncwarp();
  }

 private:
  __device__ float2* staged() const { return reinterpret_cast<float2*>(row_.cells); }

  __device__ int stepped_slot(int step) const {
    return Shape::slot(pixel_) + channel_ + Shape::slot(step * kLanes);
  }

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
          sums[i][f] = k == i ? value[f] : taps_.add<Shape::kRadius>(k - i, value[f], sums[i][f]);
        }
      }
    }
  }

  template <int Fields>
  static __device__ void unpack(const float4& cell, float (&fields)[Fields]) {
    const float4 value = cell;
    const float all[4] = {value.x, value.y, value.z, value.w};
    HF_UNROLL
    for (int f = 0; f < Fields; ++f) fields[f] = all[f];
  }

  template <int Length, int Fields>
  __device__ void replace_run(int first, const float (&values)[Length][Fields]) const {
    __syncwarp();
    HF_UNROLL
    for (int i = 0; i < Length; ++i) {
      row_.cells[first + Shape::slot(i)] = cell_of(values[i], Fields);
    }
  }

  // Copies staged pixels to their mirror images beyond the left and right edges.
  __device__ void mirror_columns() const {
    const int width = problem_.extents.columns;
    const int left = left_ - kHalo;
    if (left >= 0 && left + Shape::kInputs <= width) return;
    HF_UNROLL
    for (int first = 0; first < 2 * kHalo; first += kLanes) {
      const int index = first + opaque(pixel_);
      const int edge = index < kHalo ? 0 : width - 1;
      const int outward = index < kHalo ? -1 - index : index + 1 - kHalo;
      if (!active_ || index >= 2 * kHalo || !within(edge + outward - left, Shape::kInputs))
        continue;
      const int to = Shape::slot(edge + outward - left) + channel_;
      const int from = Shape::slot(edge - outward - left) + channel_;
      staged()[to] = staged()[from];
      if constexpr (Shape::kMasked) row_.mask[to] = row_.mask[from];
    }
    __syncwarp();
  }

  __device__ void halve_edge_columns() const {
    const int pixel = (opaque(pixel_) == 0 ? 0 : problem_.extents.columns - 1) - left_;
    if (pixel_ < 2 && within(pixel, Shape::kOwned)) {
      float4& cell = row_.cells[Shape::slot(pixel) + channel_];
      cell = {cell.x / 2, cell.y / 2, cell.z / 2, cell.w / 2};
    }
    __syncwarp();
  }

  const Problem<float>& problem_;
  const UnitTaps& taps_;
  const Io& io_;
  int left_;
  typename Shape::Row& row_;
  bool active_;
  int pixel_;
  int channel_;
  const typename Shape::ChannelFacts& facts_;
};

}  // namespace halofuse::ssim
