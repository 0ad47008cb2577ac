// What the streaming kernel and the tuned CUDA kernel, which both walk down strips, have in common.
#pragma once

#include "portable/layout.h"

namespace halofuse {
namespace similarity {

// Within a plane the strides have 32 bits, so that a coordinate takes one instruction.
struct ByteStrides {
  int64_t image;
  int64_t channel;
  int32_t row;
  int32_t column;
  Element type;
};

HF_FUNCTION HF_DEVICE uint8_t* advanced(HF_DEVICE uint8_t* address, int count, int bytes_each) {
#if defined(__CUDA_ARCH__)
  // Left to itself, the compiler hoists every product out of the main loop and then spills them.
  // Written in halves, this stays one instruction; the assembler would take mad.wide apart.
  asm("{ .reg .s32 low, high; mov.b64 {low, high}, %0;"
      "mad.lo.cc.s32 low, %1, %2, low; madc.hi.s32 high, %1, %2, high;"
      "mov.b64 %0, {low, high}; }"
      : "+l"(address)
      : "r"(count), "r"(bytes_each));
  return address;
#else
  return address + int64_t(count) * bytes_each;
#endif
}

// A long sum. Its terms go into `pending`, and now and then what fits
// moves to the total, while what that addition rounds away stays behind (Kahan).
template <class Real>
struct alignas(2 * sizeof(Real)) RunningSum {
  Real total = 0;
  Real pending = 0;

  HF_FUNCTION void settle() {
    const Real next = total + pending;
    pending -= next - total;
    total = next;
  }

  // Adds the terms that have a bit in `chosen`.
  template <int N>
  HF_FUNCTION void add(uint32_t chosen, HF_THREAD const Real (&terms)[N]) {
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      if (has_bit(chosen, i)) pending += terms[i];
    }
    settle();
  }

  HF_FUNCTION Real value() const { return rounded(Total<Real>{total, pending}); }
};

}  // namespace similarity
}  // namespace halofuse
