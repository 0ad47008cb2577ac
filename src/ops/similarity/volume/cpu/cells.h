// How the CPU kernel stores rows of voxels, moments and slopes.
//
// What is filtered along the columns has a Line for each field, to be loaded at any offset. The
// rest is in cells, each a vector of every field in turn, so that a row is one stream.
#pragma once

#include <type_traits>

#include "ops/similarity/cpu/scratch.h"
#include "ops/similarity/volume/adjoints.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

namespace exact = similarity::exact;
namespace volume = similarity::volume;

// T is a vector, or one lane.
template <class T, class Real>
HF_FUNCTION T load_as(const Real* from) {
  if constexpr (std::is_same_v<T, Real>) {
    return *from;
  } else {
    return T::load(from);
  }
}

template <class T, class Real>
HF_FUNCTION void store_to(Real* to, T value) {
  if constexpr (std::is_same_v<T, Real>) {
    *to = value;
  } else {
    value.store(to);
  }
}

// The Inputs of exact/reader.h.
template <class Real>
struct VoxelLines {
  Line<Real> other;
  Line<Real> own;
  Line<Real> low_other;
  Line<Real> low_own;
  Line<Real> coverage;
  Line<Real> adjusted;

  template <class T>
  HF_FUNCTION exact::Level<T> anchor(int e) const {
    return {load_as<T>(other.at + e), load_as<T>(own.at + e)};
  }
};

// A row of windows. Their slopes are about the anchors of these voxels.
template <class Real>
struct WindowLines {
  VoxelLines<Real> centres;
  Line<Real> at_anchor;
  Line<Real> by_other;
  Line<Real> by_own;
};

// Only the fields that this kind of call has.
template <class Real, bool Subtracts, bool Searches>
struct MomentCell {
  static constexpr int kLanes = Vec<Real>::kLanes;
  static constexpr int kFields = Searches ? 8 : (Subtracts ? 6 : 7);

  template <class T = Vec<Real>>
  static HF_FUNCTION volume::AnchoredMoments<T> load(const Real* cell) {
    const auto field = [cell](int f) { return load_as<T>(cell + f * kLanes); };
    const T none = Real(-0.0);
    return {{field(0), field(1)},
            {{field(2), field(3)},
             field(4),
             field(5),
             Searches ? field(7) : T(1),
             Subtracts && Searches ? field(6) : none,
             Subtracts ? none : field(6)}};
  }

  static HF_FUNCTION void store(const volume::AnchoredMoments<Vec<Real>>& from, Real* cell) {
    const exact::Moments<Vec<Real>>& moments = from.moments;
    from.anchor.other.store(cell);
    from.anchor.own.store(cell + kLanes);
    moments.offset.other.store(cell + 2 * kLanes);
    moments.offset.own.store(cell + 3 * kLanes);
    moments.covariance.store(cell + 4 * kLanes);
    moments.variance.store(cell + 5 * kLanes);
    if constexpr (!Subtracts) moments.other_variance.store(cell + 6 * kLanes);
    if constexpr (Subtracts && Searches) moments.adjusted.store(cell + 6 * kLanes);
    if constexpr (Searches) moments.coverage.store(cell + 7 * kLanes);
  }
};

template <class Real>
struct SlopeCell {
  using V = Vec<Real>;
  static constexpr int kFields = 5;

  static HF_FUNCTION volume::AnchoredSlopes<V> load(const Real* cell) {
    const auto field = [cell](int f) { return V::load(cell + f * V::kLanes); };
    return {{field(0), field(1)}, {field(2), field(3), field(4)}};
  }

  static HF_FUNCTION void store(const volume::AnchoredSlopes<V>& from, Real* cell) {
    from.anchor.other.store(cell);
    from.anchor.own.store(cell + V::kLanes);
    from.slopes.at_anchor.store(cell + 2 * V::kLanes);
    from.slopes.by_other.store(cell + 3 * V::kLanes);
    from.slopes.by_own.store(cell + 4 * V::kLanes);
  }
};

// Neighbouring rows of cells, down a slice or across the slices.
template <class Real>
struct CellRows {
  Real* const* starts;
  std::ptrdiff_t offset;
};

// One cell of each, as a filter's inputs.
template <class Cell, class Real>
struct CellsOf {
  Real* const* starts;
  std::ptrdiff_t offset;

  HF_FUNCTION auto operator[](int k) const { return Cell::load(starts[k] + offset); }
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
