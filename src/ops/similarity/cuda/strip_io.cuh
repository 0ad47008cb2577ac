// How a warp of the tuned kernel moves one row between device memory and registers.
//
// Loading is split from decoding (strip_pixels.cuh), so that a row can be in flight while other
// work goes on.
#pragma once

#include "ops/similarity/cuda/strip_pixels.cuh"
#include "ops/similarity/cuda/strip_segments.cuh"

namespace halofuse::similarity {

// Whatever is in a register, which costs no instruction.
__device__ __forceinline__ float compiler_undefined() {
  float value = 0;
#if defined(__CUDA_ARCH__)
  asm volatile("" : "=f"(value));
#endif
  return value;
}

// The value, by a route that the assembler cannot retrace. It would otherwise save the register by
// working the value out again in every round of the main loop.
template <class T>
__device__ __forceinline__ T compiler_keep_in_register(T value) {
  return __shfl_xor_sync(~0U, value, 0);
}

// The same for a value that all lanes share, whose shuffle the assembler would leave out.
__device__ __forceinline__ int compiler_keep_uniform(int value) {
  return __shfl_sync(~0U, value + static_cast<int>(threadIdx.x % kWarpSize), 0);
}

__device__ __forceinline__ void prefetch_to_l2([[maybe_unused]] const void* address) {
#if defined(__CUDA_ARCH__)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// The row that reflection puts here. One that is too far out for that stays outside the image.
__device__ __forceinline__ int mirrored(int row, int height) {
  return min(max(row, -row), 2 * (height - 1) - row);
}

template <class Shape>
class RowIo {
  static constexpr int kLanes = Shape::kLanes;
  // How far the first output is from the first input.
  static constexpr int kOutputShift = Shape::kRadius + Shape::kInset;
  static constexpr int kUsedLoads = Shape::kComposites        ? kLoads
                                    : Shape::kMask == kNoMask ? kMaskStream
                                                              : kAlphaStream;

 public:
  using Inputs = Fetched<Shape::kInputSteps>;
  using Outputs = Fetched<Shape::kOutputSteps>;

  __device__ RowIo(const Problem<float>& problem, const Buffers& buffers, const StripGrid& grid,
                   const Strip& strip, int lane)
      : problem_(problem), grid_(grid) {
    constexpr Slot kSlots[kStreams] = {
        kX,     kY,           Shape::kMask == kWeighs ? kPixelWeight : kMask,
        kAlpha, kTargetAlpha, kGradX,
        kGradY, kUpstream};
    const Segments<Shape> segments = {problem, grid, strip};
    const Plane plane = segments[0].plane;
    const int pixel = lane / Shape::kChannels;
    const int left = strip.left - Shape::kRadius;
    HF_UNROLL
    for (int stream = 0; stream < kStreams; ++stream) {
      if (!Shape::uses(stream)) continue;
      const ByteStrides& strides = grid.strides[stream];
      const bool is_mixed = stream == kXStream && Shape::Calls::known_recipe().mixed > 1;
      uint8_t* row = buffers.at[kSlots[stream]] + plane.image * strides.image +
                     (is_mixed ? 0 : plane.channel + lane % Shape::kChannels) * strides.channel;
      first_[stream] = Shape::kSideBySide ? row : advanced(row, left + pixel, strides.column);
    }
    if constexpr (Shape::kSideBySide) {
      live_inputs_ = locate(segments, pixel - Shape::kRadius, input_offsets_);
      owned_outputs_ = locate(segments, pixel, output_offsets_) &
                       steps_within(pixel, strip.owned.first, strip.owned.count);
      return;
    }
    const int first = max(-left, 0);
    // The lanes of a channel that the last group lacks are as idle as those left over.
    const int own = lane % Shape::kChannels < segments.count() ? pixel : kLanes;
    const int end = min(problem.extents.columns - left, +Shape::kInputs);
    live_inputs_ = steps_within(own, first, end - first);
    owned_inputs_ = steps_within(own, strip.owned.first + Shape::kRadius, strip.owned.count);
    owned_outputs_ = steps_within(own, strip.owned.first - Shape::kInset, strip.owned.count);
  }

  // A bit for each step at which this lane's input is in the image, or is the strip's own.
  __device__ uint32_t live_inputs() const { return live_inputs_; }
  __device__ uint32_t owned_inputs() const { return owned_inputs_; }

  // Replaces one row of the padded image with another, if that has pixels; if not, it is for the
  // caller to clear. The columns outside the image are left as they are, which must be zero.
  __device__ bool fetch_inputs(int row, Inputs& inputs) const {
    const int height = problem_.extents.rows;
    if (Shape::reflects()) row = mirrored(row, height);
    const uint32_t live = within(row, height) ? live_inputs_ : 0;
    HF_UNROLL
    for (int load = 0; load < kUsedLoads; ++load) fetch<0>(load, row, live, inputs);
    return within(row, height);
  }

  // Opaque zeros keep this behind its branch, rather than in a select for each register.
  static __device__ void clear(Inputs& inputs) {
    HF_UNROLL
    for (int i = 0; i < kUsedLoads * Shape::kInputSteps; ++i) {
      if (Shape::loads(i / Shape::kInputSteps))
        inputs.bits[i / Shape::kInputSteps][i % Shape::kInputSteps] = compiler_no_hoist(0);
    }
  }

  static __device__ Outputs no_outputs() {
    Outputs outputs;
    HF_UNROLL
    for (int i = 0; i < kUsedLoads * Shape::kOutputSteps; ++i) {
      outputs.bits[i / Shape::kOutputSteps][i % Shape::kOutputSteps] =
          bits_as<uint32_t>(compiler_undefined());
    }
    return outputs;
  }

  // Only the pixels that the strip owns are loaded: some before the slopes are filtered, and the
  // others after.
  __device__ void fetch_outputs(int row, bool are_filtered, Outputs& outputs) const {
    const uint32_t owned = compiler_no_hoist(owned_outputs_);
    HF_UNROLL
    for (int load = 0; load < kUsedLoads; ++load) {
      if (Shape::loads_late(load) == are_filtered) fetch<kOutputShift>(load, row, owned, outputs);
    }
  }

  // Adds any upstream map, which only the L1 term's gradient needs here.
  __device__ void fetch_upstream(int row, Outputs& outputs) const {
    if constexpr (Shape::kUpstreamMap) {
      HF_UNROLL
      for (uint32_t& bits : outputs.upstream) bits = 0;
      if (problem_.l1_factor == 0) return;
      fetch_as<uint32_t, kOutputShift>(kUpstreamStream, 0, row, compiler_no_hoist(owned_outputs_),
                                       outputs.upstream);
    }
  }

  __device__ void store(Stream stream, int row, const float (&values)[Shape::kOutputSteps]) const {
    const Element type = type_of(stream);
    if (type == kFloat32) return store_as<Plain<float>>(stream, row, values);
    if (type == kFloat16) return store_as<Float16>(stream, row, values);
    store_as<BFloat16>(stream, row, values);
  }

 private:
  static __device__ Element type_of(Stream stream) { return Shape::type_of(stream); }

  static __device__ uint32_t steps_within(int pixel, int first, int count) {
    uint32_t steps = 0;
    HF_UNROLL
    for (int i = 0; i < Shape::kInputSteps; ++i) {
      if (within(pixel + i * kLanes - first, count)) steps |= 1U << Shape::bit_of_step(i);
    }
    return compiler_keep_in_register(pixel < kLanes ? steps : 0);
  }

  // Where the lane's pixels lie, from the start of a row of the first plane. Returns a bit for each
  // step at which there is one.
  template <int Steps>
  __device__ uint32_t locate(const Segments<Shape>& segments, int pixel,
                             int (&offsets)[Steps]) const {
    const int index = segments.at_pixel(pixel);
    int column = segments.left_of(index) + pixel;
    int plane = segments.first_plane() + index;
    int start = index * grid_.plane_stride;
    uint32_t steps = 0;
    HF_UNROLL
    for (int i = 0; i < Steps; ++i, column += kLanes) {
      if (column >= grid_.pitch.value - Shape::kRadius) {
        column -= grid_.pitch.value;
        plane += 1;
        start += grid_.plane_stride;
      }
      offsets[i] = compiler_keep_in_register(start + column);
      const bool is_reached = pixel + i * kLanes < Shape::kCentres + Shape::kRadius;
      if (is_reached && plane < grid_.planes && within(column, problem_.extents.columns))
        steps |= 1U << Shape::bit_of_step(i);
    }
    return compiler_keep_in_register(steps);
  }

  // Calls visit(step, address) for the lane's `live` pixels of a row, from input `Skip` on. If
  // their spacing is known the distances are constants, which go into the instructions.
  template <class Stored, int Skip, int Steps, class Visit>
  __device__ void for_each_pixel(Stream stream, int channel, int row, uint32_t live,
                                 const Visit& visit) const {
    const ByteStrides& strides = grid_.strides[stream];
    uint8_t* first = advanced(first_[stream], row, strides.row) + channel * strides.channel;
    const int spacing =
        Shape::Known::spacings() >> stream * kSpacingBits & ((1 << kSpacingBits) - 1);
    HF_UNROLL
    for (int i = 0; i < Steps; ++i) {
      const int pixel = Skip + i * kLanes;
      uint8_t* address = spacing > 0 ? first + sizeof(Stored) * pixel * spacing
                                     : advanced(first, pixel, strides.column);
      if constexpr (Shape::kSideBySide)
        address =
            advanced(first, Skip == 0 ? input_offsets_[i] : output_offsets_[i], strides.column);
      if (has_bit(live, Shape::bit_of_step(i))) visit(i, reinterpret_cast<Stored*>(address));
    }
  }

  // The assembler may repeat a load that it knows to be read-only, and wait for it, to spare the
  // predicate that says whether a mask is 0.
  template <class Stored, int Skip, int Steps>
  __device__ void fetch_as(Stream stream, int channel, int row, uint32_t live,
                           uint32_t (&bits)[Steps]) const {
    for_each_pixel<Stored, Skip, Steps>(stream, channel, row, live, [&](int i, const Stored* from) {
      bits[i] = Skip > 0 && stream == kMaskStream ? __ldca(from) : __ldg(from);
    });
  }

  template <int Skip, int Steps>
  __device__ void fetch(int load, int row, uint32_t live, Fetched<Steps>& fetched) const {
    if (!Shape::loads(load)) return;
    const Stream stream = stream_of(load);
    const Element type = type_of(stream);
    if (type == kFloat32 || type == kInt32) {
      fetch_as<uint32_t, Skip>(stream, channel_of(load), row, live, fetched.bits[load]);
    } else if (type == kUint8 || type == kBool) {
      fetch_as<uint8_t, Skip>(stream, channel_of(load), row, live, fetched.bits[load]);
    } else {
      fetch_as<uint16_t, Skip>(stream, channel_of(load), row, live, fetched.bits[load]);
    }
  }

  // Stores bypass L1, which is holding inputs that will be read again.
  template <class Format, int Steps>
  __device__ void store_as(Stream stream, int row, const float (&values)[Steps]) const {
    using Stored = typename Format::Stored;
    for_each_pixel<Stored, kOutputShift, Steps>(
        stream, 0, row, compiler_no_hoist(owned_outputs_),
        [&](int i, Stored* to) { __stcg(to, Format::encode(values[i])); });
  }

  const Problem<float>& problem_;
  const StripGrid& grid_;
  uint8_t* first_[kStreams];  // the lane's first input in row 0
  uint32_t live_inputs_;
  uint32_t owned_inputs_ = 0;
  uint32_t owned_outputs_;
  int input_offsets_[Shape::kInputSteps];  // these two are for planes side by side
  int output_offsets_[Shape::kOutputSteps];
};

}  // namespace halofuse::similarity
