// How the CPU kernel stores rows of voxels, moments and slopes.
//
// A row is dealt into four hands: columns 0, 4, 8 and so on, then columns 1, 5, 9. A vector of one
// hand and the same vector of the next then hold neighbours, as those of two rows do. So runs share
// their sums along the columns too, and one loop serves all three axes.
#pragma once

#include <cstddef>

#include "backends/cpu/vec.h"
#include "ops/similarity/volume/adjoints.h"
#include "ops/similarity/volume/cpu/kernel.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

namespace exact = similarity::exact;
namespace volume = similarity::volume;
using volume::kCpuRun;

// The columns that a piece's rows span.
struct Frame {
  int first;
  int hand;              // a quarter of them
  std::ptrdiff_t pitch;  // from one field of a row to the next, with a vector to spare

  int length() const { return kCpuRun * hand; }
  int place_of(int column) const {
    return (column - first) % kCpuRun * hand + (column - first) / kCpuRun;
  }

  template <class Real>
  void deal(const Real* in_order, Real* row) const {
    deal(in_order, row, row + hand, row + 2 * hand, row + 3 * hand);
  }

  template <class Real>
  void put_in_order(const Real* row, Real* __restrict in_order) const {
    const std::ptrdiff_t count = hand;
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      for (int k = 0; k < kCpuRun; ++k) in_order[kCpuRun * i + k] = row[k * count + i];
    }
  }

 private:
  template <class Real>
  void deal(const Real* in, Real* __restrict a, Real* __restrict b, Real* __restrict c,
            Real* __restrict d) const {
    for (std::ptrdiff_t i = 0, count = hand; i < count; ++i) {
      a[i] = in[4 * i];
      b[i] = in[4 * i + 1];
      c[i] = in[4 * i + 2];
      d[i] = in[4 * i + 3];
    }
  }
};

// The Inputs of exact/reader.h. A call stores only as many of these as it has.
enum VoxelField { kOther, kOwn, kLowOwn, kCoverage, kLowOther, kAdjustment, kVoxelFields };

// Each of these three moves what a row has at one place. With `HasAll`, careful.h read the voxels.
template <class Real, bool Subtracts, bool Searches, bool HasAll>
struct VoxelFields {
  using V = Vec<Real>;
  static constexpr int kCount = HasAll ? kVoxelFields : (Searches ? 4 : (Subtracts ? 3 : 2));

  static HF_FUNCTION volume::AnchoredMoments<V> load(const Real* at, std::ptrdiff_t pitch) {
    const auto field = [=](int f) { return V::load(at + f * pitch); };
    exact::Moments<V> moments = exact::no_moments<V>();
    if constexpr (HasAll) moments.offset.other = field(kLowOther);
    if constexpr (HasAll || Subtracts) moments.offset.own = field(kLowOwn);
    if constexpr (Searches) moments.coverage = field(kCoverage);
    if constexpr (Searches && HasAll) moments.adjusted = field(kAdjustment);
    return {{field(kOther), field(kOwn)}, moments};
  }
};

template <class Real, bool Subtracts, bool Searches, bool HasAll>
struct MomentFields {
  // The variance of the other image, or the mean of the adjusted one.
  static constexpr bool kHasSpare = !Subtracts || (Searches && HasAll);
  static constexpr int kCount = 6 + (kHasSpare ? 1 : 0) + (Searches ? 1 : 0);

  template <class T = Vec<Real>>
  static HF_FUNCTION volume::AnchoredMoments<T> load(const Real* at, std::ptrdiff_t pitch) {
    const auto field = [=](int f) { return load_as<T>(at + f * pitch); };
    exact::Moments<T> moments = exact::no_moments<T>();
    moments.offset = {field(2), field(3)};
    moments.covariance = field(4);
    moments.variance = field(5);
    if constexpr (kHasSpare) (Subtracts ? moments.adjusted : moments.other_variance) = field(6);
    if constexpr (Searches) moments.coverage = field(kCount - 1);
    return {{field(0), field(1)}, moments};
  }

  static HF_FUNCTION void store(const volume::AnchoredMoments<Vec<Real>>& from, Real* at,
                                std::ptrdiff_t pitch) {
    const exact::Moments<Vec<Real>>& moments = from.moments;
    from.anchor.other.store(at);
    from.anchor.own.store(at + pitch);
    moments.offset.other.store(at + 2 * pitch);
    moments.offset.own.store(at + 3 * pitch);
    moments.covariance.store(at + 4 * pitch);
    moments.variance.store(at + 5 * pitch);
    if constexpr (kHasSpare)
      (Subtracts ? moments.adjusted : moments.other_variance).store(at + 6 * pitch);
    if constexpr (Searches) moments.coverage.store(at + (kCount - 1) * pitch);
  }
};

template <class Real>
struct SlopeFields {
  using V = Vec<Real>;
  static constexpr int kCount = 5;

  static HF_FUNCTION volume::AnchoredSlopes<V> load(const Real* at, std::ptrdiff_t pitch) {
    const auto field = [=](int f) { return V::load(at + f * pitch); };
    return {{field(0), field(1)}, {field(2), field(3), field(4)}};
  }

  template <class T>
  static HF_FUNCTION void store(const volume::AnchoredSlopes<T>& from, Real* at,
                                std::ptrdiff_t pitch) {
    store_as(at, from.anchor.other);
    store_as(at + pitch, from.anchor.own);
    store_as(at + 2 * pitch, from.slopes.at_anchor);
    store_as(at + 3 * pitch, from.slopes.by_other);
    store_as(at + 4 * pitch, from.slopes.by_own);
  }
};

// Evenly spaced rows, or hands.
template <class Real>
struct Spaced {
  Real* first;
  std::ptrdiff_t step;

  HF_FUNCTION Real* operator[](int i) const { return first + i * step; }
};

// The inputs of a run, as offsets from `base`.
template <class Real>
struct Neighbours {
  Real* base;
  const std::ptrdiff_t* offsets;

  HF_FUNCTION Real* operator[](int k) const { return base + offsets[k]; }
  HF_FUNCTION Neighbours from(int k) const { return {base, offsets + k}; }
};

// What a filter takes: one vector of each neighbour.
template <class Fields, class Real>
struct InputsAt {
  Neighbours<Real> neighbours;
  std::ptrdiff_t pitch;

  HF_FUNCTION InputsAt(Neighbours<Real> all, int first, int e, std::ptrdiff_t pitch)
      : neighbours{all.base + e, all.offsets + first}, pitch(pitch) {}

  HF_FUNCTION auto operator[](int k) const { return Fields::load(neighbours[k], pitch); }
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
