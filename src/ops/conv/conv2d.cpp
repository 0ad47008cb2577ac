// conv2d: its checks, and its passes as stencils or as products.
#include <array>

#include "backends/explain.h"
#include "core/check.h"
#include "halofuse/conv.h"
#include "ops/conv/general.h"
#include "ops/conv/math.h"
#include "ops/conv/passes.h"

namespace halofuse {
namespace {

using conv::Size;
using Both = std::array<int64_t, 2>;

constexpr ImageAxes kKernelAxes = {.channel = 0, .row = 2, .column = 3};  // of a depthwise weight
constexpr ImageAxes kBiasAxes = {.channel = 0};

Size size_from(const Both& pair) {
  return {static_cast<int32_t>(pair[0]), static_cast<int32_t>(pair[1])};
}

Size last_two(const Dims& shape) {
  return size_from({shape[shape.rank() - 2], shape[shape.rank() - 1]});
}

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

// The geometry of a plan, from which its passes are put together.
class Passes {
 public:
  Passes(const Dims& input, const Dims& weight, const Dims& output, const Conv2dOptions& options,
         bool is_depthwise, const Context& context)
      : context_(context),
        is_depthwise_(Candidate{context, "conv_stencil"}.needs(
            is_depthwise,
            "one kernel of at most 63 x 63 for each channel, and a stride and dilation of 1")),
        axes_{.image = input.rank() - 4,
              .channel = input.rank() - 3,
              .row = input.rank() - 2,
              .column = input.rank() - 1},
        images_(input.rank() == 4 ? input[0] : 1),
        groups_(options.groups),
        inputs_(weight[1]),
        outputs_(weight[0] / options.groups),
        input_size_(last_two(input)),
        output_size_(last_two(output)),
        kernel_(last_two(weight)),
        stride_(size_from(options.stride)),
        padding_(size_from(options.padding.value_or(Both{}))),
        dilation_(size_from(options.dilation)) {}

  void output(const InputView& input, const InputView& weight, const std::optional<InputView>& bias,
              const OutputView& output) const {
    if (is_depthwise_) {
      conv::StencilPass pass = stencil_over(input);
      pass.bind(conv::kGains, weight, kKernelAxes);
      if (bias) pass.bind(conv::kBiases, *bias, kBiasAxes);
      pass.bind(conv::kSums, output, axes_);
      if (conv::run_filter<conv::Depthwise>(pass, context_)) return;
    }
    conv::Product product = product_over(input, inputs_, outputs_);
    product.across = output_positions(input);
    product.depth = taps(input);
    product.factors = weight_matrix(weight, 0, 1);
    product.target = image_matrix(output, outputs_);
    product.biases = kBiasAxes.layout(bias);
    conv::run_product(
        product, {{bytes_of(input), bytes_of(weight), bytes_of(bias), bytes_of(output)}}, context_);
  }

  void input_gradient(const InputView& weight, const InputView& upstream,
                      const OutputView& gradient) const {
    if (is_depthwise_) {
      conv::StencilPass pass = stencil_over(upstream);
      std::swap(pass.stencil.size, pass.stencil.window_size);
      pass.stencil.top = kernel_.rows - 1 - padding_.rows;
      pass.stencil.left = kernel_.columns - 1 - padding_.columns;
      pass.stencil.flipped = 1;
      pass.bind(conv::kGains, weight, kKernelAxes);
      pass.bind(conv::kSums, gradient, axes_);
      if (conv::run_filter<conv::Depthwise>(pass, context_)) return;
    }
    const Layout layout = axes_.layout(upstream);
    conv::Product product = product_over(upstream, outputs_, inputs_);
    product.spread = stride_;
    product.across = flat_index(images_, layout.image, input_size_, {1, 1}, padding_);
    product.depth =
        flat_index(outputs_, layout.channel, kernel_, {-dilation_.rows, -dilation_.columns}, {});
    product.factors = weight_matrix(weight, 1, 0);
    product.target = image_matrix(gradient, inputs_);
    conv::run_product(
        product, {{bytes_of(upstream), bytes_of(weight), nullptr, bytes_of(gradient)}}, context_);
  }

  void parameter_gradients(const InputView& input, const InputView& upstream,
                           const Conv2dGradients& gradients) const {
    Workspace workspace(context_);
    if (is_depthwise_ && gradients.weight) {
      conv::StencilPass pass = stencil_over(input);
      pass.bind(conv::kCentre, upstream, axes_);
      if (const auto sums =
              conv::run_correlation<conv::WeightGradient>(pass, workspace, context_)) {
        return add_parts(*sums, gradients.weight, gradients.bias,
                         index_of_total(pass.stencil, 1, 0), context_);
      }
    }
    conv::Product product = product_over(input, inputs_, outputs_);
    product.across = taps(input);
    product.depth = output_positions(input);
    product.factors = image_matrix(upstream, outputs_);
    const Buffers buffers = {{bytes_of(input), bytes_of(upstream)}};
    const auto run_into = [&](const OutputView& gradient) {
      add_parts(run_product_in_parts(product, buffers, workspace, context_), gradient, std::nullopt,
                0, context_);
    };
    if (gradients.weight) run_into(*gradients.weight);
    product.source_type = kAbsent;
    product.across = flat_index(1, 0, {1, 1}, {}, {});
    if (gradients.bias) run_into(*gradients.bias);
  }

 private:
  conv::StencilPass stencil_over(const InputView& window) const {
    conv::StencilPass pass(images_, groups_, output_size_, kernel_);
    pass.stencil.window_size = input_size_;
    pass.stencil.top = padding_.rows;
    pass.stencil.left = padding_.columns;
    pass.bind(conv::kWindow, window, axes_);
    return pass;
  }

  // Each group has `channels` of the source, and `height` of the target.
  conv::Product product_over(const InputView& source, int64_t channels, int64_t height) const {
    const Layout layout = axes_.layout(source);
    conv::Product product{};
    product.groups = groups_;
    product.height = height;
    product.biases = kNoLayout;
    product.source_group = channels * layout.channel;
    product.source_row = layout.row;
    product.source_column = layout.column;
    product.source_type = layout.type;
    product.source_size = last_two(source.shape);
    product.spread = {1, 1};
    return product;
  }

  static conv::FlatIndex flat_index(int64_t layers, int64_t source_layer, Size size, Size step,
                                    Size start) {
    return {layers * size.rows * size.columns, source_layer, size, step, start};
  }

  conv::FlatIndex output_positions(const InputView& input) const {
    return flat_index(images_, axes_.layout(input).image, output_size_, stride_,
                      {-padding_.rows, -padding_.columns});
  }

  conv::FlatIndex taps(const InputView& input) const {
    return flat_index(inputs_, axes_.layout(input).channel, kernel_, dilation_, {});
  }

  conv::Matrix image_matrix(const InputView& view, int64_t channels) const {
    const Layout at = axes_.layout(view);
    return {channels * at.channel, at.channel, at.image, at.row, at.column, at.type};
  }

  conv::Matrix weight_matrix(const InputView& weight, int m_axis, int layer_axis) const {
    const Dims& at = weight.strides;
    return {outputs_ * at[0], at[m_axis], at[layer_axis], at[2], at[3], element_of(weight.dtype)};
  }

  const Context& context_;
  bool is_depthwise_;
  ImageAxes axes_;
  int64_t images_;
  int64_t groups_;
  int64_t inputs_;  // channels in a group
  int64_t outputs_;
  Size input_size_;
  Size output_size_;
  Size kernel_;
  Size stride_;
  Size padding_;
  Size dilation_;
};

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
  Passes(input_.shape, weight_.shape, output_.shape, options_, is_depthwise(), context)
      .output(input, weight, bias, output);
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
  const Passes passes(input_.shape, weight_.shape, output_.shape, options_, is_depthwise(),
                      context);
  passes.parameter_gradients(input, grad_output, gradients);
  if (gradients.input) passes.input_gradient(weight, grad_output, *gradients.input);
}

}  // namespace halofuse
