// The image operators against their references, at awkward sizes, on every back end in the build.
#include <optional>
#include <vector>

#include "halofuse/halofuse.h"
#include "support/reference.h"
#include "support/sweep.h"

namespace halofuse::test {
namespace {

// The documented bounds for a map and for a gradient.
constexpr double kMapTolerance = 4e-4;
constexpr double kGradientTolerance = 1e-4;

std::int64_t least_side(std::int64_t window, Padding padding) {
  if (padding == Padding::valid) return window;
  return padding == Padding::reflect ? window / 2 + 1 : 1;
}

class ImageSweep : public Sweep {
 protected:
  // Two similar images that are nowhere equal, their gradients, and perhaps a mask.
  struct Pair {
    Tensor x, y, grad_x;
    std::optional<Tensor> grad_y, mask;
    Values weights;
  };
  using OfPair = std::function<Values(const Values& x, const Values& y, const Values& mask)>;

  Padding padding() {
    return one_of({Padding::valid, Padding::zeros, Padding::reflect, Padding::replicate});
  }

  SsimOptions ssim_options(std::initializer_list<std::int64_t> windows) {
    SsimOptions options;
    options.window.size = one_of(windows);
    options.window.sigma = static_cast<double>(options.window.size) / 7;
    options.padding = padding();
    options.reduction =
        one_of({Reduction::mean, Reduction::image, Reduction::channel, Reduction::none});
    return options;
  }

  Pair pair(const Dims& shape) {
    const DType dtype = float_dtype();
    const Values first = noise(shape, 0, 0.75);
    const Values second = each(std::plus(), first, noise(shape, 1.0 / 64, 0.125));
    Pair pair = {input(first, dtype),
                 input(second, one_of({dtype, dtype, dtype, DType::uint8, DType::uint16})),
                 output({dtype, shape}),
                 std::nullopt,
                 std::nullopt,
                 Values(shape, 1)};
    if (is_floating(pair.y.dtype) && by_chance()) pair.grad_y = output(pair.y);
    if (one_of({true, false, false})) {
      Values weights = each([](double w) { return std::max(w, 0.0); }, noise(shape, -0.25, 1));
      // PSNR is infinite for a plane that is wholly hidden.
      for (std::int64_t i = 0; i < weights.size(); i += weights.step(1)) weights.data[i] = 1;
      pair.mask = input(weights, one_of({DType::boolean, DType::float32, DType::float16}));
      pair.weights = read(*pair.mask);
    }
    return pair;
  }

  void expect_gradients(const Pair& pair, const OfPair& expected, const Values& upstream) {
    const Values x = read(pair.x);
    const Values y = read(pair.y);
    const auto of_x = [&](const Values& at) { return expected(at, y, pair.weights); };
    const auto of_y = [&](const Values& at) { return expected(x, at, pair.weights); };
    expect_gradient(pair.grad_x, of_x, x, upstream, kGradientTolerance);
    if (pair.grad_y) expect_gradient(*pair.grad_y, of_y, y, upstream, kGradientTolerance);
  }

  // The value alone and the value with its gradients come from different kernels.
  void check(const SsimPlan& plan, const Pair& pair, const OfPair& expected) {
    const Values value = expected(read(pair.x), read(pair.y), pair.weights);
    const double tolerance = value.shape.rank() > 2 ? kMapTolerance : 1e-5;
    const Tensor alone = output(plan.result());
    plan.run({pair.x, pair.y, pair.mask}, {alone}, context());
    expect_values(alone, value, tolerance);

    const Values upstream = noise(value.shape, 0.5, 2);
    const Tensor result = output(plan.result());
    plan.run({pair.x, pair.y, pair.mask, std::nullopt, input(upstream, result.dtype)},
             {result, std::nullopt, std::nullopt, pair.grad_x, pair.grad_y}, context());
    expect_values(result, value, tolerance);
    expect_gradients(pair, expected, upstream);
  }

  void check_ssim(const Pair& images, const SsimOptions& options) {
    check(SsimPlan::ssim(images.x, images.y, options), images,
          [&](const auto&... all) { return reference::ssim(all..., options); });
  }
};

INSTANTIATE_TEST_SUITE_P(, ImageSweep, testing::ValuesIn(back_ends()), back_end_name);

TEST_P(ImageSweep, Ssim) {
  for_cases(64, [&] {
    const SsimOptions options = ssim_options({3, 5, 7, 9, 11, 11, 11, 13, 21});
    check_ssim(pair(image_shape(least_side(options.window.size, options.padding))), options);
  });
}

TEST_P(ImageSweep, SsimWithTheWidestWindow) {
  for_cases(8, [&] {
    const SsimOptions options = ssim_options({63});
    const std::int64_t least = least_side(63, options.padding);
    check_ssim(pair({1, one_of({1, 2}), least + one_of({0, 3}), least + one_of({0, 17})}), options);
  });
}

TEST_P(ImageSweep, SsimOfVolumes) {
  for_cases(16, [&] {
    SsimOptions options = ssim_options({3, 5, 11});
    options.volumes = true;
    const std::int64_t least = least_side(options.window.size, options.padding);
    const auto side = [&] { return least + one_of({0, 1, 6}); };
    check_ssim(pair({1, one_of({1, 2}), side(), side(), side() + one_of({0, 16})}), options);
  });
}

TEST_P(ImageSweep, L1SsimLoss) {
  for_cases(48, [&] {
    SsimOptions options = ssim_options({3, 7, 11, 11});
    if (options.padding == Padding::valid) options.reduction = Reduction::mean;
    const Pair images = pair(image_shape(least_side(options.window.size, options.padding)));
    check(SsimPlan::l1_ssim_loss(images.x, images.y, 0.3, options), images,
          [&](const auto&... all) { return reference::l1_ssim_loss(all..., 0.3, options); });
  });
}

TEST_P(ImageSweep, MsSsim) {
  for_cases(24, [&] {
    SsimOptions options = ssim_options({3, 5});
    options.reduction = Reduction::channel;
    const Scales scales = {{0.3, 0.5, 0.2}};
    const Pair images = pair(image_shape(4 * least_side(options.window.size, options.padding) - 3));
    check(SsimPlan::ms_ssim(images.x, images.y, scales, options), images,
          [&](const auto&... all) { return reference::ms_ssim(all..., scales, options); });
  });
}

TEST_P(ImageSweep, Psnr) {
  for_cases(48, [&] {
    const Pair images = pair(image_shape());
    const PsnrPlan plan(images.x, images.y, {std::nullopt, Reduction::channel});
    const PsnrInputs inputs = {images.x, images.y, images.mask};
    const Tensor result = output(plan.result());
    const Tensor errors = output(plan.errors());
    plan.run(inputs, result, errors, context());
    expect_values(result, reference::psnr(read(images.x), read(images.y), images.weights));

    const Values upstream = noise(result.shape);
    plan.run_backward(inputs, errors, input(upstream, result.dtype), images.grad_x, images.grad_y,
                      context());
    expect_gradients(images, reference::psnr, upstream);
  });
}

TEST_P(ImageSweep, Filters) {
  for_cases(64, [&] {
    const FilterOptions options = {padding()};
    const std::int64_t height = one_of({1, 3, 5, 11, 17});
    const std::int64_t width = one_of({1, 3, 7, 11, 17});
    const bool blurs = by_chance();
    const auto taps_y = blurs ? reference::gaussian(height, 2) : noise({height}).data;
    const auto taps_x = blurs ? reference::gaussian(width, 1) : noise({width}).data;
    const auto expected = [&](const Values& at) {
      return reference::filter(reference::filter(at, 2, taps_y, options.padding), 3, taps_x,
                               options.padding);
    };
    const Values image = noise(image_shape(least_side(std::max(height, width), options.padding)));
    const Tensor x = input(image, float_dtype());
    const FilterPlan plan = blurs ? FilterPlan::gaussian_blur(x, {2, height}, {1, width}, options)
                                  : FilterPlan::separable_filter(x, taps_y, taps_x, options);
    const Tensor result = output(plan.result());
    plan.run(x, result, context());
    expect_values(result, expected(image));

    const Values upstream = noise(result.shape);
    const Tensor gradient = output(x);
    plan.run_adjoint(input(upstream, x.dtype), gradient, context());
    expect_gradient(gradient, expected, image, upstream);
  });
}

TEST_P(ImageSweep, SsimFromMoments) {
  for_cases(24, [&] {
    const TensorSpec spec = {float_dtype(), image_shape()};
    std::vector<Values> values;
    std::vector<Tensor> moments;
    std::vector<Tensor> gradients;
    for (const double least : {0.0, 0.0, 0.5, 0.0, 0.25, 0.0}) {  // Denominators stay positive.
      values.push_back(noise(spec.shape, least, least + 0.5));
      moments.push_back(input(values.back(), spec.dtype));
      gradients.push_back(output(spec));
    }
    const Moments all = {moments[0], moments[1], moments[2], moments[3], moments[4], moments[5]};
    const Tensor map =
        output({spec.dtype == DType::float64 ? spec.dtype : DType::float32, spec.shape});
    ssim_from_moments(all, 0.01, 0.02, map, context());
    expect_values(map, reference::ssim_from_moments(values, 0.01, 0.02));

    const Values upstream = noise(spec.shape);
    MomentGradients wanted;
    std::copy(gradients.begin(), gradients.end(), wanted.begin());
    ssim_from_moments_backward(all, 0.01, 0.02, input(upstream, map.dtype), wanted, context());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto of_one = [&](const Values& at) {
        std::vector<Values> moved = values;
        moved[i] = at;
        return reference::ssim_from_moments(moved, 0.01, 0.02);
      };
      expect_gradient(gradients[i], of_one, values[i], upstream);
    }
  });
}

TEST_P(ImageSweep, Rescale) {
  for_cases(32, [&] {
    Values values = noise(image_shape());
    const Values factors = noise({values.shape[0], values.shape[1], 1, 1});
    const Tensor tensor = output({float_dtype(), values.shape},
                                 one_of({Order::planar, Order::interleaved, Order::transposed}));
    tensor.array->write(values);
    rescale(tensor, input(factors, DType::float32), 3, context());
    const std::int64_t plane = values.step(1);
    for (std::int64_t i = 0; i < values.size(); ++i) values.data[i] *= 3 * factors.data[i / plane];
    expect_values(tensor, values);
  });
}

}  // namespace
}  // namespace halofuse::test
