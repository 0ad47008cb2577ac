// From a row of windows' moments to their terms and slopes.
#pragma once

#include "ops/similarity/exact/correlation_score.h"
#include "ops/similarity/volume/cpu/careful.h"
#include "ops/similarity/volume/cpu/rows.h"
#include "ops/similarity/volume/cpu/upcoming.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// All its rows are dealt.
template <class Real>
struct WindowRow {
  const volume::CarefulReader<Real>& reader;
  int slice;
  int row;
  Frame frame;
  similarity::Span centres;  // the frame's other columns have no whole window
  const Real* moments;
  const Real* weights;  // of the slopes, or null if those are not wanted
  const Real* anchors;  // the voxels that the slopes are about, unless the call searches
  bool gives_scores;    // in place of terms
  Real* terms;
  Real* slopes;
  UpcomingRows upcoming;  // this loop waits for its divisions, so it is the time to fetch these
};

template <class Real, bool Subtracts, bool Searches, class Fields>
class WindowEvaluator {
  using V = Vec<Real>;

 public:
  static void evaluate(const WindowRow<Real>& given) {
    const WindowRow<Real> row = given;  // which no store can reach
    const auto score = score_of(row.reader);
    V cancellation = 0;
    for (int e = 0; e < row.frame.length(); e += V::kLanes) {
      HF_UNROLL
      for (const Upcoming& each : row.upcoming.rows) each.prefetch(e);
      const volume::AnchoredMoments<V> window = Fields::load(row.moments + e, row.frame.pitch);
      const exact::Means<V> means = means_of(window.anchor, window.moments.offset);
      cancellation = at_least(score.cancellation(means, window.moments), cancellation);
      evaluate_at(e, row, score, means, window);
    }
    if constexpr (Subtracts && std::is_same_v<Real, float>) {
      Real lanes[V::kLanes];
      cancellation.store(lanes);
      int count = 0;
      for (const Real lane : lanes) count += lane > 0 ? 1 : 0;
      if (count > 0) evaluate_carefully(given);
    }
  }

 private:
  static HF_FUNCTION auto score_of(const volume::CarefulReader<Real>& reader) {
    const similarity::Problem<Real>& problem = reader.problem;
    if constexpr (Subtracts) {
      return exact::SsimScore<Real>{stabilisers_of(problem, reader.range), reader.image,
                                    Fields::kHasSpare && problem.adjusts_luminance != 0};
    } else {
      return exact::CorrelationScore<Real>{&problem.correlation, problem.correlation.squared != 0,
                                           exact::has_floors(problem.correlation)};
    }
  }

  template <class T, class Score>
  static HF_FUNCTION void evaluate_at(int e, const WindowRow<Real>& row, const Score& score,
                                      exact::Means<T> means,
                                      const volume::AnchoredMoments<T>& window) {
    const auto store_term = [&](const exact::Evaluated<T>& result) {
      store_as(row.terms + e, row.gives_scores ? result.score : result.term);
    };
    if (row.weights == nullptr) return store_term(score.evaluate(means, window.moments, T(0)));
    const T weight = T(0.25F) * load_as<T>(row.weights + e);
    const exact::Evaluated<T> result = score.evaluate(
        means, window.moments,
        Searches ? weight * similarity::inverse_coverage(window.moments.coverage) : weight);
    store_term(result);

    // A window of no weight may not exist, or be hidden.
    const T size = magnitude(weight);
    const auto kept = [size](T value) { return if_at_most(size, T(0), T(0), value); };
    exact::Level<T> anchor = {kept(window.anchor.other), kept(window.anchor.own)};
    if constexpr (!Searches)
      anchor = {load_as<T>(row.anchors + e), load_as<T>(row.anchors + row.frame.pitch + e)};
    const exact::Slopes<T> slopes =
        moved(result.slopes, (anchor - window.anchor) - window.moments.offset);
    SlopeFields<Real>::template store<T>(
        {anchor, {kept(slopes.at_anchor), kept(slopes.by_other), kept(slopes.by_own)}},
        row.slopes + e, row.frame.pitch);
  }

  // Repeats the windows whose means have cancelled.
  static void evaluate_carefully(const WindowRow<Real>& row) {
    const auto score = score_of(row.reader);
    for (int column = row.centres.first; column < row.centres.first + row.centres.count; ++column) {
      const int e = row.frame.place_of(column);
      const auto window = Fields::template load<Real>(row.moments + e, row.frame.pitch);
      if (score.cancellation(means_of(window.anchor, window.moments.offset), window.moments) > 0)
        evaluate_at(e, row, score, row.reader.means(row.slice, row.row, column), window);
    }
  }
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
