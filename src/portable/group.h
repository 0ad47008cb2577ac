// The execution model of a portable kernel: groups of 256 threads, with shared memory and a
// barrier.
//
// A kernel is a struct with two types and a function; CUDA and Metal each supply the entry point.
//
//   struct Kernel {
//     using Parameters = ...;  // plain data, the same for every thread
//     struct Shared {...};     // at most kSharedBytes
//     enum { kGroupsPerCore = 2 };  // optional: fewer than 3 give each thread more registers
//     static void run(HF_CONSTANT Parameters&, HF_THREAD const Buffers&, HF_SHARED Shared&, Place);
//   };
#pragma once

#include "portable/scalar.h"

namespace halofuse {

HF_CONSTEXPR int kWarpSize = 32;  // on CUDA: no portable kernel may depend on it
HF_CONSTEXPR int kGroupSize = 256;
HF_CONSTEXPR int kSharedBytes = 32768;
HF_CONSTEXPR int kSharedBytesInFloat64 = 49152;  // which Metal does not run
HF_CONSTEXPR int kMaxBuffers = 25;               // Metal binds at most 30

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
  int thread_id;  // `thread` is a keyword of Metal
};

#if defined(__METAL_VERSION__)
HF_FUNCTION void group_barrier() {
  ::metal::threadgroup_barrier(::metal::mem_flags::mem_threadgroup);
}
#elif defined(__CUDACC_RTC__)
HF_FUNCTION void group_barrier() { __syncthreads(); }
#else
// The host reads kernels only for their parameters. Whatever runs one there must define this.
void group_barrier();
#endif

// Three groups a core leave each thread 80 registers on CUDA. Call it with 0.
template <class Kernel>
HF_FUNCTION constexpr auto groups_per_core(int /*preferred*/)
    -> decltype(int(Kernel::kGroupsPerCore)) {
  return Kernel::kGroupsPerCore;
}
template <class Kernel>
HF_FUNCTION constexpr int groups_per_core(float /*otherwise*/) {
  return 3;
}

// For a kernel that shares nothing.
struct NothingShared {
  int32_t unused;
};

}  // namespace halofuse
