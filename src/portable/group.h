// The execution model of a general kernel: groups of 256 threads, with shared memory and a barrier.
//
// A kernel is a struct with two types and a function; CUDA and Metal each supply the entry point.
//
//   struct Kernel {
//     using Parameters = ...;  // plain data, the same for every thread
//     struct Shared {...};     // at most kSharedBytes
//     static void run(HF_CONSTANT Parameters&, HF_THREAD const Buffers&, HF_SHARED Shared&, Place);
//   };
#pragma once

#include "portable/scalar.h"

namespace halofuse {

HF_CONSTEXPR int kGroupSize = 256;
HF_CONSTEXPR int kSharedBytes = 32768;
HF_CONSTEXPR int kMaxBuffers = 16;

struct Buffers {
  HF_DEVICE uint8_t* at[kMaxBuffers];
};

template <class T>
HF_FUNCTION HF_DEVICE T* buffer_of(HF_THREAD const Buffers& buffers, int slot) {
  return reinterpret_cast<HF_DEVICE T*>(buffers.at[slot]);
}

// Which thread of which group this is.
struct Place {
  uint32_t group;
  int member;
};

#if defined(__METAL_VERSION__)
HF_FUNCTION void group_barrier() {
  ::metal::threadgroup_barrier(::metal::mem_flags::mem_threadgroup);
}
#elif defined(__CUDACC__)
HF_FUNCTION void group_barrier() {
#if defined(__CUDA_ARCH__)
  __syncthreads();
#endif
}
#else
// The host reads kernels only for their parameters. Whatever runs one there must define this.
void group_barrier();
#endif

// Two sums, which travel together because they can share the barriers.
template <class Real>
struct Pair {
  Real first;
  Real second;
};

template <class Real>
HF_FUNCTION Pair<Real> sum_sixteen(HF_SHARED const Real* terms, int stride) {
  Total<Real> first = {0, 0};
  Total<Real> second = {0, 0};
  HF_UNROLL
  for (int i = 0; i < 16; ++i) {
    accumulate(first, terms[i * stride]);
    accumulate(second, terms[i * stride + kGroupSize]);
  }
  return {rounded(first), rounded(second)};
}

// Sums over the group in a fixed order; member 0 receives the result. `scratch` holds
// 2 * kGroupSize numbers, which no thread may still be reading.
template <class Real>
HF_FUNCTION Pair<Real> group_sum(HF_SHARED Real* scratch, int member, Pair<Real> sums) {
  scratch[member] = sums.first;
  scratch[member + kGroupSize] = sums.second;
  group_barrier();
  if (member < 16) {
    const Pair<Real> column = sum_sixteen(scratch + member, 16);
    scratch[member] = column.first;
    scratch[member + kGroupSize] = column.second;
  }
  group_barrier();
  if (member == 0) sums = sum_sixteen(scratch, 1);
  return sums;
}

}  // namespace halofuse
