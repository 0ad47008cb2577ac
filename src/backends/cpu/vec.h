// One SIMD register of the instruction set that this file is being compiled for.
#pragma once

#include <cstring>
#include <utility>

#include "portable/scalar.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// This namespace's overloads would otherwise hide the scalar ones.
using halofuse::at_least;
using halofuse::reciprocal;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// Starts a cache line on its way into the caches. Any address will do.
HF_FUNCTION void prefetch([[maybe_unused]] const void* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address);
#endif
}

// With GCC's and Clang's vector extensions an expression applies to whole registers; without them
// it applies to each lane of an array, in a loop for the compiler to vectorise.
#if defined(__GNUC__) && !defined(HALOFUSE_PLAIN_VECTORS)
#define HF_LANES_MEMBER Real lanes __attribute__((vector_size(kVectorBytes)))
#define HF_LANEWISE(expression) \
  Vec result;                   \
  result.lanes = (expression);  \
  return result
#define HF_LANE(vec) (vec).lanes
#if defined(__clang__) || __GNUC__ >= 12
#define HF_CAN_SHUFFLE
#endif
#else
#define HF_LANES_MEMBER Real lanes[kVectorBytes / sizeof(Real)]
#define HF_LANEWISE(expression)                                                \
  Vec result;                                                                  \
  for (int lane = 0; lane < kLanes; ++lane) result.lanes[lane] = (expression); \
  return result
#define HF_LANE(vec) (vec).lanes[lane]
#endif

template <class Real>
struct Vec {
  static constexpr int kLanes = kVectorBytes / sizeof(Real);

  HF_LANES_MEMBER;

  Vec() = default;
  HF_FUNCTION Vec(Real value) : Vec(splat(value)) {}

  // Neither needs alignment.
  static HF_FUNCTION Vec load(const Real* from) {
    Vec result;
    std::memcpy(&result.lanes, from, sizeof(result.lanes));
    return result;
  }
  HF_FUNCTION void store(Real* to) const { std::memcpy(to, &lanes, sizeof(lanes)); }

  // load(aligned + Offset), for a filter that wants many offsets. A wide register often straddles
  // two cache lines, which halves the rate of loads, so the odd offsets go to the shuffle unit
  // instead. AVX2 shuffles cheaply only within each half of a register.
  template <int Offset>
  static HF_FUNCTION Vec load_past(const Real* aligned) {
#if defined(HF_CAN_SHUFFLE)
    if constexpr (kVectorBytes == 64 && Offset % 2 == 1 && Offset < kLanes) {
      return between<Offset, kLanes>(aligned, std::make_integer_sequence<int, kLanes>{});
    }
    if constexpr (kVectorBytes == 32 && Offset % 2 == 1 && kLanes == 8) {
      return between<Offset % 4, 4>(aligned + Offset / 4 * 4,
                                    std::make_integer_sequence<int, kLanes>{});
    }
#endif
    return load(aligned + Offset);
  }

  friend HF_FUNCTION Vec operator+(Vec a, Vec b) { HF_LANEWISE(HF_LANE(a) + HF_LANE(b)); }
  friend HF_FUNCTION Vec operator-(Vec a, Vec b) { HF_LANEWISE(HF_LANE(a) - HF_LANE(b)); }
  friend HF_FUNCTION Vec operator*(Vec a, Vec b) { HF_LANEWISE(HF_LANE(a) * HF_LANE(b)); }
  HF_FUNCTION Vec& operator+=(Vec other) { return *this = *this + other; }

  friend HF_FUNCTION Vec reciprocal(Vec a) { HF_LANEWISE(Real(1) / HF_LANE(a)); }
  friend HF_FUNCTION Vec at_least(Vec a, Vec bound) {
    HF_LANEWISE(HF_LANE(a) > HF_LANE(bound) ? HF_LANE(a) : HF_LANE(bound));
  }

 private:
#if defined(HF_CAN_SHUFFLE)
  // load(from + Offset), out of two loads `Apart` elements apart. No lane leaves its group of that
  // many.
  template <int Offset, int Apart, int... Lane>
  static HF_FUNCTION Vec between(const Real* from, std::integer_sequence<int, Lane...>) {
    const Vec low = load(from);
    const Vec high = load(from + Apart);
    HF_LANEWISE(__builtin_shufflevector(
        low.lanes, high.lanes,
        (Offset + Lane + (Lane % Apart + Offset < Apart ? 0 : kLanes - Apart))...));
  }
#endif

  static HF_FUNCTION Vec splat(Real value) {
    const Vec zero{};
    HF_LANEWISE(value - HF_LANE(zero));  // Unlike adding zero, this folds away even for -0.
  }
};

#undef HF_LANES_MEMBER
#undef HF_LANEWISE
#undef HF_LANE
#undef HF_CAN_SHUFFLE

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
