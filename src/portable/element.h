// Loads and stores of any dtype through a run-time switch. The switch is the same for every thread
// and stands outside the loops, so one kernel serves all dtypes at almost no cost.
#pragma once

#include "portable/narrow_floats.h"
#include "portable/scalar.h"

namespace halofuse {

// The values of the public DType, and one more for a tensor that was not given.
enum Element : int32_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat64,
  kUint8,
  kUint16,
  kBool,
  kInt16,
  kInt32,
  kAbsent
};

template <class Real>
HF_FUNCTION constexpr Element element_for() {
  return sizeof(Real) == 4 ? kFloat32 : kFloat64;
}

// How each dtype is stored, and how it converts to and from the type of the arithmetic.
template <class T>
struct Plain {
  using Stored = T;
  template <class Real>
  static HF_FUNCTION Real decode(T stored) {
    return Real(stored);
  }
  template <class Real>
  static HF_FUNCTION T encode(Real value) {
    return T(value);
  }
};

template <bool Brain>
struct Narrow {
  using Stored = uint16_t;
  template <class Real>
  static HF_FUNCTION Real decode(uint16_t stored) {
    return Real(Brain ? from_bfloat16(stored) : from_float16(stored));
  }
  template <class Real>
  static HF_FUNCTION uint16_t encode(Real value) {
    return Brain ? to_bfloat16(float(value)) : to_float16(float(value));
  }
};

// Any byte but 0 is true. Pillow's 1-bit images, for one, hold 255.
struct Boolean {
  using Stored = uint8_t;
  template <class Real>
  static HF_FUNCTION Real decode(uint32_t stored) {
    return stored != 0 ? Real(1) : Real(0);
  }
  template <class Real>
  static HF_FUNCTION uint8_t encode(Real value) {
    return value != 0 ? 1 : 0;
  }
};

using Float16 = Narrow<false>;
using BFloat16 = Narrow<true>;
#if defined(__METAL_VERSION__)
using Float64 = Plain<float>;  // never reached: float64 tensors are refused on the host
#else
using Float64 = Plain<double>;
#endif

// For an index that is not negative.
HF_FUNCTION HF_DEVICE const uint8_t* address_at(HF_DEVICE const uint8_t* first, int index,
                                                int64_t bytes_each) {
#if defined(__CUDA_ARCH__)
  // Written in halves, this is two instructions; the compiler would make it four.
  asm("{ .reg .u32 low, high, step_low, step_high; mov.b64 {low, high}, %0; mov.b64 {step_low, "
      "step_high}, %2;"
      "mad.lo.cc.u32 low, %1, step_low, low; madc.hi.u32 high, %1, step_low, high;"
      "mad.lo.u32 high, %1, step_high, high; mov.b64 %0, {low, high}; }"
      : "+l"(first)
      : "r"(index), "l"(bytes_each));
  __builtin_assume(__isGlobal(first));
  return first;
#else
  return first + int64_t(uint32_t(index)) * bytes_each;
#endif
}

template <class Format, class Real, int N>
HF_FUNCTION void gather_as(HF_DEVICE const uint8_t* buffer, int64_t first, int64_t stride,
                           HF_THREAD const int (&index)[N], HF_THREAD Real (&values)[N]) {
  using Stored = typename Format::Stored;
  HF_DEVICE const uint8_t* line = buffer + first * int64_t(sizeof(Stored));
  const int64_t bytes = stride * int64_t(sizeof(Stored));
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    HF_DEVICE const uint8_t* address = address_at(line, index[i], bytes);
    values[i] = Format::template decode<Real>(*reinterpret_cast<HF_DEVICE const Stored*>(address));
  }
}

// values[i] = buffer[first + index[i] * stride], with all N loads in flight together. No index is
// negative.
template <class Real, int N>
HF_FUNCTION void gather(HF_DEVICE const uint8_t* buffer, Element type, int64_t first,
                        int64_t stride, HF_THREAD const int (&index)[N],
                        HF_THREAD Real (&values)[N]) {
  if (type == kFloat32) return gather_as<Plain<float>>(buffer, first, stride, index, values);
  switch (type) {
    case kFloat16: return gather_as<Float16>(buffer, first, stride, index, values);
    case kBFloat16: return gather_as<BFloat16>(buffer, first, stride, index, values);
    case kFloat64: return gather_as<Float64>(buffer, first, stride, index, values);
    case kUint16: return gather_as<Plain<uint16_t>>(buffer, first, stride, index, values);
    case kInt16: return gather_as<Plain<int16_t>>(buffer, first, stride, index, values);
    case kInt32: return gather_as<Plain<int32_t>>(buffer, first, stride, index, values);
    default: gather_as<Plain<uint8_t>>(buffer, first, stride, index, values);
  }
  // Bools share the loads of uint8, which every kernel would otherwise hold twice.
  const Real most = type == kBool ? 1 : 255;
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = min(values[i], most);
}

template <class Format, class Real, int N>
HF_FUNCTION void scatter_as(HF_DEVICE uint8_t* buffer, int64_t first, int64_t stride, int count,
                            HF_THREAD const Real (&values)[N], int skip = 0) {
  using Stored = typename Format::Stored;
  HF_DEVICE Stored* line = reinterpret_cast<HF_DEVICE Stored*>(buffer) + first;
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i >= skip && i < count) line[i * stride] = Format::encode(values[i]);
  }
}

// buffer[first + i * stride] = values[i] for skip <= i < count. The type is a floating-point one.
template <class Real, int N>
HF_FUNCTION void scatter(HF_DEVICE uint8_t* buffer, Element type, int64_t first, int64_t stride,
                         int count, HF_THREAD const Real (&values)[N], int skip = 0) {
  if (type == kFloat32) return scatter_as<Plain<float>>(buffer, first, stride, count, values, skip);
  switch (type) {
    case kFloat16: return scatter_as<Float16>(buffer, first, stride, count, values, skip);
    case kBFloat16: return scatter_as<BFloat16>(buffer, first, stride, count, values, skip);
    default: return scatter_as<Float64>(buffer, first, stride, count, values, skip);
  }
}

template <class Real>
HF_FUNCTION Real load(HF_DEVICE const uint8_t* buffer, Element type, int64_t offset) {
  const int index[1] = {0};
  Real value[1];
  gather(buffer, type, offset, 0, index, value);
  return value[0];
}

template <class Real>
HF_FUNCTION void store(HF_DEVICE uint8_t* buffer, Element type, int64_t offset, Real value) {
  const Real values[1] = {value};
  scatter(buffer, type, offset, 0, 1, values);
}

// The largest value of uint8 or uint16.
HF_FUNCTION int32_t maximum_of(Element type) { return type == kUint8 ? 255 : 65535; }

// count / maximum, rounded as a true division rounds it. For every count of either type, so is the
// product with a reciprocal in two parts.
template <class Real>
HF_FUNCTION Real fraction_of(Real count, Element type) {
#if defined(__CUDA_ARCH__)
  if (sizeof(Real) == 4) {
    const Real high = type == kUint8 ? 0x1.010102p-8F : 0x1.0001p-16F;
    const Real low = type == kUint8 ? -0x1.fdfdfep-33F : 0x1.0001p-48F;
    return multiply_add(count, high, count * low);
  }
#endif
  return count / Real(maximum_of(type));
}

// Reads an integer pixel as a fraction of the range. The 0 keeps the product from fusing with a
// later sum, so that it equals a float image's pixel that was made the same way.
template <class Real>
HF_FUNCTION Real in_range(Element type, Real range, Real count) {
  return fraction_of(count, type) * range + Real(0);
}

template <class Real, int N>
HF_FUNCTION void to_range(Element type, Real range, HF_THREAD Real (&values)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = in_range(type, range, values[i]);
}

}  // namespace halofuse
