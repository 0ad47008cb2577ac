// The portable subset: code that compiles as C++, as CUDA and as the Metal Shading Language.
//
// It is C++14 with an address space on every pointer and reference. It has no lambdas, recursion,
// `double` or `std::`, and copies no struct from one address space to another.
#pragma once

#if defined(__METAL_VERSION__)

#include <metal_stdlib>

#define HF_FUNCTION inline
#define HF_CONSTEXPR constant constexpr
#define HF_THREAD thread
#define HF_SHARED threadgroup
#define HF_DEVICE device
#define HF_CONSTANT constant

#else

// The compilers that run inside a program have no standard headers.
#if !defined(__CUDACC_RTC__)
#include <cmath>
#include <cstdint>
#include <cstring>
#endif

// In a .simd.cpp file inlining is forced, so that no copy compiled for a wide instruction set is
// left for the linker to hand to a narrower one.
#if defined(__CUDACC_RTC__)
#define HF_FUNCTION __device__ __forceinline__
#elif !defined(HALOFUSE_INSTRUCTION_SET)
#define HF_FUNCTION inline
#elif defined(_MSC_VER)
#define HF_FUNCTION __forceinline
#else
#define HF_FUNCTION inline __attribute__((always_inline))
#endif
#define HF_CONSTEXPR constexpr
#define HF_THREAD
#define HF_SHARED
#define HF_DEVICE
#define HF_CONSTANT const

#endif

// Loops that index registers must unroll. Where a kernel is only emulated or sanitized, they
// compile sooner rolled.
#if defined(__CUDA_ARCH__) || (defined(__clang__) && !defined(HALOFUSE_KEEP_LOOPS))
#define HF_UNROLL _Pragma("unroll")
#elif defined(__GNUC__) && defined(HALOFUSE_INSTRUCTION_SET) && !defined(HALOFUSE_KEEP_LOOPS)
#define HF_UNROLL _Pragma("GCC unroll 32")
#else
#define HF_UNROLL
#endif

// A loop over a few registers on a GPU. On a CPU it is over a stretch of a row, which is
// vectorised, or over taps whose number is known only at run time.
#if defined(HALOFUSE_INSTRUCTION_SET)
#define HF_EACH
#else
#define HF_EACH HF_UNROLL
#endif

#if defined(__CUDA_ARCH__)
#define HF_NO_UNROLL _Pragma("unroll 1")
#else
#define HF_NO_UNROLL
#endif

// A fact that a kernel is compiled for: see backends/kernel_spec.h.
#define HF_KNOWN(Type, name, value) \
  static HF_FUNCTION Type name() { return Type(value); }

namespace halofuse {

#if defined(__CUDACC_RTC__)
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
#elif !defined(__METAL_VERSION__)
using std::int16_t;
using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;
#endif

}  // namespace halofuse
