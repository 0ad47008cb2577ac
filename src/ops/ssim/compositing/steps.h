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
namespace ssim {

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

// What the steps read. The first three are of one of the channels that are mixed.
enum Layer : int32_t {
  kRenderLayer,
  kBackgroundLayer,
  kWeightLayer,
  kOffsetLayer,
  kAlphaLayer,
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
  return bounds.hold(Real(value)) ? value : T(bounds.clamp(Real(value)));
}

template <class T, class Real>
HF_FUNCTION T over(T premultiplied, Real alpha, Real background) {
  return premultiplied + (T(1) - T(alpha)) * background;
}

// N pixels of one plane, in the arithmetic of T. A `Layers` has one function,
//
//     void read(Layer, int j, Real (&values)[N]) const;
template <class T, class Real, int N>
struct Composited {
  T x[N];
  T y[N];
  Real slope[N];  // of x', by what enters the clamp

  template <class Layers>
  HF_FUNCTION void take(Recipe recipe, Bounds<Real> bounds, HF_THREAD const Layers& layers) {
    take_render(recipe, layers);
    HF_EACH
    for (int i = 0; i < N; ++i) slope[i] = 1;
    if (recipe.clamps != 0) clamp(bounds);
    if (recipe.mask != kAbsent) mask(layers);
    take_target(recipe, layers);
  }

 private:
  template <class Layers>
  HF_FUNCTION void take_render(Recipe recipe, HF_THREAD const Layers& layers) {
    Real alpha[N] = {};
    if (recipe.alpha != kAbsent) layers.read(kAlphaLayer, 0, alpha);
    if (recipe.mixed == 0) return take_channel(recipe, layers, 0, alpha, x);
    Real numbers[N];
    layers.read(kOffsetLayer, 0, numbers);
    HF_EACH
    for (int i = 0; i < N; ++i) x[i] = T(numbers[i]);
    for (int j = 0; j < recipe.mixed; ++j) {
      T channel[N];
      take_channel(recipe, layers, j, alpha, channel);
      layers.read(kWeightLayer, j, numbers);
      HF_EACH
      for (int i = 0; i < N; ++i) x[i] = x[i] + channel[i] * numbers[i];
    }
  }

  template <class Layers>
  static HF_FUNCTION void take_channel(Recipe recipe, HF_THREAD const Layers& layers, int j,
                                       HF_THREAD const Real (&alpha)[N],
                                       HF_THREAD T (&channel)[N]) {
    Real values[N];
    layers.read(kRenderLayer, j, values);
    HF_EACH
    for (int i = 0; i < N; ++i) channel[i] = T(values[i]);
    if (recipe.alpha == kAbsent) return;
    layers.read(kBackgroundLayer, j, values);
    HF_EACH
    for (int i = 0; i < N; ++i) channel[i] = over(channel[i], alpha[i], values[i]);
  }

  HF_FUNCTION void clamp(Bounds<Real> bounds) {
    HF_EACH
    for (int i = 0; i < N; ++i) {
      slope[i] = bounds.hold(Real(x[i])) ? 1 : 0;
      x[i] = clamped(x[i], bounds);
    }
  }

  template <class Layers>
  HF_FUNCTION void mask(HF_THREAD const Layers& layers) {
    Real weights[N];
    layers.read(kMaskLayer, 0, weights);
    HF_EACH
    for (int i = 0; i < N; ++i) {
      slope[i] = slope[i] == 0 ? 0 : weights[i];
      x[i] = x[i] * weights[i];
    }
  }

  template <class Layers>
  HF_FUNCTION void take_target(Recipe recipe, HF_THREAD const Layers& layers) {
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
};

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

}  // namespace ssim
}  // namespace halofuse
