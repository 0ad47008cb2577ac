// Finds the layers of steps.h in a call's tensors.
#pragma once

#include "ops/similarity/serves.h"

namespace halofuse {
namespace similarity {

// Some rows of one column; or if it is `Deep`, some slices of it, and then `slice` and `rows` have
// each other's meaning. An `Access` has these members, for some positions of a plane; or on a CPU,
// of neighbouring planes that are interleaved.
template <int N, bool Deep = false>
struct ColumnAccess {
  enum : int32_t { kPositions = N };

  int slice;
  int rows[N];
  int column;
  int count;  // of the rows, which must be consecutive, that `write` stores

  static HF_FUNCTION int planes() { return 1; }

  template <class Real>
  static HF_FUNCTION void fill(int /*plane*/, Real value, HF_THREAD Real (&values)[N]) {
    HF_UNROLL
    for (int i = 0; i < N; ++i) values[i] = value;
  }

  template <class Real>
  HF_FUNCTION void read(HF_DEVICE uint8_t* buffer, Element type, HF_CONSTANT Layout& layout,
                        Plane plane, HF_THREAD Real (&values)[N]) const {
    const ColumnAccess own = *this;  // whose rows have an address space
    gather(buffer, type, offset_of(layout, plane, Deep ? 0 : slice, Deep ? slice : 0, column),
           Deep ? layout.slice : layout.row, own.rows, values);
  }

  template <class Real>
  HF_FUNCTION void write(HF_DEVICE uint8_t* buffer, Element type, HF_CONSTANT Layout& layout,
                         Plane plane, HF_THREAD const Real (&values)[N]) const {
    scatter(buffer, type, offset_of(layout, plane, slice, rows[0], column), layout.row, count,
            values);
  }
};

// The plane whose channel is the jth of those that this one is a sum of.
HF_FUNCTION Plane mixed_plane(Recipe recipe, Plane plane, int j) {
  return {plane.image, recipe.mixed > 1 ? j : plane.channel};
}

// A layer that is the same at every pixel of a plane.
template <class Real>
HF_FUNCTION Real color_of(HF_CONSTANT Compositing<Real>& steps, HF_THREAD const Buffers& buffers,
                          Layer layer, Plane plane, int j = 0) {
  const int channel = int(min<int64_t>(plane.channel, kMostMixed - 1));
  const bool is_weight = layer == kWeightLayer;
  const bool is_offset = layer == kOffsetLayer;
  HF_CONSTANT Layout& layout =
      is_weight ? steps.matrix : (is_offset ? steps.offset : steps.background);
  if (!present(layout)) {
    return is_weight ? steps.matrix_numbers[channel][j]
                     : (is_offset ? steps.offset_numbers : steps.background_numbers)[channel];
  }
  return load<Real>(is_weight ? buffers.at[kColorMatrix]
                              : (is_offset ? buffers.at[kColorOffset] : buffers.at[kBackground]),
                    layout.type, offset_of(layout, plane, 0, 0, j));
}

// Where the CPU repeats a plane in float64, integer pixels must still round as in float32.
template <class Real>
HF_FUNCTION Real in_range(HF_CONSTANT Problem<Real>& problem, Element type, Real range,
                          Real count) {
  if (sizeof(Real) == 4 || has_float64_image(problem))
    return halofuse::in_range(type, range, count);
  return halofuse::in_range(type, float(range), float(count));
}

// As stored, but for the units.
template <class Calls, class Real, class Access, int N>
HF_FUNCTION void read_image(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                            Real range, Plane plane, Access access, Image image,
                            HF_THREAD Real (&values)[N]) {
  HF_CONSTANT Layout& layout =
      image == kImageX ? problem.x : (image == kImageY ? problem.y : problem.adjusted);
  const Element type = Calls::type_of(image, layout);
  access.read(image == kImageX ? buffers.at[kX]
                               : (image == kImageY ? buffers.at[kY] : buffers.at[kAdjusted]),
              type, layout, plane, values);
  if (type < kUint8 || (image == kImageY ? problem.rescales_y : problem.rescales_x) == 0) return;
  HF_EACH
  for (int i = 0; i < N; ++i) values[i] = in_range(problem, type, range, values[i]);
}

template <class Calls, class Real, class Access>
struct StoredLayers {
  HF_CONSTANT Problem<Real>* problem;
  HF_THREAD const Buffers* buffers;
  Recipe recipe;
  Real range;
  Plane plane;
  Image render;  // x, or the adjusted image
  Access access;

  template <int N>
  HF_FUNCTION void read(Layer layer, int j, HF_THREAD Real (&values)[N]) const {
    HF_CONSTANT Compositing<Real>& steps = problem->compositing;
    const Plane mixed = mixed_plane(recipe, plane, j);
    switch (layer) {
      case kRenderLayer:
        return read_image<Calls>(*problem, *buffers, range, mixed, access, render, values);
      case kBackgroundLayer: return read_background(mixed, values);
      case kAlphaLayer:
        access.read(buffers->at[kAlpha], recipe.alpha, steps.alpha, mixed, values);
        return to_opacities(recipe.alpha, values);
      case kMaskLayer:
        return access.read(buffers->at[kMask], recipe.mask, steps.mask, plane, values);
      case kTargetLayer:
        return read_image<Calls>(*problem, *buffers, range, plane, access, kImageY, values);
      case kTargetAlphaLayer:
        access.read(buffers->at[kTargetAlpha], recipe.target_alpha, steps.target_alpha, plane,
                    values);
        return to_opacities(recipe.target_alpha, values);
      case kTargetBackgroundLayer: return read_background(plane, values);
      default: read_color(layer, plane, j, values);
    }
  }

 private:
  template <int N>
  HF_FUNCTION void read_color(Layer layer, Plane from, int j, HF_THREAD Real (&values)[N]) const {
    for (int index = 0; index < access.planes(); ++index, ++from.channel)
      access.fill(index, color_of(problem->compositing, *buffers, layer, from, j), values);
  }

  template <int N>
  HF_FUNCTION void read_background(Plane from, HF_THREAD Real (&values)[N]) const {
    HF_CONSTANT Compositing<Real>& steps = problem->compositing;
    if (recipe.backdrop == kAbsent) return read_color(kBackgroundLayer, from, 0, values);
    access.read(buffers->at[kBackground], recipe.backdrop, steps.background, from, values);
  }
};

// With `adjusted`, any adjusted image stands in for x.
template <class Calls, class T, class Real, int N, class Access>
HF_FUNCTION void composite(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                           Real range, Plane plane, Access access, bool adjusted,
                           HF_THREAD Composited<T, Real, N>& pixels) {
  const bool is_x = !adjusted || !Calls::has(problem.adjusted);
  const Recipe recipe = is_x ? Calls::recipe(problem) : for_adjusted(Calls::recipe(problem));
  const StoredLayers<Calls, Real, Access> layers = {
      &problem, &buffers, recipe, range, plane, is_x ? kImageX : kImageAdjusted, access};
  take_steps(recipe, bounds_of(problem.compositing.clamp, range), layers, pixels);
}

template <bool Deep = false, int N>
HF_FUNCTION ColumnAccess<N, Deep> column_of(int slice, HF_THREAD const int (&rows)[N], int column) {
  ColumnAccess<N, Deep> access = {slice, {}, column, 0};
  HF_UNROLL
  for (int i = 0; i < N; ++i) access.rows[i] = rows[i];
  return access;
}

}  // namespace similarity
}  // namespace halofuse
