// The CPU kernel's loops, each over the whole vectors of a row. Only these are compiled for each
// formula and for each form of an axis, and not the walk that calls them.
#pragma once

#include "ops/similarity/exact/correlation_score.h"
#include "ops/similarity/volume/cpu/kernel.h"
#include "ops/similarity/volume/cpu/reader.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// A row of windows to evaluate.
template <class Real>
struct WindowRow {
  const volume::CarefulReader<Real>& reader;
  int slice;
  int row;
  similarity::Span columns;
  const Real* moments;
  const Real* weights;  // of their slopes, or null if those are not wanted
  bool gives_scores;    // in place of terms
  Real* terms;
};

// Loops over moments.
template <class Real, bool Subtracts, bool Searches>
class MomentLoops {
  using V = Vec<Real>;
  using Cell = MomentCell<Real, Subtracts, Searches>;
  using Taps = similarity::AxisWindow<Real>;

 public:
  template <int Profile, bool BothLows>
  static void along(const Taps& taps, const VoxelLines<Real>& voxels, Real* out, int length) {
    for (int e = 0; e < length; e += V::kLanes) {
      volume::AnchoredMoments<V> window[1];
      volume::filter_moments<Subtracts>(volume::Axis<Real, 1, Profile>{&taps},
                                        Voxels<BothLows>{voxels, e}, window);
      Cell::store(window[0], out + e * Cell::kFields);
    }
  }

  // Into kCpuRun rows.
  template <int Run, int Profile>
  static void across(const Taps& taps, CellRows<Real> in, Real* const* out, int length) {
    for (int at = 0; at < length * Cell::kFields; at += V::kLanes * Cell::kFields) {
      for (int first = 0; first < volume::kCpuRun; first += Run) {
        volume::AnchoredMoments<V> windows[Run];
        volume::filter_moments<Subtracts>(volume::Axis<Real, Run, Profile>{&taps},
                                          CellsOf<Cell, Real>{in.starts + first, in.offset + at},
                                          windows);
        HF_UNROLL
        for (int i = 0; i < Run; ++i) Cell::store(windows[i], out[first + i] + at);
      }
    }
  }

  // Unless the call searches, `lines.centres` holds the windows' centres.
  static void evaluate(const WindowRow<Real>& given, WindowLines<Real>& lines) {
    const WindowRow<Real> row = given;
    const auto score = score_of(row.reader);
    V cancellation = 0;
    for (int e = 0; e < row.columns.count; e += V::kLanes) {
      const volume::AnchoredMoments<V> window = Cell::load(row.moments + e * Cell::kFields);
      const exact::Means<V> means = means_of(window.anchor, window.moments.offset);
      cancellation = at_least(score.cancellation(means, window.moments), cancellation);
      evaluate_at(e, row, score, means, window, lines);
    }
    if constexpr (Subtracts && std::is_same_v<Real, float>) {
      Real lanes[V::kLanes];
      cancellation.store(lanes);
      int count = 0;
      for (const Real lane : lanes) count += lane > 0 ? 1 : 0;
      if (count > 0) evaluate_carefully(given, lines);
    }
  }

 private:
  template <bool BothLows>
  struct Voxels {
    const VoxelLines<Real>& lines;
    int first;

    HF_FUNCTION volume::AnchoredMoments<V> operator[](int k) const {
      const int e = first + k;
      exact::Moments<V> moments = exact::no_moments<V>();
      if constexpr (BothLows) moments.offset.other = V::load(lines.low_other.at + e);
      if constexpr (BothLows || Subtracts) moments.offset.own = V::load(lines.low_own.at + e);
      if constexpr (Searches) moments.coverage = V::load(lines.coverage.at + e);
      if constexpr (Searches && BothLows) moments.adjusted = V::load(lines.adjusted.at + e);
      return {lines.template anchor<V>(e), moments};
    }
  };

  static HF_FUNCTION auto score_of(const volume::CarefulReader<Real>& reader) {
    const similarity::Problem<Real>& problem = reader.problem;
    if constexpr (Subtracts) {
      return exact::SsimScore<Real>{stabilisers_of(problem, reader.range), reader.image,
                                    Searches && problem.adjusts_luminance != 0};
    } else {
      return exact::CorrelationScore<Real>{&problem.correlation, problem.correlation.squared != 0};
    }
  }

  template <class T, class Score>
  static HF_FUNCTION void evaluate_at(int e, const WindowRow<Real>& row, const Score& score,
                                      exact::Means<T> means,
                                      const volume::AnchoredMoments<T>& window,
                                      WindowLines<Real>& lines) {
    const T given = row.weights != nullptr ? load_as<T>(row.weights + e) : T(0);
    const T weight = T(0.25F) * given;
    const exact::Evaluated<T> result = score.evaluate(
        means, window.moments,
        Searches ? weight * similarity::inverse_coverage(window.moments.coverage) : weight);
    store_to(row.terms + e, row.gives_scores ? result.score : result.term);
    if (row.weights == nullptr) return;

    // A window of no weight may not exist, or be hidden.
    const T size = magnitude(given);
    const auto keep = [&](Line<Real>& line, T value) {
      store_to(line.at + e, if_at_most(size, T(0), T(0), value));
    };
    const exact::Level<T> anchor = Searches ? window.anchor : lines.centres.template anchor<T>(e);
    const exact::Slopes<T> slopes =
        moved(result.slopes, (anchor - window.anchor) - window.moments.offset);
    keep(lines.at_anchor, slopes.at_anchor);
    keep(lines.by_other, slopes.by_other);
    keep(lines.by_own, slopes.by_own);
    if constexpr (Searches) {
      keep(lines.centres.other, anchor.other);
      keep(lines.centres.own, anchor.own);
    }
  }

  // Repeats the windows whose means have cancelled.
  static void evaluate_carefully(const WindowRow<Real>& row, WindowLines<Real>& lines) {
    const similarity::Problem<Real>& problem = row.reader.problem;
    const auto score = score_of(row.reader);
    for (int e = 0; e < row.columns.count; ++e) {
      const int column = row.columns.first + e;
      const int lane = e % V::kLanes;
      const auto window =
          Cell::template load<Real>(row.moments + (e - lane) * Cell::kFields + lane);
      if (similarity::is_centre(column, problem.extents.columns, problem.window.columns.margin) &&
          score.cancellation(means_of(window.anchor, window.moments.offset), window.moments) > 0)
        evaluate_at(e, row, score, row.reader.means(row.slice, row.row, column), window, lines);
    }
  }
};

// Loops over slopes.
template <class Real>
class SlopeLoops {
  using V = Vec<Real>;
  using Cell = SlopeCell<Real>;
  using Taps = similarity::AxisWindow<Real>;

 public:
  // `folded[k]` has each column's own tap k, or is null if they are all alike.
  template <int Profile>
  static void along(const Taps& taps, const Line<Real>* folded, const WindowLines<Real>& windows,
                    Real* out, int length) {
    const volume::Axis<Real, 1, Profile> axis = {&taps};
    for (int e = 0; e < length; e += V::kLanes) {
      volume::AnchoredSlopes<V> voxel[1];
      if (folded != nullptr) {
        volume::collect_alone(axis, FoldedTaps{folded, e}, Windows{windows, e}, 0, voxel);
      } else {
        volume::collect_slopes(axis, kUnfolded, Windows{windows, e}, voxel);
      }
      Cell::store(voxel[0], out + e * Cell::kFields);
    }
  }

  // Into kCpuRun rows.
  template <int Run, int Profile>
  static void across(const Taps& taps, volume::Placing placing, CellRows<Real> in, Real* const* out,
                     int length) {
    const volume::Axis<Real, Run, Profile> axis = {&taps};
    if (is_folded(placing, volume::kCpuRun, taps.radius))
      return across_folded<Profile == volume::kSearched>(taps, placing, in, out, length);
    for (int at = 0; at < length * Cell::kFields; at += V::kLanes * Cell::kFields) {
      for (int first = 0; first < volume::kCpuRun; first += Run) {
        volume::AnchoredSlopes<V> voxels[Run];
        volume::collect_slopes(axis, kUnfolded,
                               CellsOf<Cell, Real>{in.starts + first, in.offset + at}, voxels);
        HF_UNROLL
        for (int i = 0; i < Run; ++i) Cell::store(voxels[i], out[first + i] + at);
      }
    }
  }

  // Without `voxels`, they are the slopes' anchors and have no low parts.
  static void to_gradients(const Real* slopes, const VoxelLines<Real>* voxels, Real* out,
                           int length) {
    for (int e = 0; e < length; e += V::kLanes) {
      const volume::AnchoredSlopes<V> cell = Cell::load(slopes + e * Cell::kFields);
      V gradient = cell.slopes.at_anchor;
      if (voxels != nullptr) {
        const exact::Level<V> low = {V::load(voxels->low_other.at + e),
                                     V::load(voxels->low_own.at + e)};
        gradient = gradient_at(cell.slopes, (voxels->template anchor<V>(e) - cell.anchor) + low);
      }
      gradient.store(out + e);
    }
  }

 private:
  static constexpr volume::Placing kUnfolded = {0, 0, kZeros};

  struct Windows {
    const WindowLines<Real>& lines;
    int first;

    HF_FUNCTION volume::AnchoredSlopes<V> operator[](int k) const {
      const int e = first + k;
      return {lines.centres.template anchor<V>(e),
              {V::load(lines.at_anchor.at + e), V::load(lines.by_other.at + e),
               V::load(lines.by_own.at + e)}};
    }
  };

  struct FoldedTaps {
    const Line<Real>* lines;
    int e;

    HF_FUNCTION V operator[](int k) const { return V::load(lines[k].at + e); }
  };

  template <bool Searches>
  static void across_folded(const Taps& taps, volume::Placing placing, CellRows<Real> in,
                            Real* const* out, int length) {
    const volume::Axis<Real, 1, Searches ? volume::kSearched : volume::kPeak> axis = {&taps};
    for (int i = 0; i < volume::kCpuRun; ++i) {
      Real folded[similarity::kMaxWindow];
      fold_taps(axis, placing, i, folded);
      for (int at = 0; at < length * Cell::kFields; at += V::kLanes * Cell::kFields) {
        volume::AnchoredSlopes<V> voxel[1];
        volume::collect_alone(axis, &folded[0], CellsOf<Cell, Real>{in.starts + i, in.offset + at},
                              0, voxel);
        Cell::store(voxel[0], out[i] + at);
      }
    }
  }
};

// Those that a call takes.
template <class Real>
struct VolumeLoops {
  using Taps = similarity::AxisWindow<Real>;

  struct Across {
    void (*filter)(const Taps&, CellRows<Real>, Real* const*, int);
    void (*collect)(const Taps&, volume::Placing, CellRows<Real>, Real* const*, int);
  };

  int moment_fields;
  void (*filter_columns)(const Taps&, const VoxelLines<Real>&, Real*, int);
  void (*collect_columns)(const Taps&, const Line<Real>*, const WindowLines<Real>&, Real*, int);
  Across rows;
  Across slices;
  void (*evaluate)(const WindowRow<Real>&, WindowLines<Real>&);

  static VolumeLoops of(const similarity::Problem<Real>& problem) {
    if (volume::searches(problem))
      return problem.correlates != 0 ? of<false, true>(problem) : of<true, true>(problem);
    return problem.correlates != 0 ? of<false, false>(problem) : of<true, false>(problem);
  }

 private:
  template <bool Subtracts, bool Searches>
  static VolumeLoops of(const similarity::Problem<Real>& problem) {
    using Moments = MomentLoops<Real, Subtracts, Searches>;
    constexpr int kAny = Searches ? volume::kSearched : volume::kPeak;
    constexpr int kForBox = Searches ? volume::kSearched : volume::kBox;
    const similarity::Window<Real>& window = problem.window;
    return {MomentCell<Real, Subtracts, Searches>::kFields,
            has_both_lows(problem) || problem.adjusts_luminance != 0
                ? &Moments::template along<kAny, true>
                : (window.columns.is_box != 0 ? &Moments::template along<kForBox, false>
                                              : &Moments::template along<kAny, false>),
            SlopeLoops<Real>::template along<kAny>,
            across<Moments, Searches>(volume::form_of(problem, window.rows, volume::kCpuRun)),
            across<Moments, Searches>(volume::form_of(problem, window.slices, volume::kCpuRun)),
            Moments::evaluate};
  }

  template <class Moments, bool Searches>
  static Across across(volume::AxisForm form) {
    using Slopes = SlopeLoops<Real>;
    using volume::kBell, volume::kBox, volume::kPeak, volume::kSearched;
    constexpr int kRun = volume::kCpuRun;
    if constexpr (Searches) {
      return {Moments::template across<1, kSearched>, Slopes::template across<1, kSearched>};
    } else {
      if (form.run < kRun)
        return {Moments::template across<1, kPeak>, Slopes::template across<1, kPeak>};
      if (form.profile == kBox)
        return {Moments::template across<kRun, kBox>, Slopes::template across<kRun, kBox>};
      return {Moments::template across<kRun, kBell>, form.profile == kBell
                                                         ? &Slopes::template across<kRun, kBell>
                                                         : &Slopes::template across<1, kPeak>};
    }
  }
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
