// The instructions behind Vec. They are the vendors' intrinsics, so MSVC compiles the very code
// that GCC and Clang are tested and timed on. Other processors get those two compilers' generic
// vectors.
#pragma once

#include <cstring>
#include <type_traits>

#include "portable/scalar.h"

#if defined(__AVX2__)
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push  // GCC 12 takes its own header's undefined registers for a mistake.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <immintrin.h>
#endif
#elif defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#elif defined(__aarch64__) || defined(_M_ARM64)
#include <arm_neon.h>
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// Intrinsics<float> and Intrinsics<double> have a Register, and these functions of it:
//
//   load, store, splat, add, subtract, multiply, divide, root
//   at_least(a, b)              a > b ? a : b
//   if_at_most(a, b, yes, no)   a <= b ? yes : no
template <class Real>
struct Intrinsics;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

#if (defined(__x86_64__) || defined(_M_X64)) && !defined(HALOFUSE_GENERIC_VECTORS)

#define HF_X86(Real, Type, mm, p, choice)                                                       \
  template <>                                                                                   \
  struct Intrinsics<Real> {                                                                     \
    using Register = Type;                                                                      \
    static HF_FUNCTION Type load(const Real* from) { return mm##_loadu_##p(from); }             \
    static HF_FUNCTION void store(Real* to, Type a) { mm##_storeu_##p(to, a); }                 \
    static HF_FUNCTION Type splat(Real value) { return mm##_set1_##p(value); }                  \
    static HF_FUNCTION Type add(Type a, Type b) { return mm##_add_##p(a, b); }                  \
    static HF_FUNCTION Type subtract(Type a, Type b) { return mm##_sub_##p(a, b); }             \
    static HF_FUNCTION Type multiply(Type a, Type b) { return mm##_mul_##p(a, b); }             \
    static HF_FUNCTION Type divide(Type a, Type b) { return mm##_div_##p(a, b); }               \
    static HF_FUNCTION Type root(Type a) { return mm##_sqrt_##p(a); }                           \
    static HF_FUNCTION Type at_least(Type a, Type b) { return mm##_max_##p(a, b); }             \
    static HF_FUNCTION Type if_at_most(Type a, Type b, Type yes, Type no) { return choice(p); } \
  }

#if defined(__AVX512F__)
#define HF_CHOICE(p) _mm512_mask_blend_##p(_mm512_cmp_##p##_mask(a, b, _CMP_LE_OQ), no, yes)
HF_X86(float, __m512, _mm512, ps, HF_CHOICE);
HF_X86(double, __m512d, _mm512, pd, HF_CHOICE);
#elif defined(__AVX2__)
#define HF_CHOICE(p) _mm256_blendv_##p(no, yes, _mm256_cmp_##p(a, b, _CMP_LE_OQ))
HF_X86(float, __m256, _mm256, ps, HF_CHOICE);
HF_X86(double, __m256d, _mm256, pd, HF_CHOICE);
#else
#define HF_CHOICE(p) \
  _mm_or_##p(_mm_and_##p(_mm_cmple_##p(a, b), yes), _mm_andnot_##p(_mm_cmple_##p(a, b), no))
HF_X86(float, __m128, _mm, ps, HF_CHOICE);
HF_X86(double, __m128d, _mm, pd, HF_CHOICE);
#endif
#undef HF_CHOICE
#undef HF_X86

#elif defined(__aarch64__) || defined(_M_ARM64)

#define HF_NEON(Real, Type, f)                                                                    \
  template <>                                                                                     \
  struct Intrinsics<Real> {                                                                       \
    using Register = Type;                                                                        \
    static HF_FUNCTION Type load(const Real* from) { return vld1q_##f(from); }                    \
    static HF_FUNCTION void store(Real* to, Type a) { vst1q_##f(to, a); }                         \
    static HF_FUNCTION Type splat(Real value) { return vdupq_n_##f(value); }                      \
    static HF_FUNCTION Type add(Type a, Type b) { return vaddq_##f(a, b); }                       \
    static HF_FUNCTION Type subtract(Type a, Type b) { return vsubq_##f(a, b); }                  \
    static HF_FUNCTION Type multiply(Type a, Type b) { return vmulq_##f(a, b); }                  \
    static HF_FUNCTION Type divide(Type a, Type b) { return vdivq_##f(a, b); }                    \
    static HF_FUNCTION Type root(Type a) { return vsqrtq_##f(a); }                                \
    static HF_FUNCTION Type at_least(Type a, Type b) { return vbslq_##f(vcgtq_##f(a, b), a, b); } \
    static HF_FUNCTION Type if_at_most(Type a, Type b, Type yes, Type no) {                       \
      return vbslq_##f(vcleq_##f(a, b), yes, no);                                                 \
    }                                                                                             \
  }

HF_NEON(float, float32x4_t, f32);
HF_NEON(double, float64x2_t, f64);
#undef HF_NEON

#else

template <class Real>
struct Intrinsics {
  using Register __attribute__((vector_size(kVectorBytes))) = Real;
  static HF_FUNCTION Register load(const Real* from) {
    Register a;
    std::memcpy(&a, from, sizeof(a));
    return a;
  }
  static HF_FUNCTION void store(Real* to, Register a) { std::memcpy(to, &a, sizeof(a)); }
  static HF_FUNCTION Register splat(Real value) { return value - Register{}; }  // Keeps a -0.
  static HF_FUNCTION Register add(Register a, Register b) { return a + b; }
  static HF_FUNCTION Register subtract(Register a, Register b) { return a - b; }
  static HF_FUNCTION Register multiply(Register a, Register b) { return a * b; }
  static HF_FUNCTION Register divide(Register a, Register b) { return a / b; }
  static HF_FUNCTION Register root(Register a) {
    for (unsigned i = 0; i < kVectorBytes / sizeof(Real); ++i) a[i] = square_root(Real{a[i]});
    return a;
  }
  static HF_FUNCTION Register at_least(Register a, Register b) { return a > b ? a : b; }
  static HF_FUNCTION Register if_at_most(Register a, Register b, Register yes, Register no) {
    return a <= b ? yes : no;
  }
};

#endif

// The register at aligned + Offset. A wide one often straddles two cache lines, which halves the
// rate of loads, so the odd offsets go to the shuffle unit instead.
template <int Offset, class Real>
HF_FUNCTION typename Intrinsics<Real>::Register load_past(const Real* aligned) {
#if defined(__AVX512F__)
  if constexpr (Offset % 2 == 1 && Offset * sizeof(Real) < 64) {
    const __m512i low = _mm512_loadu_si512(aligned);
    const __m512i high = _mm512_loadu_si512(aligned + 64 / sizeof(Real));
    const __m512i bits = _mm512_alignr_epi32(high, low, Offset * sizeof(Real) / 4);
    if constexpr (std::is_same_v<Real, float>) {
      return _mm512_castsi512_ps(bits);
    } else {
      return _mm512_castsi512_pd(bits);
    }
  }
#elif defined(__AVX2__)
  // AVX2 shuffles cheaply only within each half of a register, so the loads are a half apart.
  if constexpr (Offset % 2 == 1 && std::is_same_v<Real, float>) {
    const __m256i low = _mm256_castps_si256(_mm256_loadu_ps(aligned + Offset / 4 * 4));
    const __m256i high = _mm256_castps_si256(_mm256_loadu_ps(aligned + Offset / 4 * 4 + 4));
    return _mm256_castsi256_ps(_mm256_alignr_epi8(high, low, Offset % 4 * 4));
  }
#endif
  return Intrinsics<Real>::load(aligned + Offset);
}

// Starts a cache line on its way into the caches. Any address will do.
HF_FUNCTION void prefetch([[maybe_unused]] const void* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address);
#elif defined(_M_X64)
  _mm_prefetch(static_cast<const char*>(address), _MM_HINT_T0);
#endif
}

// The same, for one that the first cache would lose before it is wanted.
HF_FUNCTION void prefetch_far([[maybe_unused]] const void* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address, 0, 2);
#elif defined(_M_X64)
  _mm_prefetch(static_cast<const char*>(address), _MM_HINT_T1);
#endif
}

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
// NOLINTEND(bugprone-macro-parentheses)
