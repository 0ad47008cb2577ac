// From the bits that a lane of the tuned kernel has loaded to the pixels that it compares.
#pragma once

#include "ops/similarity/cuda/strip_shape.cuh"

namespace halofuse::similarity {

// A lane's pixels of one row, as loaded.
template <int Steps>
struct Fetched {
  uint32_t bits[kLoads][Steps];
  uint32_t upstream[Steps];
};

template <class Shape>
class RowDecoder {
 public:
  // Of the lane's own plane, which is only needed for compositing.
  __device__ RowDecoder(const Problem<float>& problem, const Buffers& buffers, Plane plane)
      : problem_(problem) {
    if constexpr (Shape::kComposites) {
      const Recipe recipe = Shape::Calls::recipe(problem);
      const auto color = [&](Layer layer, Plane of, int j) {
        return color_of(problem.compositing, buffers, layer, of, j);
      };
      HF_UNROLL
      for (int j = 0; j < kMostMixed; ++j) {
        if (j < recipe.mixed) weights_[j] = color(kWeightLayer, plane, j);
        if (j < max(recipe.mixed, 1) && recipe.alpha != kAbsent)
          backgrounds_[j] = color(kBackgroundLayer, mixed_plane(recipe, plane, j), 0);
      }
      if (recipe.mixed > 0) offset_ = color(kOffsetLayer, plane, 0);
      if (recipe.target_alpha != kAbsent) target_background_ = color(kBackgroundLayer, plane, 0);
    }
  }

  // Also gives the third tensor, if there is one. The steps without a bit in `live` are padding,
  // whose bits are 0.
  template <int Steps>
  __device__ Pixels<float, Steps> pixels_of(const Fetched<Steps>& fetched, float range,
                                            uint32_t live, float (&mask)[Steps]) const {
    Pixels<float, Steps> pixels;
    if constexpr (Shape::kComposites) {
      Composited<float, float, Steps> composited;
      take_steps(Shape::Calls::recipe(problem_), bounds_of(problem_.compositing.clamp, range),
                 Layers<Steps>{*this, fetched, range}, composited);
      pixels = similarity::pixels_of(composited);
      blacken(live, pixels);
    } else {
      decode_image(kXStream, fetched.bits[kXStream], range, pixels.x);
      decode_image(kYStream, fetched.bits[kYStream], range, pixels.y);
    }
    if constexpr (Shape::kMask != kNoMask) decode_mask(fetched, mask);
    subtract(Shape::mixing(problem_), pixels);
    if constexpr (Shape::kMask == kMultiplies) multiply(mask, pixels);
    return pixels;
  }

 private:
  template <int Steps>
  struct Layers {
    const RowDecoder& decoder;
    const Fetched<Steps>& fetched;
    float range;

    __device__ void read(Layer layer, int j, float (&values)[Steps]) const {
      const auto fill = [&](float value) {
        HF_UNROLL
        for (float& each : values) each = value;
      };
      const auto read_alpha = [&](Stream stream) {
        decode(stream, fetched.bits[stream], values);
        to_opacities(Shape::type_of(stream), values);
      };
      switch (layer) {
        case kRenderLayer:
          return decoder.decode_image(kXStream, fetched.bits[load_of_channel(j)], range, values);
        case kTargetLayer:
          return decoder.decode_image(kYStream, fetched.bits[kYStream], range, values);
        case kAlphaLayer: return read_alpha(kAlphaStream);
        case kTargetAlphaLayer: return read_alpha(kTargetAlphaStream);
        case kMaskLayer: return decode_mask(fetched, values);
        case kBackgroundLayer: return fill(decoder.backgrounds_[j]);
        case kTargetBackgroundLayer: return fill(decoder.target_background_);
        case kWeightLayer: return fill(decoder.weights_[j]);
        case kOffsetLayer: return fill(decoder.offset_);
      }
    }
  };

  // A mask's own zeros do that for the images that it multiplies.
  template <int Steps>
  __device__ void blacken(uint32_t live, Pixels<float, Steps>& pixels) const {
    if (Shape::kMask == kMultiplies) return;
    HF_UNROLL
    for (int i = 0; i < Steps; ++i) {
      if (has_bit(live, Shape::bit_of_step(i))) continue;
      if (Shape::kMask != kMasksRender) pixels.x[i] = 0;
      if (Shape::uses(kTargetAlphaStream)) pixels.y[i] = 0;
    }
  }

  template <class Format, int Steps>
  static __device__ void decode_as(const uint32_t (&bits)[Steps], float (&values)[Steps]) {
    HF_UNROLL
    for (int i = 0; i < Steps; ++i) values[i] = Format::template decode<float>(bits[i]);
  }

  template <int Steps>
  static __device__ void decode(Stream stream, const uint32_t (&bits)[Steps],
                                float (&values)[Steps]) {
    const Element type = Shape::type_of(stream);
    if (type == kFloat32) {
      HF_UNROLL
      for (int i = 0; i < Steps; ++i) values[i] = bits_as<float>(bits[i]);
    } else if (type == kFloat16) {
      decode_as<Float16>(bits, values);
    } else if (type == kBFloat16) {
      decode_as<BFloat16>(bits, values);
    } else if (type == kInt16) {
      decode_as<Plain<int16_t>>(bits, values);
    } else if (type == kBool) {
      decode_as<Boolean>(bits, values);
    } else {
      decode_as<Plain<int32_t>>(bits, values);
    }
  }

  template <int Steps>
  __device__ void decode_image(Stream stream, const uint32_t (&bits)[Steps], float range,
                               float (&values)[Steps]) const {
    decode(stream, bits, values);
    const Element type = Shape::type_of(stream);
    // Only images of two dtypes are rescaled, and signed ones never: see pixel_units.h.
    const bool differ = Shape::type_of(kXStream) != Shape::type_of(kYStream);
    if (differ && (type == kUint8 || type == kUint16)) to_range(type, range, values);
  }

  template <int Steps>
  static __device__ void decode_mask(const Fetched<Steps>& fetched, float (&weights)[Steps]) {
    decode(kMaskStream, fetched.bits[kMaskStream], weights);
    const bool are_weights = Shape::kMasked && Shape::type_of(kMaskStream) != kBool;
    HF_UNROLL
    for (float& weight : weights) weight = are_weights ? mask_weight(weight) : weight;
  }

  const Problem<float>& problem_;
  float weights_[kMostMixed] = {};
  float backgrounds_[kMostMixed] = {};
  float offset_ = 0;
  float target_background_ = 0;
};

}  // namespace halofuse::similarity
