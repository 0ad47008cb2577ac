#include "halofuse/active_row.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "halofuse/error.h"

namespace halofuse {
namespace {

// Two samples, two inputs and three outputs, of which the middle one is inactive.
class ActiveRow : public testing::Test {
 protected:
  static OutputView matrix(std::vector<float>& values, const Dims& shape) {
    values.resize(shape.product(), NAN);
    return {values.data(), DType::float32, shape};
  }

  std::vector<float> x_values = {1, 2, 3, 4};
  std::vector<float> weight_values = {1, 0, NAN, NAN, 2, -1};
  std::vector<float> grad_y_values = {1, NAN, 2, -1, NAN, 3};
  std::array<bool, 3> mask = {true, false, true};
  std::vector<float> grad_x, grad_weight, grad_bias;

  InputView x = matrix(x_values, {2, 2});
  InputView weight = matrix(weight_values, {3, 2});
  InputView grad_y = matrix(grad_y_values, {2, 3});
  InputView active = {mask.data(), DType::boolean, {3}};
  ActiveRowPlan plan = ActiveRowPlan::linear(x, weight, std::nullopt, active);
};

TEST_F(ActiveRow, RunsFromTheMaskAlone) {
  plan.run({grad_y, active, x, weight},
           {matrix(grad_x, {2, 2}), matrix(grad_weight, {3, 2}), matrix(grad_bias, {3})});
  EXPECT_EQ(grad_x, (std::vector<float>{5, -2, 5, -3}));
  EXPECT_EQ(grad_weight, (std::vector<float>{-2, -2, 0, 0, 11, 16}));
  EXPECT_EQ(grad_bias, (std::vector<float>{0, 0, 5}));
}

TEST_F(ActiveRow, ReadsAListInPlaceOfTheMask) {
  const TensorSpec spec = active_row_table(active);
  std::vector<std::uint8_t> bytes(spec.shape.product());
  const OutputView table = {bytes.data(), spec.dtype, spec.shape};
  list_active_rows(active, table);
  mask.fill(true);

  const ActiveRowGradients gradients = {matrix(grad_x, {2, 2}), matrix(grad_weight, {3, 2}), {}};
  plan.run({grad_y, active, x, weight, ActiveRowList{table, 2}}, gradients);
  EXPECT_EQ(grad_x, (std::vector<float>{5, -2, 5, -3}));
  EXPECT_EQ(grad_weight, (std::vector<float>{-2, -2, 0, 0, 11, 16}));
  EXPECT_THROW(plan.run({grad_y, active, x, weight, ActiveRowList{table, 4}}, gradients),
               ValueError);
}

TEST_F(ActiveRow, SurroundsTheCallersProducts) {
  const TensorSpec spec = active_row_table(active);
  std::vector<std::uint8_t> bytes(spec.shape.product());
  const OutputView table = {bytes.data(), spec.dtype, spec.shape};
  list_active_rows(active, table);

  const ActiveRowPacking packing = plan.packing(2, Device::cpu);
  std::vector<float> columns, rows, sums;
  const OutputView packed_grad_y = matrix(columns, packing.grad_y.shape);
  const OutputView packed = matrix(rows, packing.weight.shape);
  const OutputView bias_sums = matrix(sums, packing.bias_sums.shape);
  plan.gather({table, 2}, grad_y, packed_grad_y, weight, packed, bias_sums);
  EXPECT_EQ(columns, (std::vector<float>{1, 2, -1, 3}));
  EXPECT_EQ(rows, (std::vector<float>{1, 0, 2, -1}));

  plan.scatter({table, 2}, packed, matrix(grad_weight, {3, 2}), bias_sums, matrix(grad_bias, {3}));
  EXPECT_EQ(grad_weight, (std::vector<float>{1, 0, 0, 0, 2, -1}));
  EXPECT_EQ(grad_bias, (std::vector<float>{0, 0, 5}));

  EXPECT_THROW(plan.gather({table, 1}, grad_y, packed_grad_y, {}, {}, {}), ValueError);
  EXPECT_THROW(plan.gather({table, 2}, grad_y, packed_grad_y, weight, {}, {}), ValueError);
}

TEST_F(ActiveRow, RefusesWhatDoesNotFitThePlan) {
  EXPECT_THROW(plan.run({grad_y, active, x, {}}, {matrix(grad_x, {2, 2}), {}, {}}), ValueError);
  EXPECT_THROW(plan.run({grad_y, active, x, {}}, {{}, matrix(grad_weight, {2, 3}), {}}),
               ValueError);
  EXPECT_THROW(plan.run({grad_y, matrix(grad_bias, {3}), {}, {}}, {}), TypeError);
  EXPECT_THROW(plan.packing(4, Device::cpu), ValueError);
}

}  // namespace
}  // namespace halofuse
