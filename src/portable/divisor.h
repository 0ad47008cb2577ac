// Splits a thread's or a block's index into coordinates, without a division.
#pragma once

#include "portable/scalar.h"

namespace halofuse {

HF_FUNCTION int scaled_down(int index, uint32_t inverse, int shift) {
  return int(uint32_t(uint64_t(2 * uint32_t(index)) * inverse >> 32) >> shift);
}

// Division of a number below 2^31 by a multiplication and a shift.
struct Divisor {
  int value = 1;
  uint32_t inverse = 1U << 31;
  int shift = 0;

  Divisor() = default;
  explicit Divisor(int divisor) : value(divisor) {
    while ((int64_t{1} << shift) < divisor) ++shift;
    inverse = uint32_t(ceil_div<int64_t>(int64_t{1} << (31 + shift), divisor));
  }

  HF_FUNCTION int quotient(int index) const { return scaled_down(index, inverse, shift); }

  // Leaves the quotient in `index`, and returns the remainder.
  HF_FUNCTION int split(HF_THREAD int& index) const {
    const int whole = index;
    index = quotient(whole);
    return whole - index * value;
  }
};

// The same for a portable kernel, since Metal calls no member of a struct in its parameters.
HF_FUNCTION int split_by(HF_CONSTANT Divisor& divisor, HF_THREAD int& index) {
  const int whole = index;
  index = scaled_down(whole, divisor.inverse, divisor.shift);
  return whole - index * divisor.value;
}

}  // namespace halofuse
