// How a warp of the tuned kernel moves one row between device memory and registers.
//
// Loading is split from decoding, so that a row can be in flight while other work goes on. Each
// lane's addresses wait in shared memory: a row then costs one read and one multiply-add for each
// tensor, and holds no registers in between.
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

template <class Shape>
class RowIo {
  static constexpr int kLanes = Shape::kLanes;
  static constexpr int kHalo = Shape::kInputHalo;

 public:
  // A lane's pixels of one row, as loaded.
  template <int Steps>
  struct Fetched {
    uint32_t bits[kGradXStream][Steps];
    uint32_t live;
  };
  using Inputs = Fetched<Shape::kInputSteps>;
  using Owned = Fetched<Shape::kOwnedSteps>;

  __device__ RowIo(const Problem<float>& problem, const StripGrid& grid, Lanes& lanes, int lane)
      : problem_(problem), grid_(grid), lanes_(lanes), lane_(lane) {}

  // Fills in this lane's part of the table; the warps share the work.
  __device__ void prepare(const Buffers& buffers, const Strip& strip, int warp) const {
    const int pixel = lane_ / Shape::kChannels;
    const int left = strip.left - kHalo;
    if (warp < kStreams) {
      constexpr Slot kSlots[kStreams] = {kX, kY, kMask, kGradX, kGradY};
      HF_UNROLL
      for (int stream = 0; stream < kStreams; ++stream) {
        if (stream != warp || !Shape::uses(stream)) continue;
        const ByteStrides& strides = grid_.strides[stream];
        uint8_t* row = buffers.at[kSlots[stream]] + strip.plane.image * strides.image +
                       (strip.plane.channel + lane_ % Shape::kChannels) * strides.channel;
        lanes_.first[stream][lane_] = advanced(row, left + pixel, strides.column);
        if (stream >= kMaskStream) continue;
        const int spread = lesser(left + pixel * Shape::kInputSteps, problem_.extents.columns - 1);
        lanes_.spread[stream][lane_] = advanced(row, greater(spread, 0), strides.column);
      }
    } else if (warp == kStreams) {
      lanes_.live_inputs[lane_] = live_steps<Shape::kInputs>(left, pixel);
    } else if (warp == kStreams + 1) {
      lanes_.live_owned[lane_] = live_steps<Shape::kOwned>(strip.left, pixel);
    }
  }

  // Starts a row on its way into L2.
  __device__ void prefetch([[maybe_unused]] int row) const {
#if defined(__CUDA_ARCH__)
    row = lesser(greater(row, 0), problem_.extents.rows - 1);
    HF_UNROLL
    for (int stream = 0; stream < kMaskStream; ++stream) {
      const uint8_t* address =
          advanced(lanes_.spread[stream][lane_], row, grid_.strides[stream].row);
      asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
    }
#endif
  }

  // A row of the padded image. Pixels outside the image read as zero.
  __device__ Inputs fetch_inputs(int row) const {
    const int height = problem_.extents.rows;
    if (problem_.border == kReflect) row = lesser(greater(row, -row), 2 * (height - 1) - row);
    const uint32_t live = lanes_.live_inputs[lane_];
    return fetch<Shape::kInputSteps, 0>(row, within(row, height) ? live : 0);
  }

  __device__ Owned fetch_owned(int row) const {
    return fetch<Shape::kOwnedSteps, kHalo>(row, lanes_.live_owned[lane_]);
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

  __device__ void store(Stream stream, int row, uint32_t live,
                        const float (&values)[Shape::kOwnedSteps]) const {
    const Element type = type_of(stream);
    if (type == kFloat32) return store_as<Plain<float>>(stream, row, live, values);
    if (type == kFloat16) return store_as<Float16>(stream, row, live, values);
    store_as<BFloat16>(stream, row, live, values);
  }

 private:
  static __device__ bool is_dense(Stream stream) { return Shape::kDense && stream != kMaskStream; }

  __device__ Element type_of(Stream stream) const {
    return is_dense(stream) ? kFloat32 : grid_.strides[stream].type;
  }

  // A bit for each step at which this lane's pixel is in the image, and among the first `Width`.
  template <int Width>
  __device__ uint32_t live_steps(int left, int pixel) const {
    uint32_t live = 0;
    HF_UNROLL
    for (int i = 0; i < ceil_div(Width, kLanes); ++i) {
      const int stepped = pixel + i * kLanes;
      if (stepped < Width && within(left + stepped, problem_.extents.columns)) live |= 1U << i;
    }
    return pixel < kLanes ? live : 0;
  }

  __device__ uint8_t* row_of(Stream stream, int row) const {
    return advanced(lanes_.first[stream][lane_], row, grid_.strides[stream].row);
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
      bits[i] = (live >> i & 1U) != 0 ? __ldg(address) : 0;
    }
  }

  template <int Steps, int Skip>
  __device__ Fetched<Steps> fetch(int row, uint32_t live) const {
    Fetched<Steps> fetched;
    fetched.live = live;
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
    return fetched;
  }

  template <class Format, int Steps>
  static __device__ void decode_as(const uint32_t (&bits)[Steps], float (&values)[Steps]) {
    HF_UNROLL
    for (int i = 0; i < Steps; ++i) values[i] = Format::template decode<float>(bits[i]);
  }

  // Stores bypass L1, which is holding inputs that will be read again.
  template <class Format, int Steps>
  __device__ void store_as(Stream stream, int row, uint32_t live,
                           const float (&values)[Steps]) const {
    uint8_t* first = row_of(stream, row);
    HF_UNROLL
    for (int i = 0; i < Steps; ++i) {
      auto* address = element<typename Format::Stored>(stream, first, kHalo + i * kLanes);
      if ((live >> i & 1U) != 0) __stcg(address, Format::encode(values[i]));
    }
  }

  const Problem<float>& problem_;
  const StripGrid& grid_;
  Lanes& lanes_;
  int lane_;
};

}  // namespace halofuse::ssim
