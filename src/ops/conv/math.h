// The formulas of the stencils (see stencil.h), written once for numbers and for SIMD registers.
//
// A tap has up to three values: its gain; its shift, or in a gated formula its threshold; and its
// shift. The relu of `src + dest + shift` has a slope of 1 where `src + dest` is over the
// threshold, which is `-shift`. Rounding never changes the sign of a sum, so the two tests agree.
#pragma once

#include "portable/scalar.h"

namespace halofuse {
namespace conv {

// Both treat NaN as PyTorch's relu does: it comes through, and so does its gradient.
template <class Real>
HF_FUNCTION Real relu(Real value) {
  return value < Real(0) ? Real(0) : value;
}

template <class Real>
HF_FUNCTION Real add_if_over(Real sum, Real term, Real value, Real threshold) {
  return value <= threshold ? sum : sum + term;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
HF_FUNCTION float relu(float value) {
  float result;
  asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(result) : "f"(value));
  return result;
}
#endif

// What one tap sees at one position.
template <class T>
struct Operands {
  T window[2];
  T centre[2];
  T tap[3];
};

// Each formula says how many of each operand it reads, and how many sums it makes. A linear one is
// one multiply-add a term, and a bias. They share no base class, since Metal has no derived ones.

// A depthwise convolution; with the kernel flipped, its input's gradient.
struct Depthwise {
  enum : int32_t { kWindows = 1, kCentres = 0, kTapValues = 1, kSumCount = 1 };
  enum : bool { kLinear = true, kGated = false };

  template <class T>
  static HF_FUNCTION void add(HF_THREAD T* sums, HF_THREAD const Operands<T>& at) {
    sums[0] = sums[0] + at.tap[0] * at.window[0];
  }
};

// Window: the input. Centre: the upstream gradient.
struct WeightGradient {
  enum : int32_t { kWindows = 1, kCentres = 1, kTapValues = 0, kSumCount = 1 };
  enum : bool { kLinear = true, kGated = false };

  template <class T>
  static HF_FUNCTION void add(HF_THREAD T* sums, HF_THREAD const Operands<T>& at) {
    sums[0] = sums[0] + at.centre[0] * at.window[0];
  }
};

// Window: src. Centre: dest.
struct Integrated {
  enum : int32_t { kWindows = 1, kCentres = 1, kTapValues = 2, kSumCount = 1 };
  enum : bool { kLinear = false, kGated = false };

  template <class T>
  static HF_FUNCTION void add(HF_THREAD T* sums, HF_THREAD const Operands<T>& at) {
    sums[0] = sums[0] + at.tap[0] * relu(at.window[0] + at.centre[0] + at.tap[1]);
  }
};

// Windows: dest and the upstream gradient. Centre: src. The kernel is flipped.
struct SrcGradient {
  enum : int32_t { kWindows = 2, kCentres = 1, kTapValues = 2, kSumCount = 1 };
  enum : bool { kLinear = false, kGated = true };

  template <class T>
  static HF_FUNCTION void add(HF_THREAD T* sums, HF_THREAD const Operands<T>& at) {
    sums[0] =
        add_if_over(sums[0], at.tap[0] * at.window[1], at.window[0] + at.centre[0], at.tap[1]);
  }
};

// Window: src. Centres: dest and the upstream gradient.
struct DestGradient {
  enum : int32_t { kWindows = 1, kCentres = 2, kTapValues = 2, kSumCount = 1 };
  enum : bool { kLinear = false, kGated = true };

  template <class T>
  static HF_FUNCTION void add(HF_THREAD T* sums, HF_THREAD const Operands<T>& at) {
    sums[0] =
        add_if_over(sums[0], at.tap[0] * at.centre[1], at.window[0] + at.centre[0], at.tap[1]);
  }
};

// The operands of DestGradient. Where the relu is on, its value is `src + dest` plus the shift, so
// the gain and the shift can wait until the sums are made: four instructions a term, and not six.
struct PositionGradients {
  enum : int32_t { kWindows = 1, kCentres = 2, kTapValues = 3, kSumCount = 2 };
  enum : bool { kLinear = false, kGated = true };

  template <class T>
  static HF_FUNCTION void add(HF_THREAD T* sums, HF_THREAD const Operands<T>& at) {
    const T joined = at.window[0] + at.centre[0];
    sums[0] = add_if_over(sums[0], at.centre[1], joined, at.tap[1]);
    sums[1] = add_if_over(sums[1], at.centre[1] * joined, joined, at.tap[1]);
  }

  // Turns the sums over some positions into their share of the gradients of pos_add and pos_mul.
  // The upstream gradient's total there carries a NaN that the relu was off for, and a tap that a
  // shift of minus infinity keeps off gets zeros.
  template <class Real>
  static HF_FUNCTION void finish(HF_THREAD Real* sums, HF_THREAD const Real* tap, Real total) {
    sums[1] += (sums[0] == 0 ? Real(0) : sums[0] * tap[2]) + Real(0) * total;
    sums[0] *= tap[0];
  }
};

}  // namespace conv
}  // namespace halofuse
