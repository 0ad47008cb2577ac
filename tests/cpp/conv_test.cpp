#include "halofuse/conv.h"

#include <gtest/gtest.h>

#include <vector>

#include "halofuse/error.h"

namespace halofuse {
namespace {

using Floats = std::vector<float>;

OutputView view_of(Floats& values, const Dims& shape) {
  return {values.data(), DType::float32, shape};
}

TEST(Conv2d, GivesAStridedOutputAndItsGradients) {
  Floats input = {1, 2, 3, 4, 5};
  Floats weight = {10, 1};
  Floats bias = {100};
  Floats output(3);
  const OutputView x = view_of(input, {1, 1, 5});
  const OutputView w = view_of(weight, {1, 1, 1, 2});
  Conv2dOptions options;
  options.stride = {1, 2};
  options.padding = {{0, 1}};
  const Conv2dPlan plan(x, w, view_of(bias, {1}), options);
  ASSERT_EQ(plan.output().shape, (Dims{1, 1, 3}));
  plan.forward(x, w, view_of(bias, {1}), view_of(output, {1, 1, 3}));
  EXPECT_EQ(output, (Floats{101, 123, 145}));

  Floats upstream = {1, 2, 3};
  Floats grad_input(5);
  Floats grad_weight(2);
  Floats grad_bias(1);
  plan.backward(
      x, w, view_of(upstream, {1, 1, 3}),
      {view_of(grad_input, x.shape), view_of(grad_weight, w.shape), view_of(grad_bias, {1})});
  EXPECT_EQ(grad_input, (Floats{1, 20, 2, 30, 3}));
  EXPECT_EQ(grad_weight, (Floats{16, 22}));
  EXPECT_EQ(grad_bias, (Floats{6}));
}

TEST(Conv2d, ReadsNegativeStrides) {
  Floats input = {1, 2, 3};
  Floats weight = {10, 1};
  Floats output(2);
  const InputView mirrored(&input.back(), DType::float32, {1, 1, 3}, {3, 3, -1});
  const OutputView w = view_of(weight, {1, 1, 1, 2});
  const Conv2dPlan plan(mirrored, w);
  EXPECT_TRUE(plan.is_depthwise());
  plan.forward(mirrored, w, std::nullopt, view_of(output, {1, 1, 2}));
  EXPECT_EQ(output, (Floats{32, 21}));
  EXPECT_THROW(plan.forward(mirrored, w, std::nullopt, view_of(output, {1, 2, 1})), ValueError);
}

TEST(IntegratedConv, CountsThePaddedTaps) {
  Floats input = {1, -5, 2, 3};
  Floats pos_add = {0, 0, 1};
  Floats pos_mul = {1, 10, 100};
  Floats output(2);
  const IntegratedConvInputs inputs = {view_of(input, {1, 2, 2}), view_of(pos_add, {1, 3}),
                                       view_of(pos_mul, {1, 3})};
  const IntegratedConvPlan plan(inputs.input, inputs.pos_add, inputs.pos_mul);
  plan.forward(inputs, view_of(output, plan.output().shape));
  EXPECT_EQ(output, (Floats{32, 404}));
}

}  // namespace
}  // namespace halofuse
