// The textbook formulas, on (N, C, ...) tensors of doubles. They share nothing with the kernels.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "halofuse/conv.h"
#include "halofuse/ssim.h"
#include "values.h"

namespace halofuse::test::reference {

std::vector<double> gaussian(std::int64_t size, double sigma);

// Cross-correlation along one axis. Zero padding reads as `fill`.
Values filter(const Values& image, int axis, const std::vector<double>& taps, Padding padding,
              double fill = 0);

// These take a data range of 1, and a mask of the images' shape.
Values ssim(const Values& x, const Values& y, const Values& mask, const SsimOptions& options);
Values l1_ssim_loss(const Values& x, const Values& y, const Values& mask, double ssim_weight,
                    const SsimOptions& options);
// These two give (N, C).
Values ms_ssim(Values x, Values y, Values mask, const Scales& scales, SsimOptions options);
Values psnr(const Values& x, const Values& y, const Values& mask);

Values ssim_from_moments(const std::vector<Values>& moments, double c1, double c2);

Values conv2d(const Values& input, const Values& weight, const Values& bias,
              const Conv2dOptions& options);
Values integrated_conv(const Values& input, const Values& pos_add, const Values& pos_mul);

// x * transpose(weight) + bias, with zeros in the columns that are not active.
Values active_linear(const Values& x, const Values& weight, const Values& bias,
                     const Values& active);

}  // namespace halofuse::test::reference
