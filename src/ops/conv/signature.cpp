// The convolutions, as every front end calls them.
#include "core/declare.h"
#include "halofuse/conv.h"

namespace halofuse {
namespace {

constexpr Choice kSlopes[] = {{"zero", 0}, {"one", 1}};

bool is_channels_last(const InputView& view) {
  const Dims& strides = view.strides;
  return strides.rank() == 4 && strides[1] > 0 && strides[1] <= strides[3] &&
         strides[1] < strides[2];
}

class Conv2d {
 public:
  static constexpr std::string_view kName = "conv2d";
  static constexpr Pass kLastPass = Pass::backward;

  using Options = Conv2dOptions;

  struct Tensors {
    InputView input = unbound();
    InputView weight = unbound();
    std::optional<InputView> bias, upstream;
    std::optional<OutputView> output;
    Conv2dGradients gradients;
  };

  static void declare(auto& list, Options& options, Tensors& tensors) {
    list.tensor("input", tensors.input, Role::other, &tensors.gradients.input);
    list.tensor("weight", tensors.weight, Role::other, &tensors.gradients.weight);
    list.tensor("bias", tensors.bias, Role::other, &tensors.gradients.bias);
    list.option("stride", options.stride);
    list.option("padding", options.padding);
    list.option("dilation", options.dilation);
    list.option("groups", options.groups);

    list.output("output", tensors.output);
    list.upstream(tensors.upstream);
  }

  Conv2d(const Options& options, const Tensors& t, Planner& planner)
      : plan_(t.input, t.weight, t.bias, options) {
    std::vector<int> order = {0, 1, 2};
    if (t.input.shape.rank() == 4) {
      const bool is_last = is_channels_last(t.input) || is_channels_last(t.weight);
      order = is_last ? std::vector{0, 2, 3, 1} : std::vector{0, 1, 2, 3};
    }
    planner.output("output", plan_.output().dtype, plan_.output_rule(), order);
  }

  void run(const Tensors& t, const Context& context) const {
    if (t.output) plan_.forward(t.input, t.weight, t.bias, *t.output, context);
    if (t.upstream) plan_.backward(t.input, t.weight, *t.upstream, t.gradients, context);
  }

 private:
  Conv2dPlan plan_;
};

class IntegratedConv {
 public:
  static constexpr std::string_view kName = "integrated_conv";
  static constexpr Pass kLastPass = Pass::backward;

  struct Options {
    SlopeAtZero slope = SlopeAtZero::zero;
  };

  struct Tensors {
    IntegratedConvInputs in = {unbound(), unbound(), unbound()};
    std::optional<InputView> upstream;
    std::optional<OutputView> output;
    IntegratedConvGradients gradients;
  };

  static void declare(auto& list, Options& options, Tensors& tensors) {
    list.tensor("input", tensors.in.input, Role::other, &tensors.gradients.input);
    list.tensor("pos_add", tensors.in.pos_add, Role::other, &tensors.gradients.pos_add);
    list.tensor("pos_mul", tensors.in.pos_mul, Role::other, &tensors.gradients.pos_mul);
    list.option("slope_at_zero", options.slope, kSlopes);

    list.output("output", tensors.output);
    list.upstream(tensors.upstream);
  }

  IntegratedConv(const Options& options, const Tensors& t, Planner& planner)
      : plan_(t.in.input, t.in.pos_add, t.in.pos_mul), slope_(options.slope) {
    planner.output("output", plan_.output().dtype, plan_.output_rule());
  }

  void run(const Tensors& t, const Context& context) const {
    if (t.output) plan_.forward(t.in, *t.output, context);
    if (t.upstream) plan_.backward(t.in, *t.upstream, t.gradients, context, slope_);
  }

 private:
  IntegratedConvPlan plan_;
  SlopeAtZero slope_;
};

}  // namespace

const Signature& conv2d_signature() { return signature_of<Conv2d>(); }

const Signature& integrated_conv_signature() { return signature_of<IntegratedConv>(); }

}  // namespace halofuse
