#include "ops/conv/conv2d_passes.h"

#include <array>
#include <numeric>
#include <vector>

#include "backends/explain.h"
#include "ops/conv/general.h"
#include "ops/conv/math.h"
#include "ops/conv/passes.h"

namespace halofuse::conv {
namespace {

constexpr ImageAxes kKernelAxes = {.channel = 0, .row = 2, .column = 3};  // of a depthwise weight
constexpr ImageAxes kBiasAxes = {.channel = 0};

// The rows, then the columns.
using Axes = std::array<Axis, 2>;

Axes axes_of(const Conv2dGeometry& geometry) {
  const Conv2dOptions& options = geometry.options;
  Axes axes{};
  for (int i = 0; i < 2; ++i) {
    const auto side = [&](const Dims& shape) { return int32_t(shape[shape.rank() - 2 + i]); };
    axes[i] = {.size = side(geometry.output),
               .source_size = side(geometry.input),
               .taps = side(geometry.weight),
               .stride = int32_t(options.stride[i]),
               .start = -int32_t(options.padding.value_or(std::array<int64_t, 2>{})[i]),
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
class Conv2dRunner {
 public:
  Conv2dRunner(const Conv2dGeometry& geometry, const Context& context)
      : context_(context),
        forward_(axes_of(geometry)),
        is_stencil_(Candidate{context, "conv_stencil"}.needs(
            geometry.is_depthwise,
            "one kernel of at most 63 x 63 for each channel, and a stride and dilation of 1")),
        is_channelwise_(geometry.weight[0] == geometry.options.groups && geometry.weight[1] == 1 &&
                        suits_channelwise(forward_[0], forward_[1], context)),
        image_axes_{.image = geometry.input.rank() - 4,
                    .channel = geometry.input.rank() - 3,
                    .row = geometry.input.rank() - 2,
                    .column = geometry.input.rank() - 1},
        images_(geometry.input.rank() == 4 ? geometry.input[0] : 1),
        groups_(geometry.options.groups),
        inputs_(geometry.weight[1]),
        outputs_(geometry.weight[0] / geometry.options.groups) {}

  void output(const InputView& input, const InputView& weight, const std::optional<InputView>& bias,
              const OutputView& output) const {
    if (is_stencil_) {
      StencilPass pass = stencil_over(input);
      pass.bind(kGains, weight, kKernelAxes);
      if (bias) pass.bind(kBiases, *bias, kBiasAxes);
      pass.bind(kSums, output, image_axes_);
      if (run_filter<Depthwise>(pass, context_)) return;
    }
    filter(forward_, input, weight, 0, bias, output);
  }

  void input_gradient(const InputView& weight, const InputView& upstream,
                      const OutputView& gradient) const {
    if (is_stencil_) {
      StencilPass pass = stencil_over(upstream);
      Stencil& stencil = pass.stencil;
      std::swap(stencil.size, stencil.window_size);
      stencil.top = stencil.taps.rows - 1 - stencil.top;
      stencil.left = stencil.taps.columns - 1 - stencil.left;
      stencil.flipped = 1;
      pass.bind(kGains, weight, kKernelAxes);
      pass.bind(kSums, gradient, image_axes_);
      if (run_filter<Depthwise>(pass, context_)) return;
    }
    filter({transposed(forward_[0]), transposed(forward_[1])}, upstream, weight, 1, std::nullopt,
           gradient);
  }

  void parameter_gradients(const InputView& input, const InputView& upstream,
                           const Conv2dGradients& gradients) const {
    Workspace workspace(context_);
    if (is_stencil_ && gradients.weight) {
      StencilPass pass = stencil_over(input);
      pass.bind(kCentre, upstream, image_axes_);
      if (const auto sums = run_correlation<WeightGradient>(pass, workspace, context_)) {
        return add_parts(*sums, gradients.weight, gradients.bias,
                         index_of_total(pass.stencil, 1, 0), context_,
                         terms_of(forward_, input, upstream));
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
  StencilPass stencil_over(const InputView& window) const {
    const auto& [rows, columns] = forward_;
    StencilPass pass(images_, groups_, {rows.size, columns.size}, {rows.taps, columns.taps});
    pass.stencil.window_size = {rows.source_size, columns.source_size};
    pass.stencil.top = -rows.start;
    pass.stencil.left = -columns.start;
    pass.bind(kWindow, window, image_axes_);
    return pass;
  }

  Channelwise channelwise(const Axes& axes, const InputView& source,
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

  Terms terms_of(const Axes& axes, const InputView& input, const InputView& upstream) const {
    return {channelwise(axes, input, upstream), bytes_of(input), bytes_of(upstream)};
  }

  // The output or the input's gradient. The target's channels are along axis `m_axis` of the
  // weight.
  void filter(const Axes& axes, const InputView& source, const InputView& weight, int m_axis,
              const std::optional<InputView>& bias, const OutputView& target) const {
    const Buffers buffers = {
        {bytes_of(source), bytes_of(weight), bytes_of(bias), bytes_of(target)}};
    if (is_channelwise_) {
      Channelwise pass = channelwise(axes, source, target);
      pass.factors = kKernelAxes.layout(weight);
      pass.biases = kBiasAxes.layout(bias);
      return run_channelwise_filter(pass, buffers, context_);
    }
    const int64_t height = m_axis == 0 ? outputs_ : inputs_;
    const auto run_phases = [&](const Axes& along, Phase down, Phase across) {
      const auto& [rows, columns] = along;
      Product product =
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
      run_product(product, buffers, context_);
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
    const Channelwise pass = channelwise(axes, source, upstream);
    const Buffers buffers = {{bytes_of(source), nullptr, nullptr, bytes_of(upstream)}};
    add_parts(run_channelwise_correlation(pass, buffers, workspace, context_), gradients.weight,
              gradients.bias, start_of_totals(pass), context_, terms_of(axes, source, upstream));
  }

  void weight_gradient(const InputView& input, const InputView& upstream, OutputView gradient,
                       Workspace& workspace) const {
    Product product = product_over(input, inputs_, outputs_, forward_, phase_at(forward_[0], 0),
                                   phase_at(forward_[1], 0));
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
  Product product_over(const InputView& source, int64_t channels, int64_t height, const Axes& axes,
                       Phase down, Phase across) const {
    const auto& [rows, columns] = axes;
    Product product{};
    product.groups = groups_;
    product.height = height;
    product.biases = kNoLayout;
    product.source = image_axes_.layout(source);
    product.source_group = channels * product.source.channel;
    product.source_size = {rows.source_size, columns.source_size};
    // A CPU would rather stride along a row than copy a few channels at a time.
    const int64_t shortest_run = context_.device == Device::cpu ? 8 : 2;
    product.reads_along_depth =
        has_packed_channels(product.source) && channels >= shortest_run ? 1 : 0;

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

  Matrix image_matrix(const InputView& view, int64_t channels) const {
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

void run_conv2d_forward(const Conv2dGeometry& geometry, const InputView& input,
                        const InputView& weight, const std::optional<InputView>& bias,
                        const OutputView& output, const Context& context) {
  Conv2dRunner(geometry, context).output(input, weight, bias, output);
}

void run_conv2d_backward(const Conv2dGeometry& geometry, const InputView& input,
                         const InputView& weight, const InputView& upstream,
                         const Conv2dGradients& gradients, const Context& context) {
  const Conv2dRunner runner(geometry, context);
  runner.parameter_gradients(input, upstream, gradients);
  if (gradients.input) runner.input_gradient(weight, upstream, *gradients.input);
}

}  // namespace halofuse::conv
