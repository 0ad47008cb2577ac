// Copies from a tensor to shared memory that pass through no register, from Ampere on.
#pragma once

#include "backends/cuda/launch.cuh"

namespace halofuse::conv {

// `*cell = inside ? *element : 0`, some time before `finish_loading` returns.
template <class T>
__device__ __forceinline__ void copy_soon(void* cell, const T* element, bool inside) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred outside; setp.eq.u32 outside, %2, 0;"
      "  cp.async.ca.shared.global [%0], [%1], %3, outside; }"
      :
      : "r"(uint32_t(__cvta_generic_to_shared(cell))), "l"(element), "r"(uint32_t(inside)),
        "n"(sizeof(T)));
#else
  *static_cast<T*>(cell) = inside ? __ldg(element) : T{};
#endif
}

__device__ __forceinline__ void finish_loading() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

}  // namespace halofuse::conv
