// What a plan says of itself: the rule of its shapes, its units, and the kernels that it runs.
#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "halofuse/halofuse.h"

namespace halofuse {
namespace {

TensorSpec floats(const Dims& shape) { return {DType::float32, shape}; }

TEST(ShapeRule, HoldsForShapesOtherThanThePlanned) {
  const TensorSpec image = floats({2, 20, 30, 3});
  const Dims other = {5, 41, 17, 4};
  SsimOptions options;
  options.channels_last = true;
  options.reduction = Reduction::none;
  EXPECT_EQ(shape_by(SsimPlan::ssim(image, image, options).result_rule(), other),
            Dims({5, 31, 7, 4}));
  options.reduction = Reduction::channel;
  EXPECT_EQ(shape_by(SsimPlan::ssim(image, image, options).result_rule(), other), Dims({5, 4}));

  const Conv2dOptions strided = {{2, 3}, {{1, 0}}, {1, 2}, 1};
  const Conv2dPlan conv(floats({1, 3, 9, 9}), floats({8, 3, 3, 2}), std::nullopt, strided);
  EXPECT_EQ(shape_by(conv.output_rule(), {4, 3, 12, 20}), Dims({4, 8, 6, 6}));
}

TEST(PixelUnits, OnlyAnIntegerImageBesideAnotherDtypeIsRescaled) {
  const PixelUnits bytes = pixel_units(DType::uint8, DType::uint8);
  EXPECT_EQ(bytes.data_range, 255);
  EXPECT_FALSE(bytes.x_maximum || bytes.y_maximum);
  const PixelUnits mixed = pixel_units(DType::float64, DType::uint16);
  EXPECT_EQ(mixed.data_range, 1);
  EXPECT_EQ(mixed.y_maximum, 65535);
  EXPECT_EQ(mixed.arithmetic, DType::float64);
}

TEST(PixelUnits, APlanRefusesImagesThatItWouldMisread) {
  const std::vector<float> bright(400, 200);
  const std::vector<std::int16_t> below_zero(400, -200);
  const InputView x(bright.data(), DType::float32, {20, 20});
  const InputView y(below_zero.data(), DType::int16, {20, 20});
  const auto ssim_of = [](const InputView& a, const InputView& b, std::optional<double> range) {
    SsimOptions options;
    options.data_range = range;
    float value = 0;
    SsimPlan::ssim(a, b, options).run({a, b}, {OutputView(&value, DType::float32, {})});
    return value;
  };
  EXPECT_THROW(ssim_of(x, x, std::nullopt), ValueError);
  EXPECT_THROW(ssim_of(y, y, std::nullopt), ValueError);
  EXPECT_THROW(ssim_of(y, y, 1), ValueError);
  EXPECT_EQ(ssim_of(x, x, 1), 1);
  EXPECT_NEAR(ssim_of(x, y, 1000), (100 - 8e4) / (100 + 8e4), 1e-6);
}

TEST(PixelUnits, LevelsThatTheCallerFoundAreJudgedByTheSameRules) {
  const Levels sound = {0, 1, 50, 100};
  const Levels overshooting = {-3, 3, 50, 100};
  const auto check = [](const Levels& x, const Levels& y) {
    check_units("mine", DType::float32, DType::float32, std::nullopt, x, y);
  };
  EXPECT_NO_THROW(check({}, {}));
  EXPECT_NO_THROW(check(overshooting, sound));
  EXPECT_THROW(check(overshooting, overshooting), ValueError);
  EXPECT_THROW(check_units("mine", DType::float32, DType::uint16, 4095), ValueError);
}

TEST(Loss, AnotherWeightGivesWhatAPlanOfItsOwnWould) {
  const std::vector<float> bright(400, 0.9F);
  const std::vector<float> dark(400, 0.3F);
  const InputView x(bright.data(), DType::float32, {20, 20});
  const InputView y(dark.data(), DType::float32, {20, 20});
  const auto loss_of = [&](const SsimPlan& plan) {
    float value = 0;
    plan.run({x, y}, {OutputView(&value, DType::float32, {})});
    return value;
  };
  const SsimPlan plan = SsimPlan::l1_ssim_loss(x, y, 0);
  EXPECT_EQ(loss_of(plan.with_ssim_weight(0.7)), loss_of(SsimPlan::l1_ssim_loss(x, y, 0.7)));
  EXPECT_NEAR(loss_of(plan), 0.6, 1e-6);
  EXPECT_THROW(plan.with_ssim_weight(2), ValueError);
  EXPECT_THROW(SsimPlan::ssim(x, y).with_ssim_weight(0.5), ValueError);
}

TEST(Explain, ListsWhatRanAndWhatStoodAside) {
  const std::vector<float> ones(81, 1);
  std::vector<float> sums(49);
  const InputView input(ones.data(), DType::float32, {1, 1, 9, 9});
  const InputView weight(ones.data(), DType::float32, {1, 1, 3, 3});
  const auto account_of = [&](std::int64_t stride) {
    const Conv2dPlan plan(input, weight, std::nullopt, {.stride = {stride, stride}});
    const OutputView output(sums.data(), DType::float32, plan.output().shape);
    return explain({}, [&](const Context& context) {
      plan.forward(input, weight, std::nullopt, output, context);
    });
  };
  EXPECT_TRUE(account_of(1).ran("conv_stencil"));
  EXPECT_EQ(sums[0], 9);

  const Explanation strided = account_of(2);
  EXPECT_FALSE(strided.ran("conv_stencil"));
  EXPECT_TRUE(strided.ran("conv_channelwise_filter"));
  std::ostringstream text;
  text << strided;
  EXPECT_TRUE(text.str().starts_with("stood aside  conv_stencil: needs ")) << text.str();
}

}  // namespace
}  // namespace halofuse
