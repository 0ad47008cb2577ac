#include "reference.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

namespace halofuse::test::reference {
namespace {

using std::int64_t;

// Where a position along a padded axis reads from; negative for zero padding.
int64_t source_of(int64_t position, int64_t size, Padding padding) {
  if (position >= 0 && position < size) return position;
  if (padding == Padding::replicate) return std::clamp<int64_t>(position, 0, size - 1);
  if (padding == Padding::reflect) return position < 0 ? -position : 2 * (size - 1) - position;
  return -1;
}

// Element i of the result is the taps' sum from element i * stride + start of the padded axis on.
Values slide(const Values& image, int axis, const std::vector<double>& taps, int64_t length,
             int64_t stride, int64_t start, Padding padding, double fill) {
  Dims shape = image.shape;
  shape[axis] = length;
  Values result(shape);
  const int64_t size = image.shape[axis];
  const int64_t step = image.step(axis);
  for (int64_t i = 0; i < result.size(); ++i) {
    const double* line = &image.data[i / step / length * size * step + i % step];
    int64_t position = i / step % length * stride + start;
    double sum = 0;
    for (const double tap : taps) {
      const int64_t source = source_of(position++, size, padding);
      sum += tap * (source < 0 ? fill : line[source * step]);
    }
    result.data[i] = sum;
  }
  return result;
}

Values blur(Values image, const std::vector<double>& taps, Padding padding, double fill = 0) {
  for (int axis = 2; axis < image.shape.rank(); ++axis) {
    image = filter(image, axis, taps, padding, fill);
  }
  return image;
}

Values halved(Values image) {
  for (const int axis : {2, 3}) {
    image =
        slide(image, axis, {0.5, 0.5}, (image.shape[axis] + 1) / 2, 2, 0, Padding::replicate, 0);
  }
  return image;
}

Values quotient(const Values& above, const Values& below) {
  return each([](double a, double b) { return b > 0 ? a / b : 0; }, above, below);
}

// The weighted mean, which is 0 where nothing has any weight.
Values reduced(const Values& values, const Values& weights, Reduction reduction) {
  Dims shape = reduction == Reduction::none ? values.shape : Dims{};
  if (reduction == Reduction::image) shape = {values.shape[0]};
  if (reduction == Reduction::channel) shape = {values.shape[0], values.shape[1]};
  return quotient(sums(values * weights, shape), sums(weights, shape));
}

Values similarity(const Values& x, const Values& y, const Values& mask, const SsimOptions& options,
                  bool with_luminance) {
  const std::vector<double> taps = gaussian(options.window.size, *options.window.sigma);
  std::vector<double> centre(taps.size());
  centre[taps.size() / 2] = 1;
  const Values coverage = blur(mask, taps, options.padding, 1);
  const auto mean = [&](const Values& values) {
    return quotient(blur(mask * values, taps, options.padding), coverage);
  };
  const double c1 = options.k1 * options.k1;
  const double c2 = options.k2 * options.k2;
  const Values dissimilarity = each(
      [&](double mx, double my, double xx, double yy, double xy) {
        const double luminance = (2 * mx * my + c1) / (mx * mx + my * my + c1);
        const double contrast = (2 * (xy - mx * my) + c2) / (xx - mx * mx + yy - my * my + c2);
        return 1 - contrast * (with_luminance ? luminance : 1);
      },
      mean(x), mean(y), mean(x * x), mean(y * y), mean(x * y));
  return each([](double value) { return 1 - value; },
              reduced(dissimilarity, blur(mask, centre, options.padding), options.reduction));
}

// Calls visit(n, c, h, w, element) for each element of a tensor of four axes.
template <class Visit>
Values generate(const Dims& shape, const Visit& visit) {
  Values result(shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t plane = i / shape[3] / shape[2];
    visit(plane / shape[1], plane % shape[1], i / shape[3] % shape[2], i % shape[3],
          result.data[i]);
  }
  return result;
}

double pixel_or_zero(const Values& image, int64_t n, int64_t c, int64_t h, int64_t w) {
  const Dims& shape = image.shape;
  if (h < 0 || h >= shape[2] || w < 0 || w >= shape[3]) return 0;
  return image.data[((n * shape[1] + c) * shape[2] + h) * shape[3] + w];
}

}  // namespace

std::vector<double> gaussian(int64_t size, double sigma) {
  std::vector<double> taps;
  for (int64_t i = -(size / 2); i <= size / 2; ++i) {
    taps.push_back(std::exp(static_cast<double>(-i * i) / (2 * sigma * sigma)));
  }
  const double total = std::accumulate(taps.begin(), taps.end(), 0.0);
  for (double& tap : taps) tap /= total;
  return taps;
}

Values filter(const Values& image, int axis, const std::vector<double>& taps, Padding padding,
              double fill) {
  const auto radius = static_cast<int64_t>(taps.size() / 2);
  const int64_t margin = padding == Padding::valid ? radius : 0;
  return slide(image, axis, taps, image.shape[axis] - 2 * margin, 1, margin - radius, padding,
               fill);
}

Values ssim(const Values& x, const Values& y, const Values& mask, const SsimOptions& options) {
  return similarity(x, y, mask, options, true);
}

Values l1_ssim_loss(const Values& x, const Values& y, const Values& mask, double ssim_weight,
                    const SsimOptions& options) {
  const Values distance = each([](double a, double b) { return std::abs(a - b); }, x, y);
  return each([=](double l1, double s) { return (1 - ssim_weight) * l1 + ssim_weight * (1 - s); },
              reduced(distance, mask, options.reduction), ssim(x, y, mask, options));
}

Values ms_ssim(Values x, Values y, Values mask, const Scales& scales, SsimOptions options) {
  options.reduction = Reduction::channel;
  Values product({x.shape[0], x.shape[1]}, 1);
  for (const double& weight : scales.weights) {
    const Values term = similarity(x, y, mask, options, &weight == &scales.weights.back());
    product = product * each([=](double t) { return std::pow(std::max(t, 0.0), weight); }, term);
    const Values pooled = halved(mask);
    x = quotient(halved(mask * x), pooled);
    y = quotient(halved(mask * y), pooled);
    mask = pooled;
  }
  return product;
}

Values psnr(const Values& x, const Values& y, const Values& mask) {
  const Values errors = each([](double a, double b) { return (a - b) * (a - b); }, x, y);
  return each([](double error) { return -10 * std::log10(error); },
              reduced(errors, mask, Reduction::channel));
}

Values ssim_from_moments(const std::vector<Values>& moments, double c1, double c2) {
  return each(
      [=](double mu1, double mu2, double xx, double xy, double mu2_sq, double sigma2_sq) {
        return (2 * mu1 * mu2 + c1) * (2 * (xy - mu1 * mu2) + c2) /
               ((mu1 * mu1 + mu2_sq + c1) * (xx - mu1 * mu1 + sigma2_sq + c2));
      },
      moments[0], moments[1], moments[2], moments[3], moments[4], moments[5]);
}

Values conv2d(const Values& input, const Values& weight, const Values& bias,
              const Conv2dOptions& options) {
  const Dims& taps = weight.shape;
  const auto &stride = options.stride, &padding = *options.padding, &dilation = options.dilation;
  Dims shape = {input.shape[0], taps[0], 0, 0};
  for (const int i : {0, 1}) {
    const int64_t reach = dilation[i] * (taps[2 + i] - 1) + 1;
    shape[2 + i] = (input.shape[2 + i] + 2 * padding[i] - reach) / stride[i] + 1;
  }
  return generate(shape, [&](int64_t n, int64_t out, int64_t h, int64_t w, double& sum) {
    const double* tap = &weight.data[out * weight.step(0)];
    const int64_t first = out / (taps[0] / options.groups) * taps[1];
    sum = bias.data[out];
    for (int64_t c = first; c < first + taps[1]; ++c) {
      for (int64_t i = 0; i < taps[2]; ++i) {
        for (int64_t j = 0; j < taps[3]; ++j) {
          sum += *tap++ * pixel_or_zero(input, n, c, h * stride[0] - padding[0] + i * dilation[0],
                                        w * stride[1] - padding[1] + j * dilation[1]);
        }
      }
    }
  });
}

Values integrated_conv(const Values& input, const Values& pos_add, const Values& pos_mul) {
  const Dims& taps = pos_add.shape;
  const Dims shape = {input.shape[0], taps[0], input.shape[2], input.shape[3]};
  return generate(shape, [&](int64_t n, int64_t c, int64_t h, int64_t w, double& sum) {
    const double dest = pixel_or_zero(input, n, taps[0] + c, h, w);
    int64_t tap = c * pos_add.step(0);
    for (int64_t i = h - taps[1] / 2; i <= h + taps[1] / 2; ++i) {
      for (int64_t j = w - taps[2] / 2; j <= w + taps[2] / 2; ++j, ++tap) {
        const double src = pixel_or_zero(input, n, c, i, j);
        sum += pos_mul.data[tap] * std::max(src + dest + pos_add.data[tap], 0.0);
      }
    }
  });
}

Values active_linear(const Values& x, const Values& weight, const Values& bias,
                     const Values& active) {
  const int64_t inputs = weight.shape[1];
  const int64_t outputs = weight.shape[0];
  Values y({x.shape[0], outputs});
  for (int64_t i = 0; i < y.size(); ++i) {
    const int64_t out = i % outputs;
    if (active.data[out] == 0) continue;
    const auto row = x.data.begin() + i / outputs * inputs;
    y.data[i] =
        std::inner_product(row, row + inputs, weight.data.begin() + out * inputs, bias.data[out]);
  }
  return y;
}

}  // namespace halofuse::test::reference
