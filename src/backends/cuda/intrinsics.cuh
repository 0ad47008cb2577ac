// What CUDA kernels need of the hardware that CUDA C++ has no name for. Each has a second form, for
// the emulator.
#pragma once

#include "portable/group.h"

namespace halofuse::cuda {

// From Hopper on, a kernel is launched while the one ahead of it in the stream winds down, which
// hides about half the time of a tiny one. So every kernel calls this before it touches memory.
__device__ __forceinline__ void await_earlier_work() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Where there are clusters an address in shared memory depends on a special register, which the
// assembler would read again before every predicated access. It cannot see through a reduction.
template <class Shared>
__device__ __forceinline__ Shared& shared_at(void* memory) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(memory));
  memory = __cvta_shared_to_generic(__reduce_or_sync(__activemask(), address) & ~15U);
#endif
  return *static_cast<Shared*>(memory);
}

// The shared memory that the launch asked for, as one object.
template <class Shared>
__device__ __forceinline__ Shared& dynamic_shared() {
#if defined(__CUDA_ARCH__)
  extern __shared__ float4 memory[];
  return shared_at<Shared>(memory);
#else
  return shared_at<Shared>(emulated_shared_memory());
#endif
}

template <class Shared>
__device__ __forceinline__ Shared& static_shared() {
#if defined(__CUDA_ARCH__)
  __shared__ float4 memory[ceil_div(sizeof(Shared), sizeof(float4))];
  return shared_at<Shared>(memory);
#else
  return shared_at<Shared>(emulated_shared_memory(sizeof(Shared)));
#endif
}

// One of the block's 16 barriers, which opens once `threads` have come. Unlike __syncthreads, it
// may be reached by different code in different warps.
#if defined(__CUDA_ARCH__)
__device__ __forceinline__ void wait_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// The same, and whether any of those threads has the condition.
__device__ __forceinline__ bool vote_at(int barrier, int threads, bool condition) {
  int any = 0;
  asm volatile(
      "{ .reg .pred own, any; setp.ne.s32 own, %3, 0; bar.red.or.pred any, %1, %2, own;"
      "selp.s32 %0, 1, 0, any; }"
      : "=r"(any)
      : "r"(barrier), "r"(threads), "r"(static_cast<int>(condition))
      : "memory");
  return any != 0;
}
#else
using emulation::vote_at;
using emulation::wait_at;
#endif

}  // namespace halofuse::cuda
