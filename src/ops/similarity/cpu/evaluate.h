// From a row of windows' moments to their dissimilarities and slopes, and the guard's look at them.
#pragma once

#include "ops/similarity/cpu/columns.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real, bool Masked>
class SsimEvaluator {
  using V = Vec<Real>;

 public:
  explicit SsimEvaluator(const SsimColumns<Real>& columns)
      : columns_(columns),
        problem_(columns.problem),
        scratch_(columns.scratch),
        length_(columns.length(columns.centres)),
        evaluate_row_(row_evaluator()) {}

  // Into scratch.dissimilarity and, for windows of these weights, scratch.slopes.
  void evaluate(const Line<Real>* fields, const Real* weights) const {
    (this->*evaluate_row_)(fields, weights);
  }

  // Adds a row's doubts to the columns'. `above` is a row that it might repeat.
  void watch(const Line<Real>* fields, const Line<Real>* above, const Real* mask) const {
    const Constants constants = constants_of();
    const V range = columns_.range;
    const Line<Real>& squares = fields[similarity::kSumSquared];
    for (int e = 0; e < length_; e += V::kLanes) {
      const Window window = window_at<false>(constants, fields, e);
      const V change = magnitude(at(squares, e) - at(above[similarity::kSumSquared], e));
      const V flatness = flatness_of(window.at, window.difference_squared);
      const V share =
          if_at_most(headroom_of(window.at, range), range * Real(similarity::kClippedHeadroom),
                     at(scratch_.clipped_share, e), at(scratch_.share, e));
      const auto add = [&](Line<Real>& sums, V doubt) {
        (at(sums, e) + (Masked ? V::load(mask + e) * doubt : doubt)).store(sums.at + e);
      };
      add(scratch_.mean_doubt,
          doubt_of(window.at, window.sum_squared, window.difference_squared,
                   if_at_most(change, 0, 1, if_at_most(flatness, 0, share, 1))));
      add(scratch_.gradient_doubt, gradient_doubt_of(window.at, window.difference_squared));
    }
  }

  void write_doubts() const {
    const similarity::Span windows = columns_.overlap(columns_.centres, problem_.margin);
    const int first = columns_.index(windows, columns_.centres);
    const int64_t first_plane = index_of(problem_.extents, columns_.tile.plane);
    for (int channel = 0; channel < columns_.step; ++channel) {
      const similarity::Guard<Real>& guard = scratch_.guards[channel];
      const Real most_reach = guard.most_reach * constants_of().magnification;
      Pair<Real> doubts = {guard.first_doubt, 0};
      for (int i = first + channel; i < first + columns_.length(windows); i += columns_.step) {
        doubts.first += scratch_.reach.at[i] > most_reach ? Real(similarity::kGraveDoubt)
                                                          : scratch_.mean_doubt.at[i];
        doubts.second += scratch_.gradient_doubt.at[i];
      }
      similarity::partial_at<Real>(problem_.doubts, columns_.buffers, first_plane + channel,
                                   columns_.tile.index) =
          similarity::verdict_of(doubts, has_gradient(problem_));
    }
  }

 private:
  // Without a mask, the variances are left magnified by the filters' gain. With one, the division
  // by the coverage takes that out of the slopes too, which must have it.
  struct Constants {
    Real magnification;
    V scale;
    V gain;
    similarity::Stabilisers<V> stabilisers;
    const SsimScratch<Real>& scratch;  // A member would be loaded again after every store.
  };

  struct Window {
    similarity::Similarity<V> at;
    V sum_squared;
    V difference_squared;
    V scale;
  };

  static HF_FUNCTION V at(const Line<Real>& line, int e) { return V::load(line.at + e); }

  HF_FUNCTION Constants constants_of() const {
    const similarity::Stabilisers<Real> stabilisers = stabilisers_of(problem_, columns_.range);
    const Real magnification = Masked ? 1 : columns_.taps.gain;
    return {magnification,
            columns_.taps.scale,
            columns_.taps.gain,
            {stabilisers.luminance, stabilisers.contrast * magnification},
            scratch_};
  }

  template <bool Adjusts>
  HF_FUNCTION Window window_at(const Constants& constants, const Line<Real>* fields, int e) const {
    const V scale = Masked ? similarity::inverse_coverage(at(fields[similarity::kCoverage], e))
                           : constants.scale;
    const auto magnified = [&](int f) {
      return Masked ? scale * at(fields[f], e) : at(fields[f], e);
    };
    const V sum = scale * at(fields[similarity::kSum], e);
    const V difference = scale * at(fields[similarity::kDifference], e);
    const V sum_squared = magnified(similarity::kSumSquared);
    const V difference_squared = magnified(similarity::kDifferenceSquared);
    const V vs = sum_squared - sum * magnified(similarity::kSum);
    const V vd = difference_squared - difference * magnified(similarity::kDifference);
    const similarity::Shift<V> shift = {at(constants.scratch.sum_shift, e),
                                        at(constants.scratch.difference_shift, e)};
    return {Adjusts ? adjusted_similarity(sum, difference, vs, vd,
                                          scale * at(fields[Masked ? 5 : 4], e), shift,
                                          constants.stabilisers)
                    : similarity_about(sum, difference, vs, vd, shift, constants.stabilisers),
            sum_squared, difference_squared, scale};
  }

  // Five slopes stand for an adjusted luminance.
  template <int SlopeCount>
  void evaluate_row(const Line<Real>* fields, const Real* weights) const {
    constexpr bool kAdjusts = SlopeCount == 5;
    const Constants constants = constants_of();
    SsimScratch<Real>& scratch = scratch_;
    for (int e = 0, length = length_; e < length; e += V::kLanes) {
      const Window window = window_at<kAdjusts>(constants, fields, e);
      at_least(similarity::reach_of(window.sum_squared, window.difference_squared),
               at(scratch.reach, e))
          .store(scratch.reach.at + e);
      (window.at.half_dissimilarity + window.at.half_dissimilarity)
          .store(scratch.dissimilarity.at + e);
      if constexpr (SlopeCount > 0) {
        V slopes[kAdjusts ? 5 : 4];
        const V given = V::load(weights + e);
        const V magnified = given * constants.gain;
        const V weight = Masked ? magnified * window.scale : given;
        if constexpr (kAdjusts) {
          similarity::adjusted_slopes_of(window.at, weight, Masked ? weight : magnified, slopes);
        } else {
          similarity::slopes_of(window.at, weight, Masked ? weight : magnified, slopes);
        }
        HF_UNROLL
        for (int f = 0; f < SlopeCount; ++f) slopes[f].store(scratch.slopes.field[f].at + e);
      }
    }
  }

  // Behind a pointer, the loop has the registers to itself.
  using RowEvaluator = void (SsimEvaluator::*)(const Line<Real>*, const Real*) const;
  RowEvaluator row_evaluator() const {
    if (problem_.adjusts_luminance != 0) return &SsimEvaluator::evaluate_row<5>;
    if (!has_gradient(problem_)) return &SsimEvaluator::evaluate_row<0>;
    return present(problem_.grad_y) ? &SsimEvaluator::evaluate_row<4>
                                    : &SsimEvaluator::evaluate_row<3>;
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  SsimScratch<Real>& scratch_;
  int length_;
  RowEvaluator evaluate_row_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
