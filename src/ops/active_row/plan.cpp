// The checks that need only shapes and dtypes.
#include <algorithm>

#include "core/check.h"
#include "halofuse/active_row.h"
#include "ops/active_row/problem.h"

namespace halofuse {
namespace {

// Kernels index features with 32 bits, and need room to round them up.
constexpr int64_t kMostFeatures = int64_t{1} << 29;

int64_t last_of(const Dims& shape) { return shape[shape.rank() - 1]; }

Dims with_last(Dims shape, int64_t size) {
  shape[shape.rank() - 1] = size;
  return shape;
}

void check_batched(const Checker& check, std::string_view name, const TensorSpec& spec) {
  check.that<TypeError>(is_floating(spec.dtype), name, " must be floating point; got ", spec.dtype);
  check.that(spec.shape.rank() >= 1, name, " must have at least one axis; got a scalar");
}

void check_dtype(const Checker& check, std::string_view name, const TensorSpec& spec,
                 std::string_view other, DType dtype) {
  check.that<TypeError>(spec.dtype == dtype, name, " must have the dtype of ", other, ", ", dtype,
                        "; got ", spec.dtype);
}

void check_mask_dtype(const Checker& check, const TensorSpec& active) {
  check.that<TypeError>(active.dtype == DType::boolean, "active must be bool; got ", active.dtype);
}

}  // namespace

TensorSpec active_row_table(const TensorSpec& active) {
  const Checker check("ActiveRows");
  check_mask_dtype(check, active);
  check.that(active.shape.rank() == 1 && active.shape[0] <= kMostFeatures,
             "active must have one axis, of at most ", kMostFeatures, " rows; got ", active.shape);
  return {DType::uint8, {active_row::table_length(active.shape[0]) * int64_t{sizeof(int32_t)}}};
}

ActiveRowPlan::ActiveRowPlan(std::string_view op, const TensorSpec& batched, int64_t inputs,
                             int64_t outputs, const TensorSpec& active)
    : op_(op),
      dtype_(batched.dtype),
      x_shape_(with_last(batched.shape, inputs)),
      y_shape_(with_last(batched.shape, outputs)),
      samples_(with_last(batched.shape, 1).product()),
      inputs_(inputs),
      outputs_(outputs) {
  const Checker check(op);
  check.that(std::max(inputs, outputs) <= kMostFeatures, "the weight must have at most ",
             kMostFeatures, " rows and columns; got ", Dims{outputs, inputs});
  check_mask_dtype(check, active);
  check.that(active.shape == Dims{outputs}, "active must have an element for each output, ",
             Dims{outputs}, "; got ", active.shape);
}

ActiveRowPlan ActiveRowPlan::linear(const TensorSpec& x, const TensorSpec& weight,
                                    const std::optional<TensorSpec>& bias,
                                    const TensorSpec& active) {
  constexpr std::string_view kOp = "active_row_linear";
  const Checker check(kOp);
  check_batched(check, "x", x);
  check_dtype(check, "weight", weight, "x", x.dtype);
  check.that(weight.shape.rank() == 2 && weight.shape[1] == last_of(x.shape),
             "weight must have the shape (Out, ", last_of(x.shape), ") for an x of ", x.shape,
             "; got ", weight.shape);
  if (bias) {
    check_dtype(check, "bias", *bias, "x", x.dtype);
    check.that(bias->shape == Dims{weight.shape[0]}, "bias must have the shape ",
               Dims{weight.shape[0]}, "; got ", bias->shape);
  }
  return {kOp, x, weight.shape[1], weight.shape[0], active};
}

ActiveRowPlan ActiveRowPlan::grad_weight(const TensorSpec& x, const TensorSpec& grad_y,
                                         const TensorSpec& active) {
  constexpr std::string_view kOp = "active_row_grad_weight";
  const Checker check(kOp);
  check_batched(check, "x", x);
  check_batched(check, "grad_y", grad_y);
  check_dtype(check, "grad_y", grad_y, "x", x.dtype);
  check.that(with_last(grad_y.shape, last_of(x.shape)) == x.shape,
             "grad_y must have the leading axes of x, ", x.shape, "; got ", grad_y.shape);
  return {kOp, x, last_of(x.shape), last_of(grad_y.shape), active};
}

ActiveRowPlan ActiveRowPlan::grad_input(const TensorSpec& grad_y, const TensorSpec& weight,
                                        const TensorSpec& active) {
  constexpr std::string_view kOp = "active_row_grad_input";
  const Checker check(kOp);
  check_batched(check, "grad_y", grad_y);
  check_dtype(check, "weight", weight, "grad_y", grad_y.dtype);
  check.that(weight.shape.rank() == 2 && weight.shape[0] == last_of(grad_y.shape),
             "weight must have the shape (", last_of(grad_y.shape), ", In) for a grad_y of ",
             grad_y.shape, "; got ", weight.shape);
  return {kOp, grad_y, weight.shape[1], weight.shape[0], active};
}

}  // namespace halofuse
