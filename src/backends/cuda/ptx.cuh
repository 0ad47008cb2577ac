// Asynchronous copies and tensor cores, as Ampere has them. Copies fall back to plain loads on an
// older GPU; the matrix instructions must not be reached there. The emulator has a form of each.
#pragma once

#include "backends/cuda/intrinsics.cuh"
#include "portable/element.h"
#include "portable/traits.h"

namespace halofuse::cuda {

#if defined(__CUDA_ARCH__)
__device__ __forceinline__ uint32_t shared_address(const void* memory) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(memory));
}
#endif

// `*to = inside ? *from : 0`, from global memory to shared, through no register. T has 4, 8 or 16
// bytes. Data that no other copy of the block will want should bypass L1, which takes all 16.
template <bool BypassL1 = false, class T>
__device__ __forceinline__ void copy_async(void* to, const T* from, bool inside) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define HF_COPY(level)                                                                \
  asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0; cp.async." level    \
               ".shared.global [%0], [%1], %3, outside; }" ::"r"(shared_address(to)), \
               "l"(from), "r"(uint32_t(inside)), "n"(sizeof(T)))
  if constexpr (BypassL1) {
    HF_COPY("cg");
  } else {
    HF_COPY("ca");
  }
#undef HF_COPY
#else
  *static_cast<T*>(to) = inside ? __ldg(from) : T{};
#endif
}

// Makes a batch of this thread's copies since the last one.
__device__ __forceinline__ void commit_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until this thread's copies have arrived, but for the latest `Pending` batches.
template <int Pending = 0>
__device__ __forceinline__ void await_own_copies() {
  if constexpr (Pending == 0) commit_copies();
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// The same for the whole block's.
template <int Pending = 0>
__device__ __forceinline__ void await_copies() {
  await_own_copies<Pending>();
  __syncthreads();
}

// A load after which L2 fetches the rest of its 128-byte line.
__device__ __forceinline__ uint4 load_with_line(const uint4* from) {
#if defined(__CUDA_ARCH__)
  uint4 value;
  asm("ld.global.nc.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
      : "l"(from));
  return value;
#else
  return *from;
#endif
}

// An 8 x 8 matrix of 16-bit numbers, in one register of each lane of a warp: lane 4g + t has
// columns 2t and 2t + 1 of row g. A whole warp runs each of the functions below together.
using Fragment = uint32_t;

// Eight columns of a matrix of 16 rows.
struct Fragment16x8 {
  Fragment upper;
  Fragment lower;
};

// Sums in that shape: the lane's two of the upper fragment, then its two of the lower.
using Accumulator = float[4];

#if defined(__CUDA_ARCH__)

#define HF_LDMATRIX(shape, operands, ...)                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8" shape ".shared.b16 " operands:__VA_ARGS__ \
               : "r"(shared_address(row)))

// Lane r gives the address of row r.
__device__ __forceinline__ void load_matrix(const uint16_t* row, Fragment16x8& to) {
  HF_LDMATRIX(".x2", "{%0, %1}, [%2];", "=r"(to.upper), "=r"(to.lower));
}

// Lane 16i + r gives the address of row r of `to[i]`. If `Transposed`, so is each fragment.
template <bool Transposed>
__device__ __forceinline__ void load_two_matrices(const uint16_t* row, Fragment16x8* to) {
#define HF_BOTH "=r"(to[0].upper), "=r"(to[0].lower), "=r"(to[1].upper), "=r"(to[1].lower)
  if constexpr (Transposed) {
    HF_LDMATRIX(".x4.trans", "{%0, %1, %2, %3}, [%4];", HF_BOTH);
  } else {
    HF_LDMATRIX(".x4", "{%0, %1, %2, %3}, [%4];", HF_BOTH);
  }
#undef HF_BOTH
}
#undef HF_LDMATRIX

#define HF_MMA(shape, types, operands, ...)                                                      \
  asm volatile("mma.sync.aligned." shape ".row.col.f32" types ".f32 {%0, %1, %2, %3}, " operands \
               ", {%0, %1, %2, %3};"                                                             \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
               : __VA_ARGS__)
#define HF_MMA_OF_FORMAT(shape, ...)          \
  if constexpr (kIsSame<Format, BFloat16>) {  \
    HF_MMA(shape, ".bf16.bf16", __VA_ARGS__); \
  } else {                                    \
    HF_MMA(shape, ".f16.f16", __VA_ARGS__);   \
  }

// sums += a0 * transposed(b0) + a1 * transposed(b1)
template <class Format>
__device__ __forceinline__ void mma(Accumulator& sums, Fragment16x8 a0, Fragment b0,
                                    Fragment16x8 a1, Fragment b1) {
  HF_MMA_OF_FORMAT("m16n8k16", "{%4, %5, %6, %7}, {%8, %9}", "r"(a0.upper), "r"(a0.lower),
                   "r"(a1.upper), "r"(a1.lower), "r"(b0), "r"(b1))
}

// sums += a * transposed(b)
template <class Format>
__device__ __forceinline__ void mma(Accumulator& sums, Fragment16x8 a, Fragment b) {
  HF_MMA_OF_FORMAT("m16n8k8", "{%4, %5}, {%6}", "r"(a.upper), "r"(a.lower), "r"(b))
}
#undef HF_MMA_OF_FORMAT
#undef HF_MMA

// Two numbers, rounded to the format, as they lie in memory.
template <class Format>
__device__ __forceinline__ uint32_t packed(float first, float second) {
  uint32_t bits;
  if constexpr (kIsSame<Format, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  }
  return bits;
}

#else

inline void load_matrix(const uint16_t* row, Fragment16x8& to) {
  emulated_ldmatrix(row, 2, false, &to.upper);
}

template <bool Transposed>
void load_two_matrices(const uint16_t* row, Fragment16x8* to) {
  emulated_ldmatrix(row, 4, Transposed, &to->upper);
}

template <class Format>
void mma(Accumulator& sums, Fragment16x8 a0, Fragment b0, Fragment16x8 a1, Fragment b1) {
  emulated_mma(sums, {a0.upper, a0.lower, a1.upper, a1.lower, b0, b1}, kIsSame<Format, BFloat16>);
}

template <class Format>
void mma(Accumulator& sums, Fragment16x8 a, Fragment b) {
  mma<Format>(sums, a, b, {}, 0);
}

template <class Format>
uint32_t packed(float first, float second) {
  return Format::encode(first) | uint32_t{Format::encode(second)} << 16;
}

#endif

}  // namespace halofuse::cuda
