// float16 and bfloat16 as their bits. Narrowing rounds to nearest, ties to even, and keeps NaN.
#pragma once

#include "portable/scalar.h"

namespace halofuse {

HF_FUNCTION float from_bfloat16(uint16_t bits) { return bits_as<float>(uint32_t(bits) << 16); }

HF_FUNCTION uint16_t to_bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const uint32_t bits = bits_as<uint32_t>(value);
  const uint32_t nearest = (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
  return uint16_t((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : nearest);
#endif
}

// The CPU's forms have no branches, so that loops over them vectorise on every instruction set.
HF_FUNCTION float from_float16(uint16_t bits) {
#if defined(__METAL_VERSION__)
  return float(as_type<half>(bits));
#elif defined(__CUDA_ARCH__)
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const uint32_t size = bits & 0x7fffU;
  const uint32_t normal = (size << 13) + (size >= 0x7c00U ? 224U << 23 : 112U << 23);
  const uint32_t subnormal = bits_as<uint32_t>(float(int32_t(size)) * 0x1p-24F);
  return bits_as<float>((size < 0x400U ? subnormal : normal) | uint32_t(bits & 0x8000U) << 16);
#endif
}

HF_FUNCTION uint16_t to_float16(float value) {
#if defined(__METAL_VERSION__)
  return as_type<uint16_t>(half(value));
#elif defined(__CUDA_ARCH__)
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const uint32_t bits = bits_as<uint32_t>(value);
  const uint32_t size = bits & 0x7fffffffU;
  // The last place of 0.5 is 2^-24, so adding it rounds as a float16 subnormal does.
  const uint32_t subnormal = bits_as<uint32_t>(bits_as<float>(size) + 0.5F) - 0x3f000000U;
  const uint32_t normal = (size - (112U << 23) + 0xfffU + (size >> 13 & 1U)) >> 13;
  const uint32_t number = size < 113U << 23 ? subnormal : min(normal, 0x7c00U);
  return uint16_t((size > 0x7f800000U ? 0x7e00U : number) | (bits >> 16 & 0x8000U));
#endif
}

}  // namespace halofuse
