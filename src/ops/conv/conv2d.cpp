// conv2d: its checks, and its passes as stencils, channelwise passes or products.
#include <array>
#include <numeric>
#include <vector>

#include "backends/explain.h"
#include "core/check.h"
#include "halofuse/conv.h"
#include "ops/conv/general.h"
#include "ops/conv/math.h"
#include "ops/conv/passes.h"

namespace halofuse {
namespace {

using conv::Axis;
using conv::Phase;
using conv::Size;
using Both = std::array<int64_t, 2>;

constexpr ImageAxes kKernelAxes = {.channel = 0, .row = 2, .column = 3};  // of a depthwise weight
constexpr ImageAxes kBiasAxes = {.channel = 0};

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

// The rows, then the columns.
using Axes = std::array<Axis, 2>;

Axes axes_of(const Dims& input, const Dims& weight, const Dims& output,
             const Conv2dOptions& options) {
  Axes axes{};
  for (int i = 0; i < 2; ++i) {
    const auto side = [&](const Dims& shape) { return int32_t(shape[shape.rank() - 2 + i]); };
    axes[i] = {.size = side(output),
               .source_size = side(input),
               .taps = side(weight),
               .stride = int32_t(options.stride[i]),
               .start = -int32_t(options.padding.value_or(Both{})[i]),
               .dilation = int32_t(options.dilation[i]),
               .spread = 1,
               .tap_step = 1,
               .source_step = int32_t(options.dilation[i])};
  }
  return axes;
}

// The axis of the input's gradient.
Axis transposed(const Axis& axis) {
  const int32_t common = std::gcd(axis.stride, axis.dilation);
  return {.size = axis.source_size,
          .source_size = axis.size,
          .taps = axis.taps,
          .stride = 1,
          .start = -axis.start,
          .dilation = -axis.dilation,
          .spread = axis.stride,
          .tap_step = axis.stride / common,
          .source_step = -axis.dilation / common};
}

// Every position, with no taps.
Axis without_taps(const Axis& axis) { return {axis.size, 0, 0, 1, 0, 1, 1, 1, 1}; }

// The first position of each phase that meets a tap.
std::vector<Phase> phases_with_taps(const Axis& axis) {
  std::vector<Phase> phases;
  for (int position = 0; position < std::min(axis.spread, axis.size); ++position) {
    if (const Phase phase = phase_at(axis, position); phase.taps > 0) phases.push_back(phase);
  }
  return phases;
}

// The geometry of a plan, from which its passes are put together. Each runs as the first of these
// that serves it: a stencil, a channelwise pass, products.
class Passes {
 public:
  Passes(const Dims& input, const Dims& weight, const Dims& output, const Conv2dOptions& options,
         bool is_depthwise, const Context& context)
      : context_(context),
        forward_(axes_of(input, weight, output, options)),
        is_stencil_(Candidate{context, "conv_stencil"}.needs(
            is_depthwise,
            "one kernel of at most 63 x 63 for each channel, and a stride and dilation of 1")),
        is_channelwise_(weight[0] == options.groups && weight[1] == 1 &&
                        conv::suits_channelwise(forward_[0], forward_[1], context)),
        image_axes_{.image = input.rank() - 4,
                    .channel = input.rank() - 3,
                    .row = input.rank() - 2,
                    .column = input.rank() - 1},
        images_(input.rank() == 4 ? input[0] : 1),
        groups_(options.groups),
        inputs_(weight[1]),
        outputs_(weight[0] / options.groups) {}

  void output(const InputView& input, const InputView& weight, const std::optional<InputView>& bias,
              const OutputView& output) const {
    if (is_stencil_) {
      conv::StencilPass pass = stencil_over(input);
      pass.bind(conv::kGains, weight, kKernelAxes);
      if (bias) pass.bind(conv::kBiases, *bias, kBiasAxes);
      pass.bind(conv::kSums, output, image_axes_);
      if (conv::run_filter<conv::Depthwise>(pass, context_)) return;
    }
    filter(forward_, input, weight, 0, bias, output);
  }

  void input_gradient(const InputView& weight, const InputView& upstream,
                      const OutputView& gradient) const {
    if (is_stencil_) {
      conv::StencilPass pass = stencil_over(upstream);
      conv::Stencil& stencil = pass.stencil;
      std::swap(stencil.size, stencil.window_size);
      stencil.top = stencil.taps.rows - 1 - stencil.top;
      stencil.left = stencil.taps.columns - 1 - stencil.left;
      stencil.flipped = 1;
      pass.bind(conv::kGains, weight, kKernelAxes);
      pass.bind(conv::kSums, gradient, image_axes_);
      if (conv::run_filter<conv::Depthwise>(pass, context_)) return;
    }
    filter({transposed(forward_[0]), transposed(forward_[1])}, upstream, weight, 1, std::nullopt,
           gradient);
  }

  void parameter_gradients(const InputView& input, const InputView& upstream,
                           const Conv2dGradients& gradients) const {
    Workspace workspace(context_);
    if (is_stencil_ && gradients.weight) {
      conv::StencilPass pass = stencil_over(input);
      pass.bind(conv::kCentre, upstream, image_axes_);
      if (const auto sums =
              conv::run_correlation<conv::WeightGradient>(pass, workspace, context_)) {
        return add_parts(*sums, gradients.weight, gradients.bias,
                         index_of_total(pass.stencil, 1, 0), context_);
      }
    }
    if (is_channelwise_ && gradients.weight) {
      return correlate(forward_, input, upstream, gradients, workspace);
    }
    if (gradients.weight) weight_gradient(input, upstream, *gradients.weight, workspace);
    if (gradients.bias) {
      correlate({without_taps(forward_[0]), without_taps(forward_[1])}, upstream, upstream,
                {.bias = gradients.bias}, workspace);
    }
  }

 private:
  conv::StencilPass stencil_over(const InputView& window) const {
    const auto& [rows, columns] = forward_;
    conv::StencilPass pass(images_, groups_, {rows.size, columns.size}, {rows.taps, columns.taps});
    pass.stencil.window_size = {rows.source_size, columns.source_size};
    pass.stencil.top = -rows.start;
    pass.stencil.left = -columns.start;
    pass.bind(conv::kWindow, window, image_axes_);
    return pass;
  }

  conv::Channelwise channelwise(const Axes& axes, const InputView& source,
                                const InputView& target) const {
    return {.images = images_,
            .channels = groups_ * outputs_,
            .rows = axes[0],
            .columns = axes[1],
            .source = image_axes_.layout(source),
            .factors = kNoLayout,
            .biases = kNoLayout,
            .target = image_axes_.layout(target),
            .parts = 1};
  }

  // The output or the input's gradient. The target's channels are along axis `m_axis` of the
  // weight.
  void filter(const Axes& axes, const InputView& source, const InputView& weight, int m_axis,
              const std::optional<InputView>& bias, const OutputView& target) const {
    const Buffers buffers = {
        {bytes_of(source), bytes_of(weight), bytes_of(bias), bytes_of(target)}};
    if (is_channelwise_) {
      conv::Channelwise pass = channelwise(axes, source, target);
      pass.factors = kKernelAxes.layout(weight);
      pass.biases = kBiasAxes.layout(bias);
      return conv::run_channelwise_filter(pass, buffers, context_);
    }
    const int64_t height = m_axis == 0 ? outputs_ : inputs_;
    const auto run_phases = [&](const Axes& along, Phase down, Phase across) {
      const auto& [rows, columns] = along;
      conv::Product product =
          product_over(source, m_axis == 0 ? inputs_ : outputs_, height, along, down, across);
      const Dims& at = weight.strides;
      product.factors = {down.first_tap * at[2] + across.first_tap * at[3],
                         outputs_ * at[0],
                         at[m_axis],
                         at[1 - m_axis],
                         rows.tap_step * at[2],
                         columns.tap_step * at[3],
                         element_of(weight.dtype)};
      product.target = image_matrix(target, height);
      product.target.first =
          down.position * product.target.row + across.position * product.target.column;
      product.target.row *= rows.spread;
      product.target.column *= columns.spread;
      product.biases = kBiasAxes.layout(bias);
      conv::run_product(product, buffers, context_);
    };

    const std::vector<Phase> phases[] = {phases_with_taps(axes[0]), phases_with_taps(axes[1])};
    const auto has_gaps = [&](int i) {
      return std::ssize(phases[i]) < std::min(axes[i].spread, axes[i].size);
    };
    // Phases with no taps may be any number, so one product clears them all.
    if (has_gaps(0) || has_gaps(1)) {
      run_phases({without_taps(axes[0]), without_taps(axes[1])}, {}, {});
    }
    for (const Phase down : phases[0]) {
      for (const Phase across : phases[1]) run_phases(axes, down, across);
    }
  }

  void correlate(const Axes& axes, const InputView& source, const InputView& upstream,
                 const Conv2dGradients& gradients, Workspace& workspace) const {
    const conv::Channelwise pass = channelwise(axes, source, upstream);
    const Buffers buffers = {{bytes_of(source), nullptr, nullptr, bytes_of(upstream)}};
    add_parts(run_channelwise_correlation(pass, buffers, workspace, context_), gradients.weight,
              gradients.bias, start_of_totals(pass), context_);
  }

  void weight_gradient(const InputView& input, const InputView& upstream, OutputView gradient,
                       Workspace& workspace) const {
    conv::Product product = product_over(input, inputs_, outputs_, forward_,
                                         phase_at(forward_[0], 0), phase_at(forward_[1], 0));
    std::swap(product.across, product.depth);
    product.reads_along_depth = product.reads_along_depth == 0 ? 1 : 0;
    product.factors = image_matrix(upstream, outputs_);
    if (product.across.has_layers_last != 0) {  // The parts are in that order too.
      for (Dims* at : {&gradient.shape, &gradient.strides}) {
        *at = {(*at)[0], (*at)[2], (*at)[3], (*at)[1]};
      }
    }
    const Buffers buffers = {{bytes_of(input), bytes_of(upstream)}};
    add_parts(run_product_in_parts(product, buffers, workspace, context_), gradient, std::nullopt,
              0, context_);
  }

  // Across the positions of a phase, and as deep as its taps. Each group has `channels` of the
  // source, and `height` of the target.
  conv::Product product_over(const InputView& source, int64_t channels, int64_t height,
                             const Axes& axes, Phase down, Phase across) const {
    const auto& [rows, columns] = axes;
    conv::Product product{};
    product.groups = groups_;
    product.height = height;
    product.biases = kNoLayout;
    product.source = image_axes_.layout(source);
    product.source_group = channels * product.source.channel;
    product.source_size = {rows.source_size, columns.source_size};
    // A CPU would rather stride along a row than copy a few channels at a time.
    const int64_t shortest_run = context_.device == Device::cpu ? 8 : 2;
    product.reads_along_depth =
        conv::has_packed_channels(product.source) && channels >= shortest_run ? 1 : 0;

    const Size positions = {ceil_div(rows.size - down.position, rows.spread),
                            ceil_div(columns.size - across.position, columns.spread)};
    product.across = {.count = images_ * positions.rows * positions.columns,
                      .layers = images_,
                      .source_layer = product.source.image,
                      .size = positions,
                      .step = {rows.stride, columns.stride},
                      .start = {down.source, across.source},
                      .has_layers_last = 0};
    product.depth = {.count = channels * down.taps * across.taps,
                     .layers = channels,
                     .source_layer = product.source.channel,
                     .size = {down.taps, across.taps},
                     .step = {rows.source_step, columns.source_step},
                     .start = {},
                     .has_layers_last = product.reads_along_depth};
    return product;
  }

  conv::Matrix image_matrix(const InputView& view, int64_t channels) const {
    const Layout at = image_axes_.layout(view);
    return {0, channels * at.channel, at.channel, at.image, at.row, at.column, at.type};
  }

  const Context& context_;
  Axes forward_;
  bool is_stencil_;
  bool is_channelwise_;
  ImageAxes image_axes_;
  int64_t images_;
  int64_t groups_;
  int64_t inputs_;  // channels in a group
  int64_t outputs_;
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
