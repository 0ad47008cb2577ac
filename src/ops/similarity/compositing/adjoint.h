// Takes the gradients back through the colour transform and the background of steps.h. With g for
// the gradient by what enters the clamp, h for that by y', and u[j] = sum over i of matrix[i][j]
// g[i]:
//
//     x[j]:  u[j]                              alpha:         -sum over j of bg[j] u[j]
//     y[j]:  target_alpha h[j]                 offset[i]:     sum over the pixels of g[i]
//     bg[j]: (1 - alpha) u[j]                  matrix[i][j]:  sum over the pixels of
//              + (1 - target_alpha) h[j]                        g[i] (x[j] + (1 - alpha) bg[j])
//
// The window's kernels take a plane at a time, and a doubt may have one written twice. So they
// leave g and h in the gradients' own memory, and this sweep, which has all the channels of a
// pixel, replaces them. A gradient of 0 stays 0 beside any value, as a hidden pixel's must.
#pragma once

#include "ops/similarity/compositing/layers.h"

namespace halofuse {
namespace similarity {

// Beside the inputs, kGradX, kGradY and kPartials, which keep their meaning.
enum AdjointSlot : int32_t {
  kByRender = kResult,
  kByTarget,
  kGradAlpha,
  kGradBackground = kErrorMap,
  kGradMatrix,
  kGradOffset,
};

// The bits of Adjoint::tasks.
enum AdjointTask : int32_t {
  kReadsByRender,
  kReadsByTarget,
  kUnmixes,
  kWritesAlpha,
  kWritesBackdrop,
  kSumsBackground,
  kSumsOffset,
  kSumsMatrix,
};

// Where each sum of four channels is among theirs.
enum ColorSum : int32_t {
  kMatrixSums = 0,
  kOffsetSums = kMostMixed * kMostMixed,
  kBackgroundSums = kOffsetSums + kMostMixed,
  kColorSums = kBackgroundSums + kMostMixed,
};

// An image is cut into chunks, and its channels take turns in fours. The partial sums are laid out
// as (image, turn, ColorSum, chunk).
template <class Real>
struct Adjoint {
  Problem<Real> problem;
  Layout by_render;  // these four have the type of Real, unless the background is summed
  Layout by_target;
  Layout grad_alpha;
  Layout grad_background;
  Layout grad_matrix;
  Layout grad_offset;
  uint32_t tasks;
  int32_t chunks;
};

template <class Real>
HF_FUNCTION int64_t turns_of(HF_CONSTANT Adjoint<Real>& adjoint) {
  return ceil_div<int64_t>(adjoint.problem.extents.channels, kMostMixed);
}

// `first` is the first plane of a turn.
template <class Real>
HF_FUNCTION HF_DEVICE Real* partial_sums_of(HF_CONSTANT Adjoint<Real>& adjoint,
                                            HF_THREAD const Buffers& buffers, Plane first,
                                            int sum) {
  const int64_t turn = first.image * turns_of(adjoint) + first.channel / kMostMixed;
  return buffer_of<Real>(buffers, kPartials) + (turn * kColorSums + sum) * adjoint.chunks;
}

HF_FUNCTION bool is_summed(uint32_t tasks, int channels, int sum) {
  const AdjointTask task =
      sum < kOffsetSums ? kSumsMatrix : (sum < kBackgroundSums ? kSumsOffset : kSumsBackground);
  return has_bit(tasks, task) && sum % kMostMixed < channels &&
         (task != kSumsMatrix || sum / kMostMixed < channels);
}

// The sweep over one turn of one chunk, N positions at a time. Their sums go to `Lanes` of each.
template <class Calls, class Real, int N, int Lanes>
struct PullBack {
  struct Channel {
    Real by_render[N];
    Real by_target[N];
    Real render[N];  // over the background
    Real background[N];
    Real alpha[N];
    Real target_alpha[N];
  };

  HF_CONSTANT Adjoint<Real>* adjoint;
  HF_THREAD const Buffers* buffers;
  uint32_t tasks;
  int channels;
  Plane first;
  Real range;
  Real matrix[kMostMixed][kMostMixed];
  alignas(Lanes == 1 ? sizeof(Real) : 64) Real sums[kColorSums][Lanes];

  HF_FUNCTION void start() {
    range = range_of(adjoint->problem, *buffers, first);
    HF_EACH
    for (int at = 0; at < kMostMixed * kMostMixed; ++at) {
      const int i = at / kMostMixed;
      const int j = at % kMostMixed;
      if (does(kUnmixes) && i < channels && j < channels)
        matrix[i][j] = color_of(adjoint->problem.compositing, *buffers, kWeightLayer, plane(i), j);
    }
  }

  // All the loads come first, since none could pass a store. `held` is room for them.
  template <class Access>
  HF_FUNCTION void take(Access access, HF_THREAD Channel (&held)[kMostMixed]) {
    HF_EACH
    for (int j = 0; j < kMostMixed; ++j) {
      if (j < channels) read_channel(access, j, held[j]);
    }
    Real of_alpha[N] = {};
    if (does(kWritesAlpha) && shares_alpha() && first.channel > 0)
      access.read(buffers->at[kGradAlpha], element_for<Real>(), adjoint->grad_alpha, first,
                  of_alpha);
    HF_EACH
    for (int j = 0; j < kMostMixed; ++j) {
      if (j >= channels) continue;
      if (does(kReadsByRender)) add_color_terms(held, j);
      write_channel(access, held, j, of_alpha);
    }
  }

 private:
  HF_FUNCTION bool does(AdjointTask task) const { return has_bit(tasks, task); }
  HF_FUNCTION bool shares_alpha() const { return adjoint->grad_alpha.channel == 0; }
  HF_FUNCTION Plane plane(int j) const { return {first.image, first.channel + j}; }
  HF_FUNCTION Recipe recipe() const { return Calls::recipe(adjoint->problem); }
  HF_FUNCTION bool wants_background() const {
    return does(kWritesBackdrop) || does(kSumsBackground);
  }

  template <class Access>
  HF_FUNCTION void read_gradient(Access access, AdjointSlot slot, HF_CONSTANT Layout& layout, int j,
                                 HF_THREAD Real (&values)[N]) const {
    access.read(buffers->at[slot], element_for<Real>(), layout, plane(j), values);
    HF_EACH
    for (int i = 0; i < N; ++i) values[i] = i < access.count ? values[i] : 0;
  }

  template <class Access>
  HF_FUNCTION void read_channel(Access access, int j, HF_THREAD Channel& read) const {
    Recipe unmixed = recipe();
    unmixed.mixed = 0;
    const StoredLayers<Calls, Real, Access> layers = {&adjoint->problem, buffers, unmixed, range,
                                                      plane(j),          kImageX, access};
    if (does(kReadsByTarget)) {
      read_gradient(access, kByTarget, adjoint->by_target, j, read.by_target);
      layers.read(kTargetAlphaLayer, 0, read.target_alpha);
    }
    if (!does(kReadsByRender)) return;
    read_gradient(access, kByRender, adjoint->by_render, j, read.by_render);
    if (does(kSumsMatrix)) layers.read(kRenderLayer, 0, read.render);
    if (unmixed.alpha == kAbsent) return;
    if (does(kSumsMatrix) || wants_background()) layers.read(kAlphaLayer, 0, read.alpha);
    if (does(kSumsMatrix) || does(kWritesAlpha)) layers.read(kBackgroundLayer, 0, read.background);
    if (!does(kSumsMatrix)) return;
    HF_EACH
    for (int i = 0; i < N; ++i)
      read.render[i] = over(read.render[i], read.alpha[i], read.background[i]);
  }

  HF_FUNCTION void add(int sum, HF_THREAD const Real (&terms)[N]) {
    HF_EACH
    for (int i = 0; i < N; ++i) sums[sum][i % Lanes] += terms[i];
  }

  // Of a row of the matrix, and of its offset.
  HF_FUNCTION void add_color_terms(HF_THREAD const Channel (&held)[kMostMixed], int row) {
    if (does(kSumsOffset)) add(kOffsetSums + row, held[row].by_render);
    HF_EACH
    for (int j = 0; j < kMostMixed; ++j) {
      if (!does(kSumsMatrix) || j >= channels) continue;
      HF_EACH
      for (int i = 0; i < N; ++i) {
        sums[kMatrixSums + row * kMostMixed + j][i % Lanes] +=
            unless_hidden(held[row].by_render[i], held[j].render[i]);
      }
    }
  }

  HF_FUNCTION void unmix(HF_THREAD const Channel (&held)[kMostMixed], int j,
                         HF_THREAD Real (&gradients)[N]) const {
    HF_EACH
    for (int i = 0; i < N; ++i) gradients[i] = does(kUnmixes) ? 0 : held[j].by_render[i];
    HF_EACH
    for (int row = 0; row < kMostMixed; ++row) {
      if (!does(kUnmixes) || row >= channels) continue;
      HF_EACH
      for (int i = 0; i < N; ++i) gradients[i] += matrix[row][j] * held[row].by_render[i];
    }
  }

  template <class Access>
  HF_FUNCTION void write_image(Access access, Image image, int j,
                               HF_THREAD const Real (&gradients)[N]) const {
    HF_CONSTANT Layout& layout = gradient_layout(adjoint->problem, image);
    const Element type = Calls::gradient_type_of(image, layout);
    if (type == kAbsent) return;
    access.write(image == kImageX ? buffers->at[kGradX] : buffers->at[kGradY], type, layout,
                 plane(j), gradients);
  }

  template <class Access>
  HF_FUNCTION void write_alpha(Access access, HF_THREAD const Channel& read, int j,
                               HF_THREAD const Real (&of_x)[N],
                               HF_THREAD Real (&of_alpha)[N]) const {
    const bool adds = shares_alpha();
    HF_EACH
    for (int i = 0; i < N; ++i)
      of_alpha[i] = (adds ? of_alpha[i] : 0) - unless_hidden(of_x[i], read.background[i]);
    if (!adds || j + 1 == channels)
      access.write(buffers->at[kGradAlpha], element_for<Real>(), adjoint->grad_alpha, plane(j),
                   of_alpha);
  }

  template <class Access>
  HF_FUNCTION void write_channel(Access access, HF_THREAD const Channel (&held)[kMostMixed], int j,
                                 HF_THREAD Real (&of_alpha)[N]) {
    HF_THREAD const Channel& own = held[j];
    Real gradients[N] = {};
    if (does(kReadsByRender)) {
      unmix(held, j, gradients);
      write_image(access, kImageX, j, gradients);
      if (does(kWritesAlpha)) write_alpha(access, own, j, gradients, of_alpha);
    }
    if (wants_background()) {
      const bool is_behind_render = recipe().alpha != kAbsent;
      HF_EACH
      for (int i = 0; i < N; ++i) {
        gradients[i] =
            (is_behind_render ? unless_hidden(gradients[i], 1 - own.alpha[i]) : 0) +
            (does(kReadsByTarget) ? unless_hidden(own.by_target[i], 1 - own.target_alpha[i]) : 0);
      }
      if (does(kSumsBackground)) add(kBackgroundSums + j, gradients);
      if (does(kWritesBackdrop)) {
        access.write(buffers->at[kGradBackground], element_for<Real>(), adjoint->grad_background,
                     plane(j), gradients);
      }
    }
    if (!does(kReadsByTarget)) return;
    HF_EACH
    for (int i = 0; i < N; ++i) gradients[i] = unless_hidden(own.by_target[i], own.target_alpha[i]);
    write_image(access, kImageY, j, gradients);
  }
};

}  // namespace similarity
}  // namespace halofuse
