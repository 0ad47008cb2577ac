// What keeps the fast kernels honest.
//
// They subtract one Shift from all the pixels of a piece before they square them, so a variance is
// off by about 1e-7 times the window's mean square about that shift. Each piece therefore adds up a
// doubt, and if that comes to more than 0 the exact routine does the work again. There are four
// grounds, none of which an ordinary image within the range gives:
//
//   - Any window that reaches too far from the shift, for the map's sake and the gradient's.
//   - Errors that are small but do not average out of the mean: where windows repeat, as in flat
//     or clipped areas, or where there are few. These need wide areas, so one row in several is
//     looked at.
//   - In the same rows, flat areas whose faint gradient would be lost, with no texture to outweigh
//     them.
//   - A piece that the fast formula does not suit at all.
#pragma once

#include "ops/similarity/shift.h"

namespace halofuse {
namespace similarity {

// A doubt that no other outweighs, and that a sum of them cannot overflow.
HF_CONSTEXPR float kGraveDoubt = 1e25F;

// In a mean of fewer, too little averages out for a look at some rows to judge it.
HF_CONSTEXPR int kFewWindows = 64;
HF_CONSTEXPR int kMostRowsBetweenLooks = 10;

// A NaN is doubtful too, since it may hide any other doubt.
template <class Real>
HF_FUNCTION bool is_doubtful(Real doubt) {
  return !(doubt <= 0);
}

// From a window's mean squares of the shifted s and d. An error in d's variance enters the result
// in full, and one in s's only as q / B, which is at most a quarter of 1 / (2 C2).
template <class T>
HF_FUNCTION T reach_of(T sum_squared, T difference_squared) {
  return sum_squared + T(4) * difference_squared;
}

// In units of 2 C2. With the usual k2 it is six times the square of the range, which leaves room
// for a render that overshoots.
HF_CONSTEXPR float kMostReach = 3333;

// How far a window is from white. Near that, many of its pixels may be clipped and so alike.
template <class T>
HF_FUNCTION T headroom_of(HF_THREAD const Similarity<T>& at, T range) {
  return magnitude(at.mean_sum - T(2) * range);
}
HF_CONSTEXPR float kClippedHeadroom = 0.05F;  // of the range

// A window's part in the doubt about the mean: its error in units of 3e-7, less what 1e-6 allows.
// The mean squares are in the unit of its variances. `share` of that error is left in the mean:
// all, if it repeats an earlier window. A smooth difference may repeat along the rows, where
// nothing looks.
template <class T>
HF_FUNCTION T doubt_of(HF_THREAD const Similarity<T>& at, T sum_squared, T difference_squared,
                       T share) {
  const T of_variances = (difference_squared + at.q * sum_squared) * at.inverse_b;
  const T of_means = at.difference_over_a * at.difference_over_a * at.mean_sum * at.shifted_sum;
  return share * (of_variances + magnitude(of_means)) +
         (T(0.125F) * at.inverse_b * difference_squared - T(2.5F));
}

// Is above 0 where d hardly varies beside its distance from the shift. The roundings of its moments
// then repeat, and the gradient's terms in d cancel but for about 3e-7 |d| / B.
template <class T>
HF_FUNCTION T flatness_of(HF_THREAD const Similarity<T>& at, T difference_squared) {
  return T(2e-4F) * (at.inverse_b * difference_squared) - at.q;
}

// A window's part in the doubt about the gradient: the square of that remainder, over the square of
// the 1e-4 allowed and with room to spare, less what d's variance adds to the squared gradient.
template <class T>
HF_FUNCTION T gradient_doubt_of(HF_THREAD const Similarity<T>& at, T difference_squared) {
  return at.inverse_b * flatness_of(at, difference_squared);
}

// From the sums of the doubts about the mean and about the gradient.
template <class Real>
HF_FUNCTION Real verdict_of(Pair<Real> doubts, bool has_gradient) {
  return has_gradient && doubts.second > 0 ? Real(kGraveDoubt) : doubts.first;
}

// Beside a black image the other's gradient all but vanishes, and s and d cannot resolve it. And
// samples that are far apart foretell what the windows would show. No shift takes away the
// rounding of a soft mask's products, or of compositing.
template <class Real>
HF_FUNCTION Real doubt_of_samples(HF_CONSTANT Problem<Real>& problem, Sampled<Real> sampled,
                                  Real range) {
  const Shift<Real> means = mean_of(sampled);
  const bool x_is_bright = (means.sum < 0) == (means.difference < 0);
  const Real sum_squared = means.sum * means.sum + stabilisers_of(problem, range).luminance;
  const Real difference_squared = means.difference * means.difference;
  const bool vanishes =
      (x_is_bright ? present(problem.grad_x) : present(problem.grad_y)) &&
      64 * magnitude(sum_squared - difference_squared) < sum_squared + difference_squared;
  const bool are_far_apart =
      sampled.count > 0 && magnitude(means.sum - sampled.least.sum) > 8 * range;
  const bool products_round = (problem.composites != 0 ||
                               (present(problem.multiplier) && problem.multiplier.type != kBool)) &&
                              max(magnitude(means.sum), magnitude(means.difference)) > 256 * range;
  return sizeof(Real) == 4 && (vanishes || are_far_apart || products_round) ? Real(kGraveDoubt) : 0;
}

// What a piece judges its windows by.
template <class Real>
struct Guard {
  Real most_reach;
  Real share;  // of their errors that is left in a mean of different windows, at five deviations
  Real clipped_share;  // up to half in each piece, where the shift gives it a sign at random
  Real first_doubt;
  Real range;
};

// Float64 has only the first ground, much further out; and further still for a float32 result.
template <class Real>
HF_FUNCTION constexpr bool watches_mean() {
  return sizeof(Real) == 4;
}

template <class Real>
HF_FUNCTION Guard<Real> guard_of(HF_CONSTANT Problem<Real>& problem,
                                 HF_THREAD const Buffers& buffers, Plane plane, Real range) {
  const Stabilisers<Real> stabilisers = stabilisers_of(problem, range);
  if (!watches_mean<Real>()) {
    const bool has_slack = !has_float64_image(problem) && problem.mixing != 0;  // nor residues
    return {Real(has_slack ? 1e10F : 1e7F) * stabilisers.contrast, 0, 0, 0, range};
  }
  const bool is_mean = problem.writes_map == 0;
  const Real inverse_count = is_mean ? normalisers_of(problem, buffers, plane).first : 0;
  const bool has_few_windows =
      inverse_count * kFewWindows > 1 ||
      (is_mean && problem.extents.rows - 2 * problem.margin < kMostRowsBetweenLooks);
  const Real deviation = square_root(inverse_count);
  return {kMostReach * stabilisers.contrast, 5 * deviation, min(Real(0.5F), 250 * deviation),
          has_few_windows ? Real(kGraveDoubt) : 0, range};
}

// A window's parts in the doubts about the mean and about the gradient, on a GPU. It `repeats` if
// it reaches just as far as one above it.
template <class Real>
HF_FUNCTION Pair<Real> doubts_of(HF_THREAD const Similarity<Real>& at, Real sum_squared,
                                 Real difference_squared, bool repeats, Guard<Real> guard) {
  const bool is_clipped = headroom_of(at, guard.range) <= Real(kClippedHeadroom) * guard.range;
  const bool is_flat = flatness_of(at, difference_squared) > 0;
  const Real share = (repeats || is_flat) ? 1 : (is_clipped ? guard.clipped_share : guard.share);
  return {doubt_of(at, sum_squared, difference_squared, share),
          gradient_doubt_of(at, difference_squared)};
}

template <class Real>
HF_FUNCTION Pair<Real> added(Pair<Real> doubts, Real weight, Pair<Real> terms) {
  return {doubts.first + weight * terms.first, doubts.second + weight * terms.second};
}

// Adds up a group's doubts, and any sums of 1 - ssim and of |x - y| / data_range, for tile `index`
// of a plane. `scratch` holds 4 * kGroupSize numbers, which no thread may still be reading.
template <class Real>
HF_FUNCTION void record_tile(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                             HF_SHARED Real* scratch, int thread_id, Plane plane, int64_t index,
                             Pair<Real> sums, Pair<Real> doubts) {
  const bool has_sums = problem.l1_sums.per_plane > 0;
  if (has_sums) sums = group_sum(scratch, thread_id, sums);
  doubts = group_sum(scratch + 2 * kGroupSize, thread_id, doubts);
  if (thread_id != 0) return;
  const int64_t plane_index = index_of(problem.extents, plane);
  if (has_sums) write_partials(problem, buffers, plane_index, index, sums);
  partial_at<Real>(problem.doubts, buffers, plane_index, index) =
      verdict_of(doubts, has_gradient(problem));
}

}  // namespace similarity
}  // namespace halofuse
