// One call, as every kernel on every back end receives it.
#pragma once

#include "ops/similarity/compositing/steps.h"
#include "ops/similarity/math.h"
#include "ops/similarity/penalty.h"
#include "portable/border.h"
#include "portable/layout.h"
#include "portable/mask.h"
#include "portable/sums.h"

namespace halofuse {
namespace similarity {

HF_CONSTEXPR int kMaxWindow = 63;

enum Slot : int32_t {
  kX,
  kY,
  kMask,
  kDataRange,
  kUpstream,
  kResult,
  kL1Term,
  kSsimTerm,
  kGradX,
  kGradY,
  kPixelWeight,
  kAdjusted,
  kErrorMap,
  kGradWeight,
  kGradAdjusted,
  kPartials,    // three PartialSums: of 1 - ssim, of |x - y| / data_range, and of the doubt
  kSurvey,      // (SurveyField, plane, chunk)
  kMaskTotals,  // (result, 2): the mask's sums over window centres and over pixels
  kFieldsIn,    // these two pass between kernels, in a layout that is their schedule's
  kFieldsOut,
  kAlpha,
  kTargetAlpha,
  kBackground,
  kColorMatrix,
  kColorOffset,
};

// Those that can have a gradient.
enum Image : int32_t { kImageX, kImageY, kImageAdjusted };

// A span of one axis, inside the image.
struct Span {
  int first;
  int count;
};

HF_FUNCTION Span clipped_span(int first, int count, int size) {
  const int begin = min(max(first, 0), size - 1);
  return {begin, max(min(first + count, size) - begin, 1)};
}

// An axis cut into parts. The first `longer` of them have one position more than `length`.
struct EvenSplit {
  int32_t parts;
  int32_t length;
  int32_t longer;
};

HF_FUNCTION EvenSplit split(int length, int parts) {
  return {parts, length / parts, length % parts};
}

HF_FUNCTION Span part_of(HF_CONSTANT EvenSplit& split, int index) {
  return {index * split.length + min(index, +split.longer),
          split.length + (index < split.longer ? 1 : 0)};
}

// What a survey of the mask records for each chunk of a plane.
enum SurveyField : int32_t { kMaskOverCentres, kMaskOverPixels };

// An array of sums in a buffer, with `per_plane` of them for each plane in turn.
struct PartialSums {
  int64_t first;
  int64_t per_plane;
};

// A window along one axis.
template <class Real>
struct AxisWindow {
  int32_t radius;
  int32_t margin;  // how far from the edge the first window centre is
  int32_t is_box;  // whether the taps are equal, but for their rounding
  Real taps[kMaxWindow];
  Real residues[sizeof(Real) == 4 ? kMaxWindow : 1];  // what each float lacks of its true tap
};

// Some taps in the order of a filter's adjoint.
template <class Real>
struct Flipped {
  HF_CONSTANT Real* last;

  HF_FUNCTION Real operator[](int k) const { return last[-k]; }
};

template <class Real>
HF_FUNCTION Flipped<Real> flipped(HF_CONSTANT Real* taps, int radius) {
  return {&taps[radius + radius]};
}

// An image's has one tap along the slices.
template <class Real>
struct Window {
  AxisWindow<Real> slices;
  AxisWindow<Real> rows;
  AxisWindow<Real> columns;
};

// The constants of local correlation. With V = max(variance, least_variance) + eps for each image,
// a window's score is (covariance^2 + numerator_eps) / (Vx Vy + denominator_eps); or, unless it is
// `squared`, covariance / sqrt(Vx Vy).
template <class Real>
struct Correlation {
  Real eps;
  Real least_variance;
  Real numerator_eps;
  Real denominator_eps;
  int32_t squared;
};

// Each window has a term: its 1 - ssim or, if the call `correlates`, its score. Sums and results
// call either the dissimilarity.
//
// If only y wants a gradient the images are swapped, so grad_y implies grad_x; but not beside an
// adjusted image or compositing, with which the result is not symmetric.
template <class Real>
struct Problem {
  Extents extents;
  Layout x;
  Layout y;
  Layout mask;
  Layout data_range;
  Layout upstream;
  Layout result;
  Layout l1_term;
  Layout ssim_term;
  Layout grad_x;
  Layout grad_y;
  Layout multiplier;  // a mask that multiplies the images, in the slot of one that hides pixels
  Layout pixel_weight;
  Layout adjusted;
  Layout error_map;
  Layout grad_weight;
  Layout grad_adjusted;
  Layout derivatives;  // of the first of the three, which take the slot kGradX
  int64_t derivative_stride;
  Compositing<Real> compositing;

  PartialSums dissimilarity_sums;
  PartialSums l1_sums;
  PartialSums doubts;
  int64_t planes_per_result;
  int64_t first_result;
  int32_t survey_chunks;
  int32_t writes_map;
  int32_t totals_centres;  // whether the mask's sum divides that of 1 - ssim
  int32_t totals_pixels;   // and that of the pixel term

  Border border;
  int32_t is_square;  // whether these are images, with the same 3 or more taps along both axes
  int32_t radius;     // these two are a square window's
  int32_t margin;
  int32_t correlates;
  int32_t rescales_x;  // an integer image beside one of another dtype
  int32_t rescales_y;
  int32_t adjusts_luminance;
  int32_t composites;
  int32_t selects;  // these two and pixel_eps are the Penalty's
  PenaltyKind pixel_loss;

  Real mixing;  // see shifted_sum
  Real range;   // unless data_range is present
  Real k1;
  Real k2;
  Real pixel_eps;
  Real bias;  // these three are the result's Formula
  Real l1_factor;
  Real dissimilarity_factor;
  Real gain;
  Real inverse_centres;  // one over the number of terms in an unmasked result; 1 for a map
  Real inverse_pixels;
  Correlation<Real> correlation;
  Window<Real> window;
};

// Any other call takes the schedule of volume/.
template <class Real>
HF_FUNCTION bool is_square_ssim(HF_CONSTANT Problem<Real>& problem) {
  return problem.is_square != 0 && problem.correlates == 0;
}

// Takes back a term, or a mean of them, that rounding has left beyond its bounds. A NaN stays.
template <class Real>
HF_FUNCTION Real bounded(HF_CONSTANT Problem<Real>& problem, Real term) {
  if (problem.correlates == 0) return not_negative(term);
  return term < -1 ? Real(-1)
                   : (term > 1 && problem.correlation.numerator_eps == 0 ? Real(1) : term);
}

HF_FUNCTION bool is_centre(int index, int size, int margin) {
  return within(index - margin, size - 2 * margin);
}

// Whether the call has any of what trainers add to the loss.
template <class Real>
HF_FUNCTION bool has_extras(HF_CONSTANT Problem<Real>& problem) {
  return present(problem.multiplier) || present(problem.pixel_weight) ||
         present(problem.adjusted) || present(problem.error_map) || problem.composites != 0 ||
         problem.pixel_loss != kL1;
}

template <class Real>
HF_FUNCTION bool has_survey(HF_CONSTANT Problem<Real>& problem) {
  return problem.totals_centres != 0 || problem.totals_pixels != 0;
}

template <class Real>
HF_FUNCTION HF_CONSTANT Layout& surveyed_mask(HF_CONSTANT Problem<Real>& problem) {
  return present(problem.mask) ? problem.mask : problem.multiplier;
}

// Whether an image has one. The weights' gradient needs only the windows' values.
template <class Real>
HF_FUNCTION bool has_gradient(HF_CONSTANT Problem<Real>& problem) {
  return present(problem.grad_x) || present(problem.grad_y) || present(problem.grad_adjusted);
}

template <class Real>
HF_FUNCTION bool has_float64_image(HF_CONSTANT Problem<Real>& problem) {
  return problem.x.type == kFloat64 || problem.y.type == kFloat64;
}

template <class Real>
HF_FUNCTION HF_CONSTANT Layout& gradient_layout(HF_CONSTANT Problem<Real>& problem, Image image) {
  return image == kImageX ? problem.grad_x
                          : (image == kImageY ? problem.grad_y : problem.grad_adjusted);
}

HF_FUNCTION Slot gradient_slot(Image image) {
  return image == kImageX ? kGradX : (image == kImageY ? kGradY : kGradAdjusted);
}

// The constant slope for y is last, so that it can be left out.
template <class Real>
HF_FUNCTION int slope_count(HF_CONSTANT Problem<Real>& problem) {
  return 3 + problem.adjusts_luminance + (present(problem.grad_y) ? 1 : 0);
}

// Channels that share their weights also share the weights' gradient. One group of threads then
// takes them all in turn, which fixes the order of that sum and needs no memory for its terms.
template <class Real>
HF_FUNCTION int64_t channels_in_turn(HF_CONSTANT Problem<Real>& problem) {
  const bool share = present(problem.grad_weight) && problem.grad_weight.channel == 0;
  return share ? problem.extents.channels : 1;
}

// Whether the weights' gradient already holds the terms of an earlier channel.
template <class Real>
HF_FUNCTION bool follows_a_channel(HF_CONSTANT Problem<Real>& problem, Plane plane) {
  return problem.grad_weight.channel == 0 && plane.channel > 0;
}

template <class Real>
HF_FUNCTION bool needs_l1(HF_CONSTANT Problem<Real>& problem) {
  return problem.l1_factor != 0 || present(problem.l1_term);
}

template <class Real>
HF_FUNCTION Real range_of(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                          Plane plane) {
  return present(problem.data_range) ? load<Real>(buffers.at[kDataRange], problem.data_range.type,
                                                  plane.image * problem.data_range.image)
                                     : problem.range;
}

template <class Real>
HF_FUNCTION Stabilisers<Real> stabilisers_of(HF_CONSTANT Problem<Real>& problem, Real range) {
  const Real luminance = problem.k1 * range;
  const Real contrast = problem.k2 * range;
  return {2 * luminance * luminance, 2 * contrast * contrast};
}

// What one window's `slopes_of` and one pixel's `l1_gradient` are weighted by, before the mask and
// any upstream map.
template <class Real>
struct Weights {
  Real ssim;
  Real l1;
};

// The gradient of a pixel's weight is these times its window's 1 - ssim and its |x - y|.
template <class Real>
HF_FUNCTION Formula<Real> weight_slopes(Weights<Real> weights) {
  return {0, weights.l1, weights.ssim * Real(-0.25F)};
}

// One over the total weights of the centres and of the pixels in a result. An empty mask gives 0.
template <class Real>
HF_FUNCTION Pair<Real> normalisers_of(HF_CONSTANT Problem<Real>& problem,
                                      HF_THREAD const Buffers& buffers, int64_t result) {
  if (!has_survey(problem)) return {problem.inverse_centres, problem.inverse_pixels};
  const Real centres = buffer_of<Real>(buffers, kMaskTotals)[2 * result];
  const Real pixels = buffer_of<Real>(buffers, kMaskTotals)[2 * result + 1];
  return {problem.totals_centres == 0 ? problem.inverse_centres : (centres == 0 ? 0 : 1 / centres),
          problem.totals_pixels == 0 ? problem.inverse_pixels : (pixels == 0 ? 0 : 1 / pixels)};
}

template <class Real>
HF_FUNCTION Pair<Real> normalisers_of(HF_CONSTANT Problem<Real>& problem,
                                      HF_THREAD const Buffers& buffers, Plane plane) {
  const int64_t result =
      has_survey(problem) ? index_of(problem.extents, plane) / problem.planes_per_result : 0;
  return normalisers_of(problem, buffers, result);
}

template <class Real>
HF_FUNCTION Weights<Real> weights_of(HF_CONSTANT Problem<Real>& problem,
                                     HF_THREAD const Buffers& buffers, Plane plane, Real range) {
  Real factor = problem.gain;
  if (present(problem.upstream) && !problem.writes_map) {
    // It has the result's type, which stays float32 where the CPU repeats a plane in float64.
    const int64_t at = offset_of(problem.upstream, plane, 0, 0, 0);
    factor *= problem.upstream.type == kFloat32 ? Real(buffer_of<float>(buffers, kUpstream)[at])
                                                : buffer_of<Real>(buffers, kUpstream)[at];
  }
  const Pair<Real> normalisers = normalisers_of(problem, buffers, plane);
  return {-4 * problem.dissimilarity_factor * factor * normalisers.first,
          problem.l1_factor * factor * normalisers.second / range};
}

// How much a position counts: its mask weight, or in a map 1 wherever that is not 0.
template <class Real>
HF_FUNCTION Real position_weight(Real weight, bool is_map) {
  return is_map && weight != 0 ? Real(1) : weight;
}

// These three take a slot from kResult to kSsimTerm.
template <class Real>
HF_FUNCTION Formula<Real> formula_of(HF_CONSTANT Problem<Real>& problem, int slot) {
  if (slot == kL1Term) return {0, 1, 0};
  if (slot == kSsimTerm) return {1, 0, -1};
  return {problem.bias, problem.l1_factor, problem.dissimilarity_factor};
}

template <class Real>
HF_FUNCTION HF_CONSTANT Layout& result_layout(HF_CONSTANT Problem<Real>& problem, int slot) {
  return slot == kResult ? problem.result : (slot == kL1Term ? problem.l1_term : problem.ssim_term);
}

// Constant indices keep `buffers` in registers.
template <class Real>
HF_FUNCTION HF_DEVICE Real* result_buffer(HF_THREAD const Buffers& buffers, int slot) {
  if (slot == kResult) return buffer_of<Real>(buffers, kResult);
  return slot == kL1Term ? buffer_of<Real>(buffers, kL1Term) : buffer_of<Real>(buffers, kSsimTerm);
}

template <class Real>
HF_FUNCTION bool has_results(HF_CONSTANT Problem<Real>& problem) {
  return present(problem.result) || present(problem.l1_term) || present(problem.ssim_term);
}

// The sum of tile `index` of a plane.
template <class Real>
HF_FUNCTION HF_DEVICE Real& partial_at(HF_CONSTANT PartialSums& sums,
                                       HF_THREAD const Buffers& buffers, int64_t plane_index,
                                       int64_t index) {
  return buffer_of<Real>(buffers, kPartials)[sums.first + plane_index * sums.per_plane + index];
}

// Of 1 - ssim, and of |x - y| / data_range.
template <class Real>
HF_FUNCTION void write_partials(HF_CONSTANT Problem<Real>& problem,
                                HF_THREAD const Buffers& buffers, int64_t plane_index,
                                int64_t index, Pair<Real> sums) {
  partial_at<Real>(problem.dissimilarity_sums, buffers, plane_index, index) = sums.first;
  partial_at<Real>(problem.l1_sums, buffers, plane_index, index) = sums.second;
}

}  // namespace similarity
}  // namespace halofuse
