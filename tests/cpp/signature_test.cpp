// The one calling convention, as a front end uses it.
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "halofuse/halofuse.h"

namespace halofuse {
namespace {

using Integers = std::vector<std::int64_t>;

InputView layout(DType dtype, const Dims& shape) { return {nullptr, dtype, shape}; }

Request loss_with_gradients(const InputView& x, const Integers& wanted) {
  Request request(*ssim_signature().with_gradients);
  request.tensors[0] = request.tensors[1] = x;
  request.option("ssim_weight") = 0.2;
  request.option("wanted") = wanted;
  return request;
}

Output gradient_of(const Prepared& prepared, std::string_view tensor) {
  const Signature& forward = ssim_signature();
  return prepared.outputs.at(forward.outputs + forward.tensor(tensor)).value_or(Output());
}

TEST(Signature, APreparedCallGivesWhatItsPlanDoes) {
  const Dims shape = {2, 12, 13};
  std::vector<float> x(shape.product());
  std::vector<float> y(x.size());
  for (std::size_t at = 0; at < x.size(); ++at) {
    x[at] = static_cast<float>(at % 7) / 7;
    y[at] = static_cast<float>(at % 5) / 5;
  }
  const InputView of_x(x.data(), DType::float32, shape);
  const InputView of_y(y.data(), DType::float32, shape);
  float losses[2] = {};
  std::vector<float> gradients[2] = {x, y};

  SsimOutputs planned;
  planned.result = OutputView(&losses[0], DType::float32, {});
  planned.grad_x = OutputView(gradients[0].data(), DType::float32, shape);
  SsimPlan::l1_ssim_loss(of_x, of_y).run({of_x, of_y}, planned);

  const Prepared prepared = loss_with_gradients(layout(DType::float32, shape), {1}).prepare();
  Inputs inputs = {of_x, of_y};
  Outputs outputs(prepared.outputs.size());
  EXPECT_THROW(prepared.run(inputs, outputs, {}), ValueError);
  inputs.resize(prepared.inputs);
  outputs[0] = OutputView(&losses[1], DType::float32, {});
  outputs[ssim_signature().outputs] = OutputView(gradients[1].data(), DType::float32, shape);
  prepared.run(inputs, outputs, {});
  EXPECT_EQ(losses[0], losses[1]);
  EXPECT_EQ(gradients[0], gradients[1]);
}

TEST(Signature, AGradientHasItsTensorsOrderOfAxesAndNoGaps) {
  const InputView of_rgba(nullptr, DType::float32, {3, 20, 30}, {1, -120, 4});
  const Prepared prepared = loss_with_gradients(of_rgba, {1}).prepare();
  EXPECT_EQ(gradient_of(prepared, "x").strides, Dims({1, 90, 3}));
  EXPECT_EQ(prepared.early_scale, 1);
}

TEST(Signature, TheGradientOfAWeightThatImagesShareIsLeftToBeSummed) {
  Request request = loss_with_gradients(layout(DType::float16, {2, 3, 20, 30}), {0, 0, 1});
  request.tensors[2] = layout(DType::float16, {20, 30});
  const Output gradient = gradient_of(request.prepare(), "pixel_weight");
  EXPECT_EQ(gradient.shape, Dims({2, 20, 30}));
  EXPECT_EQ(gradient.dtype, DType::float32);
  EXPECT_EQ(gradient.summed_into, 2);
}

TEST(Signature, ARequestThatDoesNotFitIsRefused) {
  const InputView image = layout(DType::float32, {20, 30});
  EXPECT_THROW(Request(psnr_signature()).prepare(), TypeError);
  EXPECT_THROW(Request(psnr_signature()).option("k1"), ValueError);
  EXPECT_THROW(loss_with_gradients(image, {0, 0, 1}).prepare(), ValueError);
  EXPECT_THROW(loss_with_gradients(layout(DType::uint8, {20, 30}), {1}).prepare(), TypeError);

  Request request = loss_with_gradients(image, {1});
  request.tensors[ssim_signature().tensor("mask")] = layout(DType::boolean, {7});
  EXPECT_NO_THROW(request.prepare());
  request.thorough = true;
  EXPECT_THROW(request.prepare(), ValueError);
  request.option("k1") = true;
  EXPECT_THROW(request.prepare(), TypeError);
}

}  // namespace
}  // namespace halofuse
