// integrated_conv: its checks, and its passes as stencils.
#include "core/check.h"
#include "halofuse/conv.h"
#include "ops/conv/math.h"
#include "ops/conv/passes.h"

namespace halofuse {
namespace {

constexpr std::string_view kName = "integrated_conv";

ImageAxes image_axes(int rank) {
  return {.image = 0, .channel = 1, .row = rank == 4 ? 2 : -1, .column = rank - 1};
}

// The last axes of a tensor of the 2-D form, or the last one of the 1-D form.
conv::Size plane_size(const Dims& shape, bool has_rows) {
  return {has_rows ? static_cast<int32_t>(shape[shape.rank() - 2]) : 1,
          static_cast<int32_t>(shape[shape.rank() - 1])};
}

// With src as the window and dest as the centre.
conv::StencilPass pass_over(const IntegratedConvInputs& inputs) {
  const Dims& shape = inputs.input.shape;
  const bool has_rows = shape.rank() == 4;
  const ImageAxes kernel_axes = {
      .channel = 0, .row = has_rows ? 1 : -1, .column = has_rows ? 2 : 1};
  conv::StencilPass pass(shape[0], shape[1] / 2, plane_size(shape, has_rows),
                         plane_size(inputs.pos_add.shape, has_rows));
  pass.bind(conv::kWindow, inputs.input, image_axes(shape.rank()));
  pass.bind(conv::kCentre, inputs.input, image_axes(shape.rank()), shape[1] / 2);
  pass.bind(conv::kGains, inputs.pos_mul, kernel_axes);
  pass.bind(conv::kShifts, inputs.pos_add, kernel_axes);
  return pass;
}

void check_parameter_dtype(const Checker& check, std::string_view name, DType dtype, DType input) {
  const bool is_narrow = size_of(input) == 2;
  check.that<TypeError>(dtype == input || (is_narrow && dtype == DType::float32), name,
                        " must have the dtype of input, ", input, is_narrow ? ", or float32" : "",
                        "; got ", dtype);
}

}  // namespace

IntegratedConvPlan::IntegratedConvPlan(const TensorSpec& input, const TensorSpec& pos_add,
                                       const TensorSpec& pos_mul)
    : input_(input),
      pos_add_(pos_add),
      pos_mul_(pos_mul),
      output_(input),
      output_rule_(same_shape(input.shape.rank())) {
  const Checker check(kName);
  const int rank = input.shape.rank();
  check.that((rank == 3 || rank == 4) && input.shape[1] % 2 == 0,
             "input must be (N, 2C, H, W) or (N, 2C, W), with an even number of channels; got ",
             input.shape);
  const int64_t channels = input.shape[1] / 2;
  check.that(pos_add.shape.rank() == rank - 1 && pos_add.shape[0] == channels, "pos_add must be (",
             channels, rank == 4 ? ", kH, kW)" : ", kW)", " for an input of ", input.shape,
             "; got ", pos_add.shape);
  check.that(pos_mul.shape == pos_add.shape, "pos_mul must have the shape of pos_add, ",
             pos_add.shape, "; got ", pos_mul.shape);
  for (int axis = 2; axis < rank; ++axis) {
    const int64_t side = pos_add.shape[axis - 1];
    check.that(side % 2 == 1 && side <= conv::kLongestKernel,
               "the kernel of pos_add must have odd sides of at most ", conv::kLongestKernel,
               "; got the shape ", pos_add.shape);
    check.that(input.shape[axis] <= kLongestSide, "the sides of input must be at most ",
               kLongestSide, "; got the shape ", input.shape);
  }
  check.that<TypeError>(is_floating(input.dtype), "input must be floating point; got ",
                        input.dtype);
  check_parameter_dtype(check, "pos_add", pos_add.dtype, input.dtype);
  check_parameter_dtype(check, "pos_mul", pos_mul.dtype, input.dtype);
  output_rule_[1].divisor = 2;
  output_.shape = shape_by(output_rule_, input.shape);
}

void IntegratedConvPlan::check_inputs(const IntegratedConvInputs& inputs,
                                      const Context& context) const {
  const Checker check(kName);
  check.runnable(context);
  check.matches("input", inputs.input, input_, context);
  check.matches("pos_add", inputs.pos_add, pos_add_, context);
  check.matches("pos_mul", inputs.pos_mul, pos_mul_, context);
}

void IntegratedConvPlan::forward(const IntegratedConvInputs& inputs, const OutputView& output,
                                 const Context& context) const {
  check_inputs(inputs, context);
  Checker(kName).writable("output", output, output_, context);
  conv::StencilPass pass = pass_over(inputs);
  pass.bind(conv::kSums, output, image_axes(input_.shape.rank()));
  conv::run_filter<conv::Integrated>(pass, context);
}

void IntegratedConvPlan::backward(const IntegratedConvInputs& inputs, const InputView& grad_output,
                                  const IntegratedConvGradients& gradients, const Context& context,
                                  SlopeAtZero slope) const {
  check_inputs(inputs, context);
  const Checker check(kName);
  check.enumerator("slope", slope, SlopeAtZero::one);
  check.matches("grad_output", grad_output, output_, context);
  if (gradients.input) check.writable("input's gradient", *gradients.input, input_, context);
  if (gradients.pos_add)
    check.writable("pos_add's gradient", *gradients.pos_add, pos_add_, context);
  if (gradients.pos_mul)
    check.writable("pos_mul's gradient", *gradients.pos_mul, pos_mul_, context);

  const ImageAxes axes = image_axes(input_.shape.rank());
  const int64_t channels = output_.shape[1];
  conv::StencilPass pass = pass_over(inputs);
  pass.stencil.slope_at_zero = static_cast<int32_t>(slope);
  pass.bind(conv::kCentre + 1, grad_output, axes);
  if (gradients.pos_add || gradients.pos_mul) {
    Workspace workspace(context);
    if (const auto sums =
            conv::run_correlation<conv::PositionGradients>(pass, workspace, context)) {
      add_parts(*sums, gradients.pos_add, gradients.pos_mul, pos_add_.shape.product(), context);
    }
  }
  if (!gradients.input) return;
  pass.bind(conv::kSums, *gradients.input, axes, channels);
  conv::run_filter<conv::DestGradient>(pass, context);

  // Each element of src gathers from the outputs that it reached, so no two threads share a sum.
  pass.stencil.flipped = 1;
  pass.bind(conv::kWindow, inputs.input, axes, channels);
  pass.bind(conv::kWindow + 1, grad_output, axes);
  pass.bind(conv::kCentre, inputs.input, axes);
  pass.bind(conv::kSums, *gradients.input, axes);
  conv::run_filter<conv::SrcGradient>(pass, context);
}

}  // namespace halofuse
