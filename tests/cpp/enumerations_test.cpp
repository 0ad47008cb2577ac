// A number cast to an enumeration that has no such value is refused, by every operator.
#include <gtest/gtest.h>

#include <vector>

#include "halofuse/halofuse.h"

namespace halofuse {
namespace {

class Enumerations : public testing::TestWithParam<int> {
 protected:
  template <class Enum>
  static Enum unknown() {
    return static_cast<Enum>(GetParam());
  }

  std::vector<float> memory = std::vector<float>(800);
  OutputView image = {memory.data(), DType::float32, {1, 2, 20, 20}};
};

TEST_P(Enumerations, Reduction) {
  SsimOptions options;
  options.reduction = unknown<Reduction>();
  EXPECT_THROW(SsimPlan::ssim(image, image, options), ValueError);
  EXPECT_THROW(SsimPlan::l1_ssim_loss(image, image, 0.2, options), ValueError);
  EXPECT_THROW(SsimPlan::ms_ssim(image, image, {{1.0}}, options), ValueError);
  EXPECT_THROW(PsnrPlan(image, image, {std::nullopt, options.reduction}), ValueError);
}

TEST_P(Enumerations, Padding) {
  SsimOptions options;
  options.padding = unknown<Padding>();
  EXPECT_THROW(SsimPlan::ssim(image, image, options), ValueError);
  EXPECT_THROW(FilterPlan::gaussian_blur(image, {}, {}, {options.padding}), ValueError);
  EXPECT_THROW(FilterPlan::separable_filter(image, {1}, {1}, {options.padding}), ValueError);
}

TEST_P(Enumerations, DType) {
  const OutputView odd = {memory.data(), unknown<DType>(), image.shape};
  EXPECT_THROW(SsimPlan::ssim(image, odd), ValueError);
  EXPECT_THROW(SsimPlan::ssim(image, image).run({image, image, odd}, {}), ValueError);
  EXPECT_THROW(PsnrPlan(odd, odd), ValueError);
  EXPECT_THROW(FilterPlan::gaussian_blur(odd), ValueError);
  EXPECT_THROW(Conv2dPlan(odd, odd, std::nullopt), ValueError);
  EXPECT_THROW(ActiveRowPlan::grad_weight(odd, odd, {DType::boolean, {20}}), ValueError);
  EXPECT_THROW(rescale(odd, {memory.data(), DType::float32, {}}), ValueError);
}

TEST_P(Enumerations, DeviceAndInstructionSet) {
  const SsimPlan plan = SsimPlan::ssim(image, image);
  std::vector<MetalLaunch> launches;
  Context context;
  context.launches = &launches;
  context.allocate = [&](std::size_t) { return memory.data(); };
  context.instruction_set = unknown<InstructionSet>();
  EXPECT_THROW(plan.run({image, image}, {}, context), ValueError);
  context.device = unknown<Device>();
  EXPECT_THROW(plan.run({image, image}, {}, context), ValueError);
  EXPECT_THROW(
      ActiveRowPlan::grad_weight(image, image, {DType::boolean, {20}}).packing(1, context.device),
      ValueError);
}

TEST_P(Enumerations, SlopeAtZero) {
  const InputView taps(memory.data(), DType::float32, {1, 3, 3});
  const IntegratedConvPlan plan(image, taps, taps);
  const InputView upstream(memory.data(), DType::float32, plan.output().shape);
  EXPECT_THROW(plan.backward({image, taps, taps}, upstream, {}, {}, unknown<SlopeAtZero>()),
               ValueError);
}

INSTANTIATE_TEST_SUITE_P(OutOfRange, Enumerations, testing::Values(-1, 9));

}  // namespace
}  // namespace halofuse
