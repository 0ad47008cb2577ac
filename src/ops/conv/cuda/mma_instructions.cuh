// The instructions of the tensor cores. A whole warp runs each of them together.
//
// A fragment is an 8 x 8 matrix of 16-bit numbers in one register of each lane: lane 4g + t has
// columns 2t and 2t + 1 of row g.
#pragma once

#include <type_traits>

#include "backends/cuda/launch.cuh"
#include "portable/element.h"

namespace halofuse::conv::mma {

// Before Ampere the kernels compile to nothing, and the host does not launch them.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define HF_WITH_MMA 0
#else
#define HF_WITH_MMA 1
#endif

using Fragment = uint32_t;

// Eight columns of a matrix of 16 rows.
struct Tall {
  Fragment upper;
  Fragment lower;
};

// Sums in the shape of a Tall: the lane's two of the upper fragment, then its two of the lower.
using Sums = float[4];

// Through a shuffle, so that the compiler knows that a warp's lanes branch alike on it.
__device__ __forceinline__ int warp_index() { return __shfl_sync(~0U, int(threadIdx.x / 32), 0); }
__device__ __forceinline__ int lane() { return int(threadIdx.x % 32); }
__device__ __forceinline__ int lane_row() { return lane() / 4; }
__device__ __forceinline__ int lane_column() { return lane() % 4 * 2; }

#if defined(__CUDACC__)

#define HF_LOAD(shape, operands, ...)                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8" shape ".shared.b16 " operands:__VA_ARGS__ \
               : "r"(uint32_t(__cvta_generic_to_shared(row))))

// Lane r gives the address of row r.
__device__ __forceinline__ void load_one(const uint16_t* row, Tall& to) {
  HF_LOAD(".x2", "{%0, %1}, [%2];", "=r"(to.upper), "=r"(to.lower));
}

// Lane 16i + r gives the address of row r of `to[i]`. If `Transposed`, so is each fragment.
template <bool Transposed>
__device__ __forceinline__ void load_two(const uint16_t* row, Tall* to) {
#define HF_BOTH "=r"(to[0].upper), "=r"(to[0].lower), "=r"(to[1].upper), "=r"(to[1].lower)
  if constexpr (Transposed) {
    HF_LOAD(".x4.trans", "{%0, %1, %2, %3}, [%4];", HF_BOTH);
  } else {
    HF_LOAD(".x4", "{%0, %1, %2, %3}, [%4];", HF_BOTH);
  }
#undef HF_BOTH
}
#undef HF_LOAD

// sums += a0 * transposed(b0) + a1 * transposed(b1)
template <class Format>
__device__ __forceinline__ void multiply(Sums& sums, Tall a0, Fragment b0, Tall a1, Fragment b1) {
#define HF_MULTIPLY(types)                                                            \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32" types                          \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a0.upper), "r"(a0.lower), "r"(a1.upper), "r"(a1.lower), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<Format, BFloat16>) {
    HF_MULTIPLY(".bf16.bf16");
  } else {
    HF_MULTIPLY(".f16.f16");
  }
#undef HF_MULTIPLY
}

// sums += a * transposed(b)
template <class Format>
__device__ __forceinline__ void multiply(Sums& sums, Tall a, Fragment b) {
#define HF_MULTIPLY(types)                                                  \
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32" types                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"   \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
               : "r"(a.upper), "r"(a.lower), "r"(b))
  if constexpr (std::is_same_v<Format, BFloat16>) {
    HF_MULTIPLY(".bf16.bf16");
  } else {
    HF_MULTIPLY(".f16.f16");
  }
#undef HF_MULTIPLY
}

// Two numbers, rounded to the format, as they lie in memory.
template <class Format>
__device__ __forceinline__ uint32_t packed(float first, float second) {
  uint32_t bits;
  if constexpr (std::is_same_v<Format, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  }
  return bits;
}

#else

inline void load_one(const uint16_t* row, Tall& to) { emulated_ldmatrix(row, 2, false, &to.upper); }

template <bool Transposed>
void load_two(const uint16_t* row, Tall* to) {
  emulated_ldmatrix(row, 4, Transposed, &to->upper);
}

template <class Format>
void multiply(Sums& sums, Tall a0, Fragment b0, Tall a1, Fragment b1) {
  emulated_mma(sums, {a0.upper, a0.lower, a1.upper, a1.lower, b0, b1},
               std::is_same_v<Format, BFloat16>);
}

template <class Format>
void multiply(Sums& sums, Tall a, Fragment b) {
  multiply<Format>(sums, a, b, {}, 0);
}

template <class Format>
uint32_t packed(float first, float second) {
  return Format::encode(first) | uint32_t{Format::encode(second)} << 16;
}

#endif

}  // namespace halofuse::conv::mma
