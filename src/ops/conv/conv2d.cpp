// conv2d: its checks, and the shape of its output.
#include <array>

#include "core/check.h"
#include "halofuse/conv.h"
#include "ops/conv/conv2d_passes.h"
#include "ops/conv/stencil.h"

namespace halofuse {
namespace {

using Both = std::array<int64_t, 2>;

void check_pair(const Checker& check, std::string_view name, const Both& pair, int64_t least) {
  check.that(std::min(pair[0], pair[1]) >= least && std::max(pair[0], pair[1]) <= kLongestSide,
             name, " must be from ", least, " to ", kLongestSide, "; got ", Dims{pair[0], pair[1]});
}

void check_tensors(const Checker& check, const TensorSpec& input, const TensorSpec& weight,
                   const std::optional<TensorSpec>& bias, int64_t groups) {
  const int rank = input.shape.rank();
  check.that(rank == 3 || rank == 4, "input must be (N, C, H, W) or (C, H, W); got ", input.shape);
  check.that(weight.shape.rank() == 4 && weight.shape.product() > 0,
             "weight must be (Out, C / groups, kH, kW), and not empty; got ", weight.shape);
  check.that<TypeError>(is_floating(input.dtype), "input must be floating point; got ",
                        input.dtype);
  check.that<TypeError>(weight.dtype == input.dtype, "weight must have the dtype of input, ",
                        input.dtype, "; got ", weight.dtype);
  const int64_t channels = input.shape[rank - 3];
  const int64_t outputs = weight.shape[0];
  check.that(groups > 0 && channels % groups == 0 && outputs % groups == 0,
             "groups must be positive, and divide the ", channels, " channels of input and the ",
             outputs, " of the output; got ", groups);
  check.that(weight.shape[1] == channels / groups, "weight must have the shape ",
             Dims{outputs, channels / groups, weight.shape[2], weight.shape[3]}, " for ", channels,
             " input channels and groups=", groups, "; got ", weight.shape);
  check_pair(check, "the height and width of input", {input.shape[rank - 2], input.shape[rank - 1]},
             1);
  check_pair(check, "the height and width of weight", {weight.shape[2], weight.shape[3]}, 1);
  if (!bias) return;
  check.that(bias->shape == Dims{outputs}, "bias must have the shape ", Dims{outputs}, "; got ",
             bias->shape);
  check.that<TypeError>(bias->dtype == input.dtype, "bias must have the dtype of input, ",
                        input.dtype, "; got ", bias->dtype);
}

}  // namespace

Conv2dPlan::Conv2dPlan(const TensorSpec& input, const TensorSpec& weight,
                       const std::optional<TensorSpec>& bias, const Conv2dOptions& options)
    : input_(input),
      weight_(weight),
      output_(input),
      output_rule_(same_shape(input.shape.rank())),
      options_(options) {
  const Checker check("conv2d");
  check_tensors(check, input, weight, bias, options.groups);
  check_pair(check, "stride", options.stride, 1);
  check_pair(check, "dilation", options.dilation, 1);
  if (options.padding) check_pair(check, "padding", *options.padding, 0);
  check.that(options.padding || options.stride == Both{1, 1},
             "stride must be 1 with padding='same'; got ",
             Dims{options.stride[0], options.stride[1]});

  const int first_axis = input.shape.rank() - 2;
  Both reach{};
  Both padded{};
  Both before{};
  for (int i = 0; i < 2; ++i) {
    reach[i] = options.dilation[i] * (weight.shape[2 + i] - 1) + 1;
    const int64_t zeros = options.padding ? 2 * (*options.padding)[i] : reach[i] - 1;
    before[i] = zeros / 2;
    padded[i] = input.shape[first_axis + i] + zeros;
    output_rule_[first_axis + i].offset = zeros - reach[i] + options.stride[i];
    output_rule_[first_axis + i].divisor = options.stride[i];
  }
  check_pair(check, "the padded height and width of input", padded, 1);
  check.that(reach[0] <= padded[0] && reach[1] <= padded[1],
             "weight's kernel, with its dilation, must fit the padded input, ",
             Dims{padded[0], padded[1]}, "; got ", Dims{reach[0], reach[1]});
  output_rule_[first_axis - 1] = {SizeRule::kNoAxis, weight.shape[0]};
  output_.shape = shape_by(output_rule_, input.shape);
  options_.padding = before;
}

bool Conv2dPlan::is_depthwise() const {
  const Dims& shape = weight_.shape;
  return shape[0] == options_.groups && shape[1] == 1 &&
         std::max(shape[2], shape[3]) <= conv::kLongestKernel && options_.stride == Both{1, 1} &&
         options_.dilation == Both{1, 1};
}

void Conv2dPlan::forward(const InputView& input, const InputView& weight,
                         const std::optional<InputView>& bias, const OutputView& output,
                         const Context& context) const {
  const Checker check("conv2d");
  check.runnable(context);
  check.matches("input", input, input_, context);
  check.matches("weight", weight, weight_, context);
  if (bias) check.matches("bias", *bias, {weight_.dtype, {weight_.shape[0]}}, context);
  check.writable("output", output, output_, context);
  conv::run_conv2d_forward({input_.shape, weight_.shape, output_.shape, options_, is_depthwise()},
                           input, weight, bias, output, context);
}

void Conv2dPlan::backward(const InputView& input, const InputView& weight,
                          const InputView& grad_output, const Conv2dGradients& gradients,
                          const Context& context) const {
  const Checker check("conv2d");
  check.runnable(context);
  check.matches("input", input, input_, context);
  check.matches("weight", weight, weight_, context);
  check.matches("grad_output", grad_output, output_, context);
  if (gradients.input) check.writable("input's gradient", *gradients.input, input_, context);
  if (gradients.weight) check.writable("weight's gradient", *gradients.weight, weight_, context);
  if (gradients.bias) {
    check.writable("bias's gradient", *gradients.bias, {weight_.dtype, {weight_.shape[0]}},
                   context);
  }
  conv::run_conv2d_backward({input_.shape, weight_.shape, output_.shape, options_, is_depthwise()},
                            input, weight, grad_output, gradients, context);
}

}  // namespace halofuse
