// How a warp of the tuned kernel moves one row between device memory and registers.
//
// Loading is split from decoding, so that a row can be in flight while other work goes on.
#pragma once

#include "ops/ssim/strip_shape.cuh"

namespace halofuse::ssim {

__device__ __forceinline__ uint8_t* advanced(uint8_t* address, int count, int bytes_each) {
#if defined(__CUDA_ARCH__)
  // Left to itself, the compiler hoists every product out of the main loop and then spills them.
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(count), "r"(bytes_each));
  return address;
#else
  return address + int64_t{count} * bytes_each;
#endif
}

// Whatever is in a register, which costs no instruction.
__device__ __forceinline__ float anything() {
  float value = 0;
#if defined(__CUDA_ARCH__)
  asm volatile("" : "=f"(value));
#endif
  return value;
}

// The value, by a route that the assembler cannot retrace. It would otherwise save the register by
// working the value out again in every round of the main loop.
template <class T>
__device__ __forceinline__ T settled(T value) {
  return __shfl_xor_sync(~0U, value, 0);
}

template <class Shape>
class RowIo {
  static constexpr int kLanes = Shape::kLanes;
  // How far the first output is from the first input.
  static constexpr int kOutputShift = Shape::kRadius + Shape::kInset;

 public:
  // A lane's pixels of one row, as loaded.
  template <int Steps>
  struct Fetched {
    uint32_t bits[kGradXStream][Steps];
  };
  using Inputs = Fetched<Shape::kInputSteps>;
  using Outputs = Fetched<Shape::kOutputSteps>;

  __device__ RowIo(const Problem<float>& problem, const Buffers& buffers, const StripGrid& grid,
                   const Strip& strip, int lane)
      : problem_(problem), grid_(grid) {
    constexpr Slot kSlots[kStreams] = {kX, kY, kMask, kGradX, kGradY};
    const int pixel = lane / Shape::kChannels;
    const int left = strip.left - Shape::kRadius;
    HF_UNROLL
    for (int stream = 0; stream < kStreams; ++stream) {
      if (!Shape::uses(stream)) continue;
      const ByteStrides& strides = grid.strides[stream];
      uint8_t* row = buffers.at[kSlots[stream]] + strip.plane.image * strides.image +
                     (strip.plane.channel + lane % Shape::kChannels) * strides.channel;
      first_[stream] = advanced(row, left + pixel, strides.column);
    }
    const int first = greater(-left, 0);
    const int end = lesser(problem.extents.columns - left, +Shape::kInputs);
    live_inputs_ = steps_within(pixel, first, end - first);
    owned_inputs_ = steps_within(pixel, strip.owned.first + Shape::kRadius, strip.owned.count);
    owned_outputs_ = steps_within(pixel, strip.owned.first - Shape::kInset, strip.owned.count);
  }

  // A bit for each step at which this lane's input is in the image, or is the strip's own.
  __device__ uint32_t live_inputs() const { return live_inputs_; }
  __device__ uint32_t owned_inputs() const { return owned_inputs_; }

  // Replaces one row of the padded image with another, if that has pixels; if not, it is for the
  // caller to clear. The columns outside the image are left as they are, which must be zero.
  __device__ bool fetch_inputs(int row, Inputs& inputs) const {
    const int height = problem_.extents.rows;
    if (problem_.border == kReflect) row = lesser(greater(row, -row), 2 * (height - 1) - row);
    fetch<0>(row, within(row, height) ? live_inputs_ : 0, inputs);
    return within(row, height);
  }

  // Opaque zeros keep this behind its branch, rather than in a select for each register.
  static __device__ void clear(Inputs& inputs) {
    HF_UNROLL
    for (int i = 0; i < (Shape::kMasked ? 3 : 2) * Shape::kInputSteps; ++i) {
      inputs.bits[i / Shape::kInputSteps][i % Shape::kInputSteps] = opaque(0);
    }
  }

  // Only the pixels that the strip owns are loaded.
  __device__ Outputs fetch_outputs(int row) const {
    Outputs outputs;
    HF_UNROLL
    for (int i = 0; i < kGradXStream * Shape::kOutputSteps; ++i) {
      outputs.bits[i / Shape::kOutputSteps][i % Shape::kOutputSteps] =
          bits_as<uint32_t>(anything());
    }
    fetch<kOutputShift>(row, opaque(owned_outputs_), outputs);
    return outputs;
  }

  template <int Steps>
  __device__ Pixels<float, Steps> pixels_of(const Fetched<Steps>& fetched, float range) const {
    Pixels<float, Steps> pixels;
    decode(kXStream, fetched.bits[kXStream], pixels.x);
    decode(kYStream, fetched.bits[kYStream], pixels.y);
    if constexpr (!Shape::kDense) {
      if (problem_.rescales_x != 0) to_range(problem_.x.type, range, pixels.x);
      if (problem_.rescales_y != 0) to_range(problem_.y.type, range, pixels.y);
    }
    return pixels;
  }

  template <int Steps>
  __device__ void decode(Stream stream, const uint32_t (&bits)[Steps],
                         float (&values)[Steps]) const {
    const Element type = type_of(stream);
    if (type == kFloat32) {
      HF_UNROLL
      for (int i = 0; i < Steps; ++i) values[i] = bits_as<float>(bits[i]);
    } else if (type == kFloat16) {
      decode_as<Float16>(bits, values);
    } else if (type == kBFloat16) {
      decode_as<BFloat16>(bits, values);
    } else {
      decode_as<Plain<uint32_t>>(bits, values);
    }
  }

  __device__ void store(Stream stream, int row, const float (&values)[Shape::kOutputSteps]) const {
    const Element type = type_of(stream);
    if (type == kFloat32) return store_as<Plain<float>>(stream, row, values);
    if (type == kFloat16) return store_as<Float16>(stream, row, values);
    store_as<BFloat16>(stream, row, values);
  }

 private:
  static __device__ bool is_dense(Stream stream) { return Shape::kDense && stream != kMaskStream; }

  __device__ Element type_of(Stream stream) const {
    return is_dense(stream) ? kFloat32 : grid_.strides[stream].type;
  }

  static __device__ uint32_t steps_within(int pixel, int first, int count) {
    uint32_t steps = 0;
    HF_UNROLL
    for (int i = 0; i < Shape::kInputSteps; ++i) {
      if (within(pixel + i * kLanes - first, count)) steps |= 1U << i;
    }
    return settled(pixel < kLanes ? steps : 0);
  }

  __device__ uint8_t* row_of(Stream stream, int row) const {
    return advanced(first_[stream], row, grid_.strides[stream].row);
  }

  // In a dense row the distance is a constant, which goes into the instruction.
  template <class Stored>
  __device__ Stored* element(Stream stream, uint8_t* row, int pixels) const {
    return reinterpret_cast<Stored*>(is_dense(stream)
                                         ? row + pixels * Shape::kChannels * sizeof(float)
                                         : advanced(row, pixels, grid_.strides[stream].column));
  }

  template <class Stored, int Skip, int Steps>
  __device__ void fetch_as(Stream stream, uint8_t* row, uint32_t live,
                           uint32_t (&bits)[Steps]) const {
    HF_UNROLL
    for (int i = 0; i < Steps; ++i) {
      const Stored* address = element<Stored>(stream, row, Skip + i * kLanes);
      if (has_bit(live, i)) bits[i] = __ldg(address);
    }
  }

  template <int Skip, int Steps>
  __device__ void fetch(int row, uint32_t live, Fetched<Steps>& fetched) const {
    HF_UNROLL
    for (int index = 0; index < (Shape::kMasked ? 3 : 2); ++index) {
      const auto stream = static_cast<Stream>(index);
      const Element type = type_of(stream);
      uint8_t* first = row_of(stream, row);
      if (type == kFloat32) {
        fetch_as<uint32_t, Skip>(stream, first, live, fetched.bits[stream]);
      } else if (type == kUint8 || type == kBool) {
        fetch_as<uint8_t, Skip>(stream, first, live, fetched.bits[stream]);
      } else {
        fetch_as<uint16_t, Skip>(stream, first, live, fetched.bits[stream]);
      }
    }
  }

  template <class Format, int Steps>
  static __device__ void decode_as(const uint32_t (&bits)[Steps], float (&values)[Steps]) {
    HF_UNROLL
    for (int i = 0; i < Steps; ++i) values[i] = Format::template decode<float>(bits[i]);
  }

  // Stores bypass L1, which is holding inputs that will be read again.
  template <class Format, int Steps>
  __device__ void store_as(Stream stream, int row, const float (&values)[Steps]) const {
    uint8_t* first = row_of(stream, row);
    const uint32_t owned = opaque(owned_outputs_);
    HF_UNROLL
    for (int i = 0; i < Steps; ++i) {
      auto* address = element<typename Format::Stored>(stream, first, kOutputShift + i * kLanes);
      if (has_bit(owned, i)) __stcg(address, Format::encode(values[i]));
    }
  }

  const Problem<float>& problem_;
  const StripGrid& grid_;
  uint8_t* first_[kStreams];  // the lane's first input in row 0
  uint32_t live_inputs_;
  uint32_t owned_inputs_;
  uint32_t owned_outputs_;
};

}  // namespace halofuse::ssim
