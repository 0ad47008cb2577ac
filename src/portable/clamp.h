// The clamp of halofuse/clamp.h as kernels apply it, and its adjoint.
#pragma once

#include "portable/scalar.h"

namespace halofuse {

template <class Real>
struct Bounds {
  Real low;
  Real high;

  // Whether a gradient passes.
  HF_FUNCTION bool hold(Real value) const { return (value >= low) & (value <= high); }

  HF_FUNCTION Real clamp(Real value) const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Real) == 4) {
      asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(value) : "f"(low), "f"(high));
      return value;
    }
#endif
    return value < low ? low : (value > high ? high : value);
  }
};

enum ClampKind : int32_t { kNoClamp, kUpToRange, kBetweenBounds };

// As a call's parameters hold it. Without a clamp the bounds are infinite.
template <class Real>
struct Clamping {
  Real low;
  Real high;
  ClampKind kind;
};

template <class Real>
HF_FUNCTION Bounds<Real> bounds_of(HF_CONSTANT Clamping<Real>& clamping, Real range) {
  return {clamping.low, clamping.kind == kUpToRange ? range : clamping.high};
}

}  // namespace halofuse
