// One column of pixels: in an image, and in registers.
#pragma once

#include "portable/element.h"

namespace halofuse {
namespace filter {

// Written in halves, this is one instruction on CUDA; the compiler would make it two or three.
template <class Pointer>
HF_FUNCTION Pointer rows_below(Pointer top, int rows, int row_bytes) {
#if defined(__CUDA_ARCH__)
  asm("{ .reg .s32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.s32 low, %1, %2, low;"
      "madc.hi.s32 high, %1, %2, high; mov.b64 %0, {low, high}; }"
      : "+l"(top)
      : "r"(rows), "r"(row_bytes));
  __builtin_assume(__isGlobal(top));
  return top;
#else
  return top + int64_t(rows) * row_bytes;
#endif
}

template <class Real, class Format>
HF_FUNCTION Real element_as(HF_DEVICE const uint8_t* address) {
  return Format::template decode<Real>(
      *reinterpret_cast<HF_DEVICE const typename Format::Stored*>(address));
}

// As `load`, whose own address arithmetic would cost each pixel three more instructions.
template <class Real>
HF_FUNCTION Real element_at(HF_DEVICE const uint8_t* address, Element type) {
  switch (type) {
    case kFloat32: return element_as<Real, Plain<float>>(address);
    case kFloat16: return element_as<Real, Float16>(address);
    case kBFloat16: return element_as<Real, BFloat16>(address);
    case kFloat64: return element_as<Real, Float64>(address);
    case kUint16: return element_as<Real, Plain<uint16_t>>(address);
    case kInt16: return element_as<Real, Plain<int16_t>>(address);
    case kInt32: return element_as<Real, Plain<int32_t>>(address);
    default: return element_as<Real, Plain<uint8_t>>(address);
  }
}

// The cells of one column, as a number for `folded`.
template <class Real, int Rows>
struct Column {
  Real at[Rows];

  HF_FUNCTION Column(Real value) {  // NOLINT(google-explicit-constructor)
    HF_UNROLL
    for (int row = 0; row < Rows; ++row) at[row] = value;
  }

  HF_FUNCTION void operator+=(Column other) {
    HF_UNROLL
    for (int row = 0; row < Rows; ++row) at[row] += other.at[row];
  }

  HF_FUNCTION Column operator*(Column other) const {
    HF_UNROLL
    for (int row = 0; row < Rows; ++row) other.at[row] *= at[row];
    return other;
  }
};

}  // namespace filter
}  // namespace halofuse
