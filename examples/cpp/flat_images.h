// Two flat images, whose loss and gradient can be worked out by hand.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <numeric>
#include <vector>

constexpr int kChannels = 3;
constexpr int kHeight = 270;
constexpr int kWidth = 480;
constexpr std::size_t kPixels = std::size_t{kChannels} * kHeight * kWidth;

constexpr float kRender = 0.75F;
constexpr float kTarget = 0.25F;
constexpr double kSsimWeight = 0.2;

// With no variance, SSIM is its luminance term. Brightening every pixel alike changes the loss by
// the sum of the gradient.
inline bool check(const char* where, float loss, const std::vector<float>& gradient) {
  const double x = kRender;
  const double y = kTarget;
  const double below = x * x + y * y + 1e-4;
  const double ssim = (2 * x * y + 1e-4) / below;
  const double expected_loss = (1 - kSsimWeight) * (x - y) + kSsimWeight * (1 - ssim);
  const double expected_sum = (1 - kSsimWeight) - kSsimWeight * 2 * (y - ssim * x) / below;

  const double sum = std::accumulate(gradient.begin(), gradient.end(), 0.0);
  std::printf("%s: loss %.6f (expected %.6f), sum of the gradient %.5f (expected %.5f)\n", where,
              loss, expected_loss, sum, expected_sum);
  return std::abs(loss - expected_loss) < 1e-6 && std::abs(sum - expected_sum) < 1e-4;
}
