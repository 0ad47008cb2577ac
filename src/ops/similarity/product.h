// MS-SSIM's product of the scales' means, and the weight that it gives each scale's gradient.
//
// The kernels find a mean as 1 less the mean of 1 - ssim, which suits similar images but leaves an
// absolute error of 1e-7. The product takes a root of each mean and its gradient divides by it, so
// a mean near 0 needs more: a black image against a photograph has 2e-5 at the coarsest scale. Such
// a mean is summed again, as ssim itself, by the exact routine. Only the device knows when that is.
#pragma once

#include "ops/similarity/pyramid.h"

namespace halofuse {
namespace similarity {

// A recount is slow, so the finer scales, which have most of the pixels, get one only when their
// gradient needs it. A small mean at the coarsest, where luminance enters, also moves the value.
template <class Real>
HF_FUNCTION Real recount_limit(bool is_coarsest) {
  return is_coarsest ? Real(1) / 32 : Real(1) / 256;
}

template <class Real>
struct Product {
  Problem<Real> problem;
  int32_t scales;
  int32_t chunks;  // a recount's partial sums for each plane
  Real exponents[kMaxScales];
};

// A result's sums, over its planes, of the product of mean^exponent and of any pixel term's mean.
template <class Real>
struct ProductTerms {
  using Parameters = Product<Real>;

  static HF_FUNCTION Real recounted(HF_CONSTANT Parameters& product,
                                    HF_THREAD const Buffers& buffers, int scale, int64_t plane) {
    const int64_t each =
        product.problem.extents.images * product.problem.extents.channels * product.chunks;
    HF_DEVICE const Real* sums =
        buffer_of<Real>(buffers, kRecounts) + 2 * each * scale + plane * product.chunks;
    Total<Real> similarity = {0, 0};
    Total<Real> weight = {0, 0};
    for (int chunk = 0; chunk < product.chunks; ++chunk) {
      accumulate(similarity, sums[chunk]);
      accumulate(weight, sums[each + chunk]);
    }
    return rounded(similarity) / rounded(weight);
  }

  // Replaces a plane's means, which are `planes` apart, with its score's derivatives by them. A
  // mean at or below 0 makes the product 0, with no gradient. So in the loss the score is then the
  // sum of such means, whose gradient raises them. A NaN stays.
  static HF_FUNCTION Real score(HF_CONSTANT Parameters& product, HF_DEVICE Real* means,
                                int64_t planes, Real weight) {
    Real value = 1;
    Real deficit = 0;
    for (int scale = 0; scale < product.scales; ++scale) {
      const Real mean = means[scale * planes];
      if (mean <= 0 && product.exponents[scale] == 0) continue;
      value *= mean <= 0 ? 0 : exponential(product.exponents[scale] * logarithm(mean));
      deficit += mean <= 0 ? mean : 0;
    }
    const bool is_loss = product.problem.bias == 0;
    for (int scale = 0; scale < product.scales; ++scale) {
      const Real mean = means[scale * planes];
      const Real exponent = product.exponents[scale];
      const Real of_deficit = is_loss && exponent > 0 ? weight : 0;
      means[scale * planes] = mean <= 0 ? of_deficit : weight * value * exponent / mean;
    }
    return is_loss ? value + deficit : value;
  }

  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Parameters& product,
                                    HF_THREAD const Buffers& buffers, int64_t result, int first,
                                    int step) {
    HF_CONSTANT Problem<Real>& problem = product.problem;
    const int64_t planes = problem.extents.images * problem.extents.channels;
    Total<Real> total = {0, 0};
    Total<Real> of_pixels = {0, 0};
    for (int64_t i = first; i < problem.planes_per_result; i += step) {
      const int64_t index = result * problem.planes_per_result + i;
      HF_DEVICE Real* means = buffer_of<Real>(buffers, kScaleValues) + index;
      for (int scale = 0; scale < product.scales; ++scale) {
        if (magnitude(means[scale * planes]) < recount_limit<Real>(scale + 1 == product.scales))
          means[scale * planes] = recounted(product, buffers, scale, index);
      }
      Real weight = -problem.dissimilarity_factor * problem.gain / Real(problem.planes_per_result);
      if (present(problem.upstream)) {
        weight *=
            load<Real>(buffers.at[kUpstream], problem.upstream.type,
                       offset_of(problem.upstream, plane_at(problem.extents, index), 0, 0, 0));
      }
      accumulate(total, score(product, means, planes, weight));
      if (needs_l1(problem)) accumulate(of_pixels, buffer_of<Real>(buffers, kPixelMeans)[index]);
    }
    return {rounded(total), rounded(of_pixels)};
  }

  static HF_FUNCTION void write(HF_CONSTANT Parameters& product, HF_THREAD const Buffers& buffers,
                                int64_t result, Pair<Real> sums) {
    HF_CONSTANT Problem<Real>& problem = product.problem;
    HF_CONSTANT Extents& size = problem.extents;
    const Plane plane = plane_at(size, result * problem.planes_per_result);
    const Real mean = sums.first / Real(problem.planes_per_result);
    const Real pixels = Real(size.slices) * Real(size.rows) * Real(size.columns);
    const Real l1 = sums.second * (pixels * normalisers_of(problem, buffers, result).second);
    HF_UNROLL
    for (int slot = kResult; slot <= kSsimTerm; ++slot) {
      HF_CONSTANT Layout& layout = result_layout(problem, slot);
      if (!present(layout)) continue;
      // 1 - (1 - mean) would lose a small one.
      const Formula<Real> formula = formula_of(problem, slot);
      result_buffer<Real>(buffers, slot)[offset_of(layout, plane, 0, 0, 0)] =
          formula.bias == 0 ? combined(formula, 1 - mean, l1) : mean;
    }
  }
};

// One group a result.
template <class Real>
using Multiply = GroupSums<Real, ProductTerms<Real>>;

}  // namespace similarity
}  // namespace halofuse
