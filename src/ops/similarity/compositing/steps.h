// From a renderer's output to the images that are compared. For channel i:
//
//     x'[i] = mask * clamp(offset[i] + sum over j of matrix[i][j] * (x[j] + (1 - alpha) * bg[j]))
//     y'[i] = target_alpha * y[i] + (1 - target_alpha) * bg[i]
//
// Every kernel takes these steps as it reads its pixels, and pads afterwards. It also takes the
// gradient back through the mask and the clamp, which keep to one channel. The steps before those
// mix channels, or have gradients that are sums over them, and adjoint.h undoes them.
#pragma once

#include "portable/clamp.h"
#include "portable/layout.h"

namespace halofuse {
namespace similarity {

HF_CONSTEXPR int kMostMixed = 4;

// Which steps a call has. A tensor that it lacks has the type kAbsent.
struct Recipe {
  Element alpha;
  Element target_alpha;
  Element backdrop;  // a background that differs from pixel to pixel
  Element mask;
  int32_t mixed;  // how many channels each is a sum of: 1 for an offset alone, 0 for not even that
  int32_t clamps;
};

// The numbers stand for tensors that are absent. The matrix has j in place of a column.
template <class Real>
struct Compositing {
  Recipe recipe;
  Layout alpha;
  Layout target_alpha;
  Layout background;
  Layout matrix;
  Layout offset;
  Layout mask;
  Clamping<Real> clamp;
  Real background_numbers[kMostMixed];
  Real matrix_numbers[kMostMixed][kMostMixed];
  Real offset_numbers[kMostMixed];
};

// What the steps read. The first four are of one of the channels that are mixed.
enum Layer : int32_t {
  kRenderLayer,
  kAlphaLayer,
  kBackgroundLayer,
  kWeightLayer,
  kOffsetLayer,
  kMaskLayer,
  kTargetLayer,
  kTargetAlphaLayer,
  kTargetBackgroundLayer,
};

// Arithmetic with twice the digits, for what must lose nothing to brightness.
template <class Real>
struct Twofold {
  Total<Real> parts;

  Twofold() = default;
  HF_FUNCTION explicit Twofold(Real high, Real low = 0) : parts{high, low} {}
  HF_FUNCTION explicit operator Real() const { return rounded(parts); }

  HF_FUNCTION Twofold operator+(Twofold term) const {
    const Total<Real> sum = plus(parts, term.parts.high);
    return Twofold(sum.high, sum.low + term.parts.low);
  }
  HF_FUNCTION Twofold operator-(Twofold term) const {
    return *this + Twofold(-term.parts.high, -term.parts.low);
  }
  HF_FUNCTION Twofold operator*(Real factor) const {
    const Total<Real> product = times(parts, Total<Real>{factor, 0});
    return Twofold(product.high, product.low);
  }
};

template <class Real>
HF_FUNCTION Real clamped(Real value, Bounds<Real> bounds) {
  return bounds.clamp(value);
}

template <class T, class Real>
HF_FUNCTION T clamped(T value, Bounds<Real> bounds) {
  if (bounds.hold(Real(value))) return value;
  return T(bounds.clamp(Real(value)));
}

template <class T, class Real>
HF_FUNCTION T over(T premultiplied, Real alpha, Real background) {
  return premultiplied + (T(1) - T(alpha)) * background;
}

// N pixels of one plane, in the arithmetic of T.
template <class T, class Real, int N>
struct Composited {
  T x[N];
  T y[N];
  Real slope[N];  // of x', by what enters the clamp
};

template <class Real, class T, int N, class Layers>
HF_FUNCTION void take_channel(Recipe recipe, HF_THREAD const Layers& layers, int j,
                              HF_THREAD T (&channel)[N]) {
  Real values[N];
  layers.read(kRenderLayer, j, values);
  HF_EACH
  for (int i = 0; i < N; ++i) channel[i] = T(values[i]);
  if (recipe.alpha == kAbsent) return;
  Real alpha[N];
  layers.read(kAlphaLayer, j, alpha);
  layers.read(kBackgroundLayer, j, values);
  HF_EACH
  for (int i = 0; i < N; ++i) channel[i] = over(channel[i], alpha[i], values[i]);
}

template <class Real, class T, int N, class Layers>
HF_FUNCTION void take_render(Recipe recipe, HF_THREAD const Layers& layers, HF_THREAD T (&x)[N]) {
  if (recipe.mixed == 0) return take_channel<Real>(recipe, layers, 0, x);
  Real numbers[N];
  layers.read(kOffsetLayer, 0, numbers);
  HF_EACH
  for (int i = 0; i < N; ++i) x[i] = T(numbers[i]);
  for (int j = 0; j < recipe.mixed; ++j) {
    T channel[N];
    take_channel<Real>(recipe, layers, j, channel);
    layers.read(kWeightLayer, j, numbers);
    HF_EACH
    for (int i = 0; i < N; ++i) x[i] = x[i] + channel[i] * numbers[i];
  }
}

template <class Real, class T, int N, class Layers>
HF_FUNCTION void take_target(Recipe recipe, HF_THREAD const Layers& layers, HF_THREAD T (&y)[N]) {
  Real values[N];
  layers.read(kTargetLayer, 0, values);
  HF_EACH
  for (int i = 0; i < N; ++i) y[i] = T(values[i]);
  if (recipe.target_alpha == kAbsent) return;
  Real alpha[N];
  layers.read(kTargetAlphaLayer, 0, alpha);
  layers.read(kTargetBackgroundLayer, 0, values);
  HF_EACH
  for (int i = 0; i < N; ++i) y[i] = over(y[i] * alpha[i], alpha[i], values[i]);
}

// `Layers` has one function: void read(Layer, int j, Real (&values)[N]) const.
template <class T, class Real, int N, class Layers>
HF_FUNCTION void take_steps(Recipe recipe, Bounds<Real> bounds, HF_THREAD const Layers& layers,
                            HF_THREAD Composited<T, Real, N>& pixels) {
  take_render<Real>(recipe, layers, pixels.x);
  HF_EACH
  for (int i = 0; i < N; ++i) pixels.slope[i] = 1;
  if (recipe.clamps != 0) {
    HF_EACH
    for (int i = 0; i < N; ++i) {
      pixels.slope[i] = bounds.hold(Real(pixels.x[i])) ? 1 : 0;
      pixels.x[i] = clamped(pixels.x[i], bounds);
    }
  }
  if (recipe.mask != kAbsent) {
    Real mask[N];
    layers.read(kMaskLayer, 0, mask);
    HF_EACH
    for (int i = 0; i < N; ++i) {
      pixels.slope[i] = pixels.slope[i] == 0 ? 0 : mask[i];
      pixels.x[i] = pixels.x[i] * mask[i];
    }
  }
  take_target<Real>(recipe, layers, pixels.y);
}

// An adjusted image is taken as it is, but for the mask.
HF_FUNCTION Recipe for_adjusted(Recipe recipe) {
  return {kAbsent, recipe.target_alpha, recipe.backdrop, recipe.mask, 0, 0};
}

// An integer alpha is a fraction of its type's maximum.
template <class Real, int N>
HF_FUNCTION void to_opacities(Element type, HF_THREAD Real (&values)[N]) {
  if (type != kUint8 && type != kUint16) return;
  HF_EACH
  for (int i = 0; i < N; ++i) values[i] = fraction_of(values[i], type);
}

}  // namespace similarity
}  // namespace halofuse
