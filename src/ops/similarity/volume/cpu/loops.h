// The CPU kernel's loops, each of which makes a run of four rows or hands. Only these are compiled
// for each formula and for each form of an axis, and not the walk that calls them.
#pragma once

#include "ops/similarity/volume/cpu/evaluate.h"
#include "ops/similarity/volume/cpu/reader.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
struct Sweep {
  const similarity::AxisWindow<Real>* window;
  int length;
  std::ptrdiff_t pitch;

  // Where to put the vector that would start at e. The last overlaps the one before it, so as to
  // spare the next hand; and a hand that is shorter than a vector is written before the next.
  HF_FUNCTION int place(int e) const { return min(e, max(length - Vec<Real>::kLanes, 0)); }
};

template <class Axis, bool Subtracts, class In, class Out, class Real>
void filter_run(const Sweep<Real>& given, Neighbours<Real> in, Spaced<Real> out) {
  const Sweep<Real> sweep = given;  // which no store can reach
  for (int start = 0; start < sweep.length; start += Vec<Real>::kLanes) {
    const int e = sweep.place(start);
    for (int first = 0; first < kCpuRun; first += Axis::kRun) {
      volume::AnchoredMoments<Vec<Real>> windows[Axis::kRun];
      volume::filter_moments<Subtracts>(Axis{sweep.window},
                                        InputsAt<In, Real>(in, first, e, sweep.pitch), windows);
      HF_UNROLL
      for (int i = 0; i < Axis::kRun; ++i) Out::store(windows[i], out[first + i] + e, sweep.pitch);
    }
  }
}

// For an axis that has halves, where no padding folds back.
template <class Axis, class Real>
void collect_run(const Sweep<Real>& given, Neighbours<Real> in, Spaced<Real> out) {
  using Fields = SlopeFields<Real>;
  const Sweep<Real> sweep = given;
  for (int start = 0; start < sweep.length; start += Vec<Real>::kLanes) {
    const int e = sweep.place(start);
    volume::AnchoredSlopes<Vec<Real>> voxels[kCpuRun];
    volume::collect_slopes(Axis{sweep.window}, {0, 0, kZeros},
                           InputsAt<Fields, Real>(in, 0, e, sweep.pitch), voxels);
    HF_UNROLL
    for (int i = 0; i < kCpuRun; ++i) Fields::store(voxels[i], out[i] + e, sweep.pitch);
  }
}

// Those of `fold_taps`, for each output of a run: a vector of each, or a row if they differ along
// it.
template <class Real>
struct AdjointTaps {
  Spaced<Real> outputs;
  std::ptrdiff_t pitch;
  bool differ;

  struct At {
    const Real* first;
    std::ptrdiff_t pitch;

    HF_FUNCTION Vec<Real> operator[](int k) const { return Vec<Real>::load(first + k * pitch); }
  };

  HF_FUNCTION At at(int i, int e) const { return {outputs[i] + (differ ? e : 0), pitch}; }
};

// For any axis. Output i takes the anchor in the first two fields of anchors[i].
template <class Real>
void collect_each(const Sweep<Real>& given, Neighbours<Real> in, Spaced<Real> out,
                  AdjointTaps<Real> taps, Neighbours<Real> anchors) {
  using V = Vec<Real>;
  using Fields = SlopeFields<Real>;
  const Sweep<Real> sweep = given;
  const volume::Axis<Real, 1, volume::kPeak> axis = {sweep.window};
  for (int start = 0; start < sweep.length; start += V::kLanes) {
    const int e = sweep.place(start);
    const InputsAt<Fields, Real> inputs(in, 0, e, sweep.pitch);
    for (int i = 0; i < kCpuRun; ++i) {
      const exact::Level<V> anchor = {V::load(anchors[i] + e),
                                      V::load(anchors[i] + sweep.pitch + e)};
      Fields::store(volume::collected_about(anchor, axis, taps.at(i, e), inputs, i), out[i] + e,
                    sweep.pitch);
    }
  }
}

// The adjoint of the first filter, which adds to the gradients of its inputs. Only those, and no
// slopes, then pass from one run to the next. A run's slopes all have one anchor.
template <class Axis, class Voxels, class Real>
void spread_run(const Sweep<Real>& given, Spaced<Real> slopes, Neighbours<Real> voxels,
                Neighbours<Real> gradients) {
  using V = Vec<Real>;
  constexpr int kRun = Axis::kRun;
  const Sweep<Real> sweep = given;
  const Axis axis = {sweep.window};
  const int size = axis.size();
  const V scale = axis.box_tap();
  for (int e = 0; e < sweep.length; e += V::kLanes) {
    for (int first = 0; first < kCpuRun; first += kRun) {
      volume::AnchoredSlopes<V> windows[kRun];
      HF_UNROLL
      for (int i = 0; i < kRun; ++i)
        windows[i] = SlopeFields<Real>::load(slopes[first + i] + e, sweep.pitch);

      // Input k is in the windows from `begin` to before `end`.
      const auto spread_to = [&](int k, int begin, int end) {
        exact::Slopes<V> sums = exact::no_slopes<V>();
        HF_UNROLL
        for (int i = 0; i < kRun; ++i) {
          if (i >= begin && i < end)
            add(Axis::kIsBox ? V(1) : V(axis.tap(k - i)), windows[i].slopes, sums);
        }
        const volume::AnchoredMoments<V> voxel = Voxels::load(voxels[first + k] + e, sweep.pitch);
        const V term = gradient_at(sums, (voxel.anchor - windows[0].anchor) + voxel.moments.offset);
        Real* gradient = gradients[first + k] + e;
        (V::load(gradient) + (Axis::kIsBox ? scale * term : term)).store(gradient);
      };
      HF_UNROLL
      for (int k = 0; k < kRun - 1; ++k) spread_to(k, 0, k + 1);
      for (int k = kRun - 1; k < size; ++k) spread_to(k, 0, kRun);
      HF_UNROLL
      for (int i = 1; i < kRun; ++i) spread_to(size - 1 + i, i, kRun);
    }
  }
}

// Those that a call takes.
template <class Real>
struct VolumeLoops {
  using Filter = void (*)(const Sweep<Real>&, Neighbours<Real>, Spaced<Real>);

  struct OfSlices {
    Filter filter;
    void (*spread)(const Sweep<Real>&, Spaced<Real>, Neighbours<Real>, Neighbours<Real>);
    bool shares_anchor;
  };

  struct InSlice {
    Filter filter;
    Filter collect;  // null unless the axis has halves
  };

  int voxel_fields;
  int moment_fields;
  OfSlices slices;
  InSlice rows;
  InSlice columns;

  void (*evaluate)(const WindowRow<Real>&);

  static VolumeLoops of(const similarity::Problem<Real>& problem) {
    if (volume::searches(problem))
      return problem.correlates != 0 ? of<false, true>(problem) : of<true, true>(problem);
    return problem.correlates != 0 ? of<false, false>(problem) : of<true, false>(problem);
  }

 private:
  // Float64 and carefully read voxels are too rare to be worth compiling a box's own loops for.
  using Bell = volume::Axis<Real, kCpuRun, volume::kBell>;
  using Box = volume::Axis<Real, kCpuRun, sizeof(Real) == 4 ? volume::kBox : volume::kBell>;

  template <bool Subtracts, bool Searches>
  static VolumeLoops of(const similarity::Problem<Real>& problem) {
    return reads_carefully(problem) ? Choice<Subtracts, Searches, true>::of(problem)
                                    : Choice<Subtracts, Searches, false>::of(problem);
  }

  template <bool Subtracts, bool Searches, bool HasAll>
  struct Choice {
    using Alone = volume::Axis<Real, 1, Searches ? volume::kSearched : volume::kPeak>;
    using Voxels = VoxelFields<Real, Subtracts, Searches, HasAll>;
    using Moments = MomentFields<Real, Subtracts, Searches, Subtracts && Searches && HasAll>;

    static VolumeLoops of(const similarity::Problem<Real>& problem) {
      const similarity::Window<Real>& window = problem.window;
      return {Voxels::kCount,
              Moments::kCount,
              of_slices(volume::form_of(problem, window.slices, kCpuRun)),
              in_slice(volume::form_of(problem, window.rows, kCpuRun)),
              in_slice(volume::form_of(problem, window.columns, kCpuRun)),
              WindowEvaluator<Real, Subtracts, Searches, Moments>::evaluate};
    }

    template <class Axis>
    static OfSlices of_slices() {
      return {filter_run<Axis, Subtracts, Voxels, Moments>, spread_run<Axis, Voxels>,
              Axis::kRun > 1};
    }

    static OfSlices of_slices(volume::AxisForm form) {
      if constexpr (!Searches) {
        if (form.run == kCpuRun && form.profile == volume::kBox)
          return of_slices<std::conditional_t<HasAll, Bell, Box>>();
        if (form.run == kCpuRun) return of_slices<Bell>();
      }
      return of_slices<Alone>();
    }

    static InSlice in_slice(volume::AxisForm form) {
      if constexpr (!Searches) {
        if (form.run == kCpuRun && form.profile == volume::kBox)
          return {filter_run<Box, Subtracts, Moments, Moments>, collect_run<Box>};
        if (form.run == kCpuRun) {
          return {filter_run<Bell, Subtracts, Moments, Moments>,
                  form.profile == volume::kBell ? &collect_run<Bell, Real> : nullptr};
        }
      }
      return {filter_run<Alone, Subtracts, Moments, Moments>, nullptr};
    }
  };
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
