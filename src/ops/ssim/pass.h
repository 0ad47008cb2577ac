// One launch of the general kernel. SSIM and its gradient are the chain
//
//     images -> filter each axis -> evaluate -> adjoint of each axis -> gradients
//
// and a pass runs any stretch of it that involves only the columns and the rows. With a small
// window one pass runs it all. When the halos outgrow shared memory, or there is a third axis,
// several passes hand their fields on through workspace; one that works along the slices is given
// the problem with slices and rows swapped.
#pragma once

#include "ops/ssim/problem.h"

namespace halofuse {
namespace ssim {

// A tile owns `owned` positions. Around them lie `adjoint` more window centres on each side, and
// around those `forward` more inputs. Each radius is 0 if the pass does not apply that filter.
struct TileAxis {
  int32_t owned;
  int32_t tiles;
  int32_t forward;
  int32_t adjoint;
};

enum Stage : int32_t { kImages, kMoments, kSlopes, kOutputs };

template <class Real>
struct Pass {
  Problem<Real> problem;
  TileAxis rows;
  TileAxis columns;
  int32_t pitch;
  Stage from;
  Stage to;
  Layout fields;  // of one field in kFieldsIn or kFieldsOut
  int64_t field_stride;
};

template <class Real>
HF_FUNCTION bool evaluates(HF_CONSTANT Pass<Real>& pass) {
  return pass.from <= kMoments && pass.to >= kSlopes;
}

// The constant slope for y is last, so that it can be left out.
template <class Real>
HF_FUNCTION int slope_count(HF_CONSTANT Problem<Real>& problem) {
  return present(problem.grad_y) ? 4 : 3;
}

}  // namespace ssim
}  // namespace halofuse
