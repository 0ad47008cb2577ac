// SSIM's formula alone, for callers who filter the images themselves.
#pragma once

#include <array>
#include <optional>

#include "halofuse/context.h"
#include "halofuse/tensor.h"

namespace halofuse {

/// mu1 = G*x, mu2 = G*y, xx = G*x^2, xy = G*(xy), mu2_sq = mu2^2 and sigma2_sq = var_y, in that
/// order. They are floating point, and have one shape of at most five axes.
using Moments = std::array<InputView, 6>;

/// Any of the six, each with the shape and dtype of its moment.
using MomentGradients = std::array<std::optional<OutputView>, 6>;

/// The map is float64 if any moment is, and otherwise float32.
void ssim_from_moments(const Moments& moments, double c1, double c2, const OutputView& map,
                       const Context& context = {});

/// The gradients of `sum(upstream * map)`, with the moments taken as independent.
void ssim_from_moments_backward(const Moments& moments, double c1, double c2,
                                const InputView& upstream, const MomentGradients& gradients,
                                const Context& context = {});

}  // namespace halofuse
