// One SIMD register of the instruction set that this file is being compiled for.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "backends/cpu/intrinsics.h"
#include "portable/scalar.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// This namespace's overloads would otherwise hide the scalar ones.
using halofuse::at_least;
using halofuse::if_at_most;
using halofuse::magnitude;
using halofuse::quick_root;
using halofuse::reciprocal;

template <class Real>
struct Vec {
  using Op = Intrinsics<Real>;
  static constexpr int kLanes = kVectorBytes / sizeof(Real);

  typename Op::Register lanes;  // Opaque under MSVC: it has no operators there, and no subscript.

  Vec() = default;
  HF_FUNCTION Vec(Real value) : lanes(Op::splat(value)) {}
  HF_FUNCTION explicit Vec(typename Op::Register values) : lanes(values) {}

  // Neither needs alignment.
  static HF_FUNCTION Vec load(const Real* from) { return Vec(Op::load(from)); }
  HF_FUNCTION void store(Real* to) const { Op::store(to, lanes); }

  // load(aligned + Offset), for a filter that wants many offsets.
  template <int Offset>
  static HF_FUNCTION Vec load_past(const Real* aligned) {
    return Vec(HALOFUSE_INSTRUCTION_SET::load_past<Offset>(aligned));
  }

  friend HF_FUNCTION Vec operator+(Vec a, Vec b) { return Vec(Op::add(a.lanes, b.lanes)); }
  friend HF_FUNCTION Vec operator-(Vec a, Vec b) { return Vec(Op::subtract(a.lanes, b.lanes)); }
  friend HF_FUNCTION Vec operator*(Vec a, Vec b) { return Vec(Op::multiply(a.lanes, b.lanes)); }
  HF_FUNCTION Vec& operator+=(Vec other) { return *this = *this + other; }

  friend HF_FUNCTION Vec reciprocal(Vec a) { return Vec(Op::divide(Op::splat(1), a.lanes)); }
  friend HF_FUNCTION Vec quick_root(Vec a) { return Vec(Op::root(a.lanes)); }
  friend HF_FUNCTION Vec at_least(Vec a, Vec bound) {
    return Vec(Op::at_least(a.lanes, bound.lanes));
  }
  friend HF_FUNCTION Vec magnitude(Vec a) { return at_least(a, Vec(0) - a); }
  // In each lane, a <= bound ? yes : no.
  friend HF_FUNCTION Vec if_at_most(Vec a, Vec bound, Vec yes, Vec no) {
    return Vec(Op::if_at_most(a.lanes, bound.lanes, yes.lanes, no.lanes));
  }
};

// T is a vector of Reals, or one.
template <class T, class Real>
HF_FUNCTION T load_as(const Real* from) {
  if constexpr (std::is_same_v<T, Real>) {
    return *from;
  } else {
    return T::load(from);
  }
}

template <class T, class Real>
HF_FUNCTION void store_as(Real* to, T value) {
  if constexpr (std::is_same_v<T, Real>) {
    *to = value;
  } else {
    value.store(to);
  }
}

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
