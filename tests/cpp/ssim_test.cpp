// The C++ API as a program without Python uses it. The Python suite holds the numerical tests.
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "halofuse/halofuse.h"

namespace halofuse {
namespace {

template <class Real>
std::vector<Real> pattern(const Dims& shape, double frequency) {
  std::vector<Real> values(shape.product());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] =
        static_cast<Real>(0.5 + 0.4 * std::sin(frequency * static_cast<double>(i * i % 1009)));
  }
  return values;
}

TEST(Ssim, FlatImagesGiveTheLuminanceTerm) {
  const Dims shape = {20, 30};
  const std::vector<float> bright(600, 0.9F);
  const std::vector<float> dark(600, 0.3F);
  const InputView x(bright.data(), DType::float32, shape);
  const InputView y(dark.data(), DType::float32, shape);
  for (const InstructionSet set : instruction_sets()) {
    Context context;
    context.instruction_set = set;
    float value = 0;
    SsimPlan::ssim(x, y).run({x, y}, {OutputView(&value, DType::float32, {})}, context);
    EXPECT_NEAR(value, (2 * 0.9 * 0.3 + 1e-4) / (0.81 + 0.09 + 1e-4), 1e-6) << name_of(set);
  }
}

TEST(Ssim, AnyByteButZeroIsTrueInAMask) {
  const Dims shape = {20, 30};
  const std::vector<float> first = pattern<float>(shape, 0.37);
  const std::vector<float> second = pattern<float>(shape, 0.61);
  const InputView x(first.data(), DType::float32, shape);
  const InputView y(second.data(), DType::float32, shape);
  const auto value_with = [&](int truth) {
    std::vector<std::uint8_t> mask(600);
    for (int i = 0; i < 600; i += 3) mask[i] = static_cast<std::uint8_t>(i % 2 == 0 ? truth : 1);
    float value = 0;
    SsimPlan::ssim(x, y).run({x, y, InputView(mask.data(), DType::boolean, shape)},
                             {OutputView(&value, DType::float32, {})});
    return value;
  };
  EXPECT_EQ(value_with(255), value_with(1));
}

TEST(Ssim, TheGradientIsTheSlopeOfTheLoss) {
  const Dims shape = {2, 9, 14};
  std::vector<double> first = pattern<double>(shape, 0.37);
  const std::vector<double> second = pattern<double>(shape, 0.61);
  first[0] += 0.1;  // Both patterns start at 0.5, where L1 has a corner.
  const InputView x(first.data(), DType::float64, shape);
  const InputView y(second.data(), DType::float64, shape);
  SsimOptions options;
  options.padding = Padding::reflect;
  const SsimPlan plan = SsimPlan::l1_ssim_loss(x, y, 0.6, options);

  std::vector<double> gradient(first.size());
  SsimOutputs outputs;
  outputs.grad_x = OutputView(gradient.data(), DType::float64, shape);
  plan.run({x, y}, outputs);

  const auto loss_with = [&](std::size_t i, double step) {
    double loss = 0;
    first[i] += step;
    plan.run({x, y}, {OutputView(&loss, DType::float64, {})});
    first[i] -= step;
    return loss;
  };
  for (std::size_t i = 0; i < first.size(); ++i) {
    ASSERT_NEAR(gradient[i], (loss_with(i, 1e-6) - loss_with(i, -1e-6)) / 2e-6, 1e-8) << i;
  }
}

TEST(Ssim, EachAxisHasItsWindow) {
  const TensorSpec volume = {DType::float32, {4, 20, 30}};
  SsimOptions options;
  options.volumes = true;
  options.windows = {{1, {}, {}}, {7, 1.0, {}}, {0, {}, {{1, 2, 1}}}};
  EXPECT_EQ(SsimPlan::ssim(volume, volume, options).map().shape, Dims({4, 14, 28}));
  options.windows.pop_back();
  EXPECT_THROW(SsimPlan::ssim(volume, volume, options), ValueError);
}

TEST(Lncc, AnInvertedImageMatchesUnlessTheSignCounts) {
  const Dims shape = {20, 30};
  const std::vector<float> first = pattern<float>(shape, 0.37);
  std::vector<float> second = first;
  for (float& value : second) value = 100 - 30 * value;
  const InputView x(first.data(), DType::float32, shape);
  const InputView y(second.data(), DType::float32, shape);
  LnccOptions options;
  options.padding = Padding::reflect;
  options.eps = 1e-9;
  for (const bool squared : {true, false}) {
    options.squared = squared;
    float score = 0;
    LnccPlan::lncc(x, y, options).run({x, y}, {OutputView(&score, DType::float32, {})});
    EXPECT_NEAR(score, squared ? 1 : -1, 1e-6);
  }
}

TEST(Lncc, TheGradientIsTheSlopeOfTheLoss) {
  const Dims shape = {4, 5, 6};
  const std::vector<double> first = pattern<double>(shape, 0.37);
  std::vector<double> second = pattern<double>(shape, 0.61);
  const InputView x(first.data(), DType::float64, shape);
  const InputView y(second.data(), DType::float64, shape);
  LnccOptions options;
  options.volumes = true;
  options.windows = {{3, {}, {}}, {1, {}, {}}, {5, 1.5, {}}};
  const LnccPlan plan = LnccPlan::loss(x, y, options);

  std::vector<double> gradient(second.size());
  plan.run({x, y}, {.grad_y = OutputView(gradient.data(), DType::float64, shape)});
  const auto loss_with = [&](std::size_t i, double step) {
    double loss = 0;
    second[i] += step;
    plan.run({x, y}, {OutputView(&loss, DType::float64, {})});
    second[i] -= step;
    return loss;
  };
  for (std::size_t i = 0; i < second.size(); ++i) {
    ASSERT_NEAR(gradient[i], (loss_with(i, 1e-6) - loss_with(i, -1e-6)) / 2e-6, 1e-8) << i;
  }
}

TEST(Ssim, WeightsAndAnAdjustedImageHaveTheSlopesOfTheLossToo) {
  const Dims shape = {2, 6, 7};
  const Dims plane = {6, 7};
  std::vector<double> first = pattern<double>(shape, 0.37);
  std::vector<double> second = pattern<double>(shape, 0.61);
  std::vector<double> adjusted = pattern<double>(shape, 0.83);
  std::vector<double> weights = pattern<double>(plane, 0.29);
  const std::vector<double> mask = pattern<double>(plane, 0.53);
  second[0] += 0.1;
  SsimInputs inputs = {InputView(first.data(), DType::float64, shape),
                       InputView(second.data(), DType::float64, shape),
                       InputView(mask.data(), DType::float64, plane)};
  inputs.pixel_weight = InputView(weights.data(), DType::float64, plane);
  inputs.adjusted = InputView(adjusted.data(), DType::float64, shape);
  SsimOptions options;
  options.padding = Padding::zeros;
  options.mask_mode = MaskMode::multiply;
  options.adjust_luminance = true;
  const SsimPlan plan = SsimPlan::l1_ssim_loss(inputs.x, inputs.y, 0.6, options);

  const std::vector<std::vector<double>*> sources = {&first, &weights, &adjusted};
  std::vector<std::vector<double>> gradients = {first, weights, adjusted};
  SsimOutputs outputs;
  outputs.grad_x = OutputView(gradients[0].data(), DType::float64, shape);
  outputs.grad_pixel_weight = OutputView(gradients[1].data(), DType::float64, plane);
  outputs.grad_adjusted = OutputView(gradients[2].data(), DType::float64, shape);
  plan.run(inputs, outputs);

  const auto loss_with = [&](double& element, double step) {
    double loss = 0;
    element += step;
    plan.run(inputs, {OutputView(&loss, DType::float64, {})});
    element -= step;
    return loss;
  };
  for (std::size_t source = 0; source < sources.size(); ++source) {
    for (std::size_t i = 0; i < sources[source]->size(); ++i) {
      double& element = (*sources[source])[i];
      const double slope = (loss_with(element, 1e-6) - loss_with(element, -1e-6)) / 2e-6;
      ASSERT_NEAR(gradients[source][i], slope, 1e-8) << source << ", " << i;
    }
  }
}

TEST(Ssim, TheErrorMapOfFlatImagesIsWhatTheLuminanceTermLacks) {
  const Dims shape = {12, 13};
  const std::vector<float> bright(156, 0.9F);
  const std::vector<float> dark(156, 0.3F);
  const InputView x(bright.data(), DType::float32, shape);
  const InputView y(dark.data(), DType::float32, shape);
  const SsimPlan plan = SsimPlan::l1_ssim_loss(x, y, 0.2);
  std::vector<float> errors(plan.map().shape.product());
  SsimOutputs outputs;
  outputs.error_map = OutputView(errors.data(), DType::float32, {2, 3});
  plan.run({x, y}, outputs);
  for (const float error : errors) EXPECT_NEAR(error, 0.36 / (0.81 + 0.09 + 1e-4), 1e-6);
  EXPECT_THROW(SsimPlan::ssim(x, y).run({x, y}, outputs), ValueError);
}

TEST(Ssim, TheCallersThreadsAndItsOwnGiveTheSameBits) {
  static int pool_calls = 0;
  const ParallelFor pool = [](std::int64_t begin, std::int64_t end, std::int64_t,
                              void (*task)(std::int64_t, std::int64_t, void*), void* state) {
    ++pool_calls;
    task(begin, end, state);
    return 0;
  };
  const Dims shape = {3, 300, 600};
  const std::vector<float> first = pattern<float>(shape, 0.37);
  const std::vector<float> second = pattern<float>(shape, 0.61);
  const InputView x(first.data(), DType::float32, shape);
  const InputView y(second.data(), DType::float32, shape);
  const auto gradient_with = [&](int threads, ParallelFor parallel_for) {
    Context context;
    context.threads = threads;
    context.parallel_for = parallel_for;
    std::vector<float> gradient(first.size(), NAN);
    SsimOutputs outputs;
    outputs.grad_y = OutputView(gradient.data(), DType::float32, shape);
    SsimPlan::ssim(x, y).run({x, y}, outputs, context);
    return gradient;
  };
  EXPECT_TRUE(gradient_with(1, nullptr) == gradient_with(5, nullptr));
  EXPECT_TRUE(gradient_with(1, nullptr) == gradient_with(3, pool));
  EXPECT_EQ(pool_calls, 1);
}

TEST(Ssim, MetalLaunchesArePlannedWithoutTouchingTheTensors) {
  char handles[4] = {};
  const InputView x(&handles[0], DType::float32, {1, 3, 1080, 1920});
  const InputView y(&handles[1], DType::uint8, x.shape);
  std::vector<MetalLaunch> launches;
  Context context;
  context.device = Device::metal;
  context.launches = &launches;
  context.allocate = [&](std::size_t) { return &handles[3]; };
  SsimPlan::ssim(x, y).run({x, y}, {OutputView(&handles[2], DType::float32, {})}, context);
  ASSERT_EQ(launches.size(), 3U);  // the pass, the exact routine, and the final sum
  for (const MetalLaunch& launch : launches) {
    EXPECT_NE(launch.source.find("HF_ENTRY(" + std::string(launch.kernel)), std::string::npos);
    EXPECT_EQ(launch.buffers[1], &handles[1]);
  }
}

TEST(Ssim, TensorsThatDoNotFitThePlanAreRefused) {
  std::vector<float> memory(400);
  const OutputView image(memory.data(), DType::float32, {20, 20});
  const SsimPlan plan = SsimPlan::ssim(image, image);
  const auto run_with_gradient = [&](const OutputView& gradient) {
    SsimOutputs outputs;
    outputs.grad_x = gradient;
    plan.run({image, image}, outputs);
  };
  EXPECT_THROW(run_with_gradient({memory.data(), DType::float32, {20, 19}}), ValueError);
  EXPECT_THROW(run_with_gradient({memory.data(), DType::float16, {20, 20}}), TypeError);
  EXPECT_THROW(run_with_gradient({memory.data(), DType::float32, {20, 20}, {0, 1}}), ValueError);
  EXPECT_THROW(run_with_gradient({nullptr, DType::float32, {20, 20}}), ValueError);
  EXPECT_THROW(plan.run({image, image}, {image}), ValueError);
}

TEST(Ssim, DerivativesGoOnlyWithAMapOnAGpu) {
  char handle = 0;
  const OutputView image(&handle, DType::float32, {20, 20});
  SsimOptions options;
  options.padding = Padding::zeros;
  EXPECT_FALSE(SsimPlan::ssim(image, image, options).has_derivatives(Device::metal));
  options.reduction = Reduction::none;
  const SsimPlan plan = SsimPlan::ssim(image, image, options);
  SsimOutputs outputs = {image};
  outputs.derivatives = OutputView(&handle, DType::float32, {3, 20, 20});
  EXPECT_THROW(plan.run({image, image}, outputs), ValueError);

  std::vector<MetalLaunch> launches;
  Context metal;
  metal.device = Device::metal;
  metal.launches = &launches;
  metal.allocate = [&](std::size_t) { return &handle; };
  plan.run({image, image}, outputs, metal);
  EXPECT_EQ(launches.size(), 2U);
  EXPECT_THROW(plan.run({image, image, image}, outputs, metal), ValueError);
  outputs.derivatives = image;
  EXPECT_THROW(plan.run({image, image}, outputs, metal), ValueError);
}

TEST(Ssim, AMissingBackEndSaysWhy) {
  const std::string obstacle = cuda_status().obstacle;
  if (obstacle.empty()) GTEST_SKIP() << "CUDA is available";
  const std::vector<float> memory(400);
  const InputView image(memory.data(), DType::float32, {20, 20});
  Context context;
  context.device = Device::cuda;
  try {
    SsimPlan::ssim(image, image).run({image, image}, {}, context);
    FAIL() << "there is no slow path to fall back on";
  } catch (const BackendError& error) {
    EXPECT_EQ(error.what(), "ssim: " + obstacle);
  }
}

TEST(Rescale, FactorsFollowTheirAxesThroughAnyOrderInMemory) {
  std::vector<float> values(12, 1);
  const std::vector<float> factors = {1, 2, 3, 4, 5, 6};
  rescale({values.data(), DType::float32, {2, 3, 2}, {6, 1, 3}},
          {factors.data(), DType::float32, {2, 3, 1}}, 10);
  EXPECT_EQ(values, (std::vector<float>{10, 20, 30, 10, 20, 30, 40, 50, 60, 40, 50, 60}));
  EXPECT_THROW(
      rescale({values.data(), DType::float32, {3}, {2}}, {factors.data(), DType::float32, {}}),
      ValueError);
}

}  // namespace
}  // namespace halofuse
