// The convolutions and the active-row layer against their references, at awkward sizes, on every
// back end in the build.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "halofuse/halofuse.h"
#include "support/reference.h"
#include "support/sweep.h"

namespace halofuse::test {
namespace {

using std::int64_t;

class LayerSweep : public Sweep {
 protected:
  // Each layer is a function of an input and two parameters.
  using Operands = std::array<Values, 3>;
  using Tensors = std::array<Tensor, 3>;
  using Layer = std::function<Values(const Values&, const Values&, const Values&)>;

  Tensors inputs(const Operands& values, DType dtype) {
    return {input(values[0], dtype), input(values[1], dtype), input(values[2], dtype)};
  }

  Tensors outputs_like(const Tensors& in) { return {output(in[0]), output(in[1]), output(in[2])}; }

  void expect_gradients(const Tensors& gradients, const Layer& layer, const Operands& values,
                        const Values& upstream) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      SCOPED_TRACE(i);
      const auto of_one = [&](const Values& at) {
        Operands moved = values;
        moved[i] = at;
        return std::apply(layer, moved);
      };
      expect_gradient(gradients[i], of_one, values[i], upstream);
    }
  }

  void check_conv2d(const Dims& shape, const Dims& taps, const Conv2dOptions& options) {
    const Layer layer = [&](const auto&... all) { return reference::conv2d(all..., options); };
    const Operands values = {noise(shape), noise(taps), noise({taps[0]})};
    const Tensors in = inputs(values, float_dtype());
    const Conv2dPlan plan(in[0], in[1], in[2], options);
    const Tensor result = output(plan.output());
    plan.forward(in[0], in[1], in[2], result, context());
    expect_values(result, std::apply(layer, values));

    const Values upstream = noise(result.shape);
    const Tensors gradients = outputs_like(in);
    plan.backward(in[0], in[1], input(upstream, result.dtype),
                  {gradients[0], gradients[1], gradients[2]}, context());
    expect_gradients(gradients, layer, values, upstream);
  }

  // A layer with none, some or all of its rows active.
  struct Linear {
    Operands values;
    Values active;
    Values upstream;
  };

  Linear linear() {
    const int64_t samples = one_of({1, 2, 7, 33, 70});
    const int64_t inputs = one_of({1, 3, 16, 17, 65, 131});
    const int64_t outputs = one_of({1, 2, 9, 33, 67});
    const double threshold = one_of({-2.0, 0.0, 0.0, 0.75, 2.0});
    return {{noise({samples, inputs}), noise({outputs, inputs}), noise({outputs})},
            each([=](double draw) { return draw > threshold ? 1.0 : 0.0; }, noise({outputs})),
            noise({samples, outputs})};
  }
};

INSTANTIATE_TEST_SUITE_P(, LayerSweep, testing::ValuesIn(back_ends()), back_end_name);

TEST_P(LayerSweep, DepthwiseConv2d) {
  for_cases(48, [&] {
    const int64_t height = one_of({1, 2, 3, 3, 5, 7, 9});
    const int64_t width = one_of<int64_t>({height, height, 1, 4, 13});
    const bool is_padded = one_of({true, true, false});
    const Dims shape = image_shape(is_padded ? 1 : std::max(height, width));
    Conv2dOptions options;
    options.groups = shape[1];
    if (is_padded) options.padding = {{height / 2, width / 2}};
    check_conv2d(shape, {shape[1], 1, height, width}, options);
  });
}

TEST_P(LayerSweep, GeneralConv2d) {
  for_cases(32, [&] {
    Conv2dOptions options;
    options.stride = {one_of({1, 1, 2}), one_of({1, 1, 3})};
    options.dilation = {one_of({1, 1, 2}), one_of({1, 1, 2})};
    options.padding = {{one_of({0, 1}), one_of({0, 3})}};
    options.groups = one_of({1, 1, 2});
    const Dims taps = {options.groups * one_of({1, 2, 5, 19}), one_of({1, 3, 7}), one_of({1, 2, 3}),
                       one_of({1, 3})};
    const Dims shape = {one_of({1, 2}), options.groups * taps[1], one_of({5, 6, 11}),
                        one_of({5, 9, 19})};
    check_conv2d(shape, taps, options);
  });
}

TEST_P(LayerSweep, StridedDepthwiseConv2d) {
  for_cases(24, [&] {
    Conv2dOptions options;
    options.stride = {one_of({1, 2, 2, 3}), one_of({2, 2, 4})};
    options.dilation = {one_of({1, 1, 2}), one_of({1, 1, 2})};
    options.padding = {{one_of({0, 1}), one_of({0, 3})}};
    options.groups = one_of({1, 3, 17});
    check_conv2d({one_of({1, 2}), options.groups, one_of({5, 6, 19}), one_of({9, 10, 21})},
                 {options.groups, 1, one_of({1, 2, 3}), one_of({1, 3, 5})}, options);
  });
}

TEST_P(LayerSweep, IntegratedConv) {
  for_cases(32, [&] {
    Dims shape = image_shape();
    const Dims taps = {shape[1], one_of({1, 3, 5}), one_of({1, 3, 7})};
    shape[1] *= 2;
    // Half a step off the noise's lattice, no sum meets relu's corner.
    const Values pos_add = each([](double value) { return value + 1.0 / 128; }, noise(taps));
    const Operands values = {noise(shape), pos_add, noise(taps)};
    const Tensors in = inputs(values, float_dtype());
    const IntegratedConvPlan plan(in[0], in[1], in[2]);
    const Tensor result = output(plan.output());
    plan.forward({in[0], in[1], in[2]}, result, context());
    expect_values(result, std::apply(reference::integrated_conv, values));

    const Values upstream = noise(result.shape);
    const Tensors gradients = outputs_like(in);
    plan.backward({in[0], in[1], in[2]}, input(upstream, result.dtype),
                  {gradients[0], gradients[1], gradients[2]}, context());
    expect_gradients(gradients, reference::integrated_conv, values, upstream);
  });
}

TEST_P(LayerSweep, ActiveRowsFromTheMask) {
  for_cases(48, [&] {
    const Linear layer = linear();
    const Tensors in = inputs(layer.values, float_dtype());
    const Tensor active = input(layer.active, DType::boolean);
    const Tensors gradients = outputs_like(in);
    ActiveRowPlan::linear(in[0], in[1], in[2], active)
        .run({input(layer.upstream, in[0].dtype), active, in[0], in[1]},
             {gradients[0], gradients[1], gradients[2]}, context());
    const Layer expected = [&](const auto&... all) {
      return reference::active_linear(all..., layer.active);
    };
    expect_gradients(gradients, expected, layer.values, layer.upstream);
  });
}

// With no products between them, gathering and scattering keep the active rows of the weight.
TEST_P(LayerSweep, ActiveRowsGatheredAndScattered) {
  for_cases(32, [&] {
    const Linear layer = linear();
    const Tensors in = inputs(layer.values, float_dtype());
    const Tensor active = input(layer.active, DType::boolean);
    const Tensor table = output(active_row_table(active), Order::planar);
    list_active_rows(active, table, context());
    const ActiveRowList rows = {table, static_cast<int64_t>(sums(layer.active, {}).data[0])};

    const ActiveRowPlan plan = ActiveRowPlan::linear(in[0], in[1], in[2], active);
    const ActiveRowPacking packing = plan.packing(rows.count, context().device);
    const Tensor packed = output(packing.weight, Order::planar);
    const Tensor bias_sums = output(packing.bias_sums, Order::planar);
    plan.gather(rows, input(layer.upstream, in[0].dtype), output(packing.grad_y, Order::planar),
                in[1], packed, bias_sums, context());
    const Tensors out = outputs_like(in);
    plan.scatter(rows, packed, out[1], bias_sums, out[2], context());

    Values weight = layer.values[1];
    for (int64_t i = 0; i < weight.size(); ++i) {
      weight.data[i] *= layer.active.data[i / weight.shape[1]];
    }
    Values bias(out[2].shape);
    for (int64_t i = 0; i < layer.upstream.size(); ++i) {
      bias.data[i % bias.size()] += layer.upstream.data[i];
    }
    expect_values(out[1], weight);
    expect_values(out[2], bias * layer.active);
  });
}

}  // namespace
}  // namespace halofuse::test
