#include "portable/narrow_floats.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace halofuse {
namespace {

struct Format {
  int fraction_bits;
  int bias;
  uint16_t infinity;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);

  // By IEEE 754's definition, for a positive number; infinity gets the next power of two.
  double value_of(int bits) const {
    const int exponent = bits >> fraction_bits;
    const double fraction = std::ldexp(bits & ((1 << fraction_bits) - 1), -fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }
};

class NarrowFloats : public testing::TestWithParam<Format> {};

TEST_P(NarrowFloats, EveryNumberConvertsExactlyAndEveryTieRoundsToEven) {
  const Format format = GetParam();
  for (uint16_t bits = 0; bits < format.infinity; ++bits) {
    const auto value = static_cast<float>(format.value_of(bits));
    ASSERT_EQ(format.widen(bits), value);
    ASSERT_EQ(format.widen(bits | 0x8000), -value);
    ASSERT_EQ(format.narrow(value), bits);
    ASSERT_EQ(format.narrow(-value), bits | 0x8000);

    const auto tie = static_cast<float>((format.value_of(bits) + format.value_of(bits + 1)) / 2);
    ASSERT_EQ(format.narrow(tie), bits + bits % 2);
    ASSERT_EQ(format.narrow(std::nextafter(tie, 0.F)), bits);
    ASSERT_EQ(format.narrow(std::nextafter(tie, INFINITY)), bits + 1);
  }
}

TEST_P(NarrowFloats, InfinityAndNanSurvive) {
  const Format format = GetParam();
  EXPECT_EQ(format.widen(format.infinity), INFINITY);
  EXPECT_EQ(format.narrow(INFINITY), format.infinity);
  EXPECT_EQ(format.narrow(std::numeric_limits<float>::max()), format.infinity);
  EXPECT_TRUE(std::isnan(format.widen(format.infinity + 1)));
  for (const uint32_t nan : {0x7f800001U, 0x7fc00000U, 0xffffffffU}) {
    EXPECT_TRUE(std::isnan(format.widen(format.narrow(bits_as<float>(nan)))));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Both, NarrowFloats,
    testing::Values(Format{10, 15, 0x7c00, [](uint16_t bits) { return from_float16(bits); },
                           [](float value) { return to_float16(value); }},
                    Format{7, 127, 0x7f80, [](uint16_t bits) { return from_bfloat16(bits); },
                           [](float value) { return to_bfloat16(value); }}));

}  // namespace
}  // namespace halofuse
