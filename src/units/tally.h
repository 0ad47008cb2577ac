// The kernel that finds the levels of two images. It runs once for a GPU's plan, and on the CPU
// only for a call that looks mistaken, so one plain loop serves both.
#pragma once

#include "portable/group.h"
#include "portable/layout.h"

namespace halofuse {
namespace units {

enum Slot : int32_t { kX, kY, kMask, kTallies };

struct Images {
  Extents extents;
  Layout x;
  Layout y;
  Layout mask;
};

// Those of the layouts, apart so that a GPU kernel can know them as it is compiled.
struct Types {
  Element x;
  Element y;
  Element mask;
};

// As the public Levels, but the extremes mean nothing while the count is 0.
template <class Real>
struct Tally {
  Real least;
  Real most;
  Real sum;
  Real count;
};

template <class Real>
HF_FUNCTION void count_in(HF_THREAD Tally<Real>& tally, Real value) {
  if (!is_finite(value)) return;
  tally.least = tally.count == 0 ? value : min(tally.least, value);
  tally.most = tally.count == 0 ? value : max(tally.most, value);
  tally.sum += value;
  tally.count += 1;
}

// Rows are read in stretches of this many pixels.
HF_CONSTEXPR int kStretch = 8;

HF_FUNCTION int64_t line_count(HF_CONSTANT Extents& extents) {
  return extents.images * extents.channels * extents.slices * extents.rows;
}

// Counts in the visible pixels of every step'th stretch of a line, from stretch `first` on. Lines
// are the rows of all slices, channels and images.
template <class Real>
HF_FUNCTION void count_line(HF_CONSTANT Images& images, Types types,
                            HF_THREAD const Buffers& buffers, int64_t line, int first, int step,
                            HF_THREAD Tally<Real> (&tallies)[2]) {
  HF_CONSTANT Extents& extents = images.extents;
  const int row = int(line % extents.rows);
  const int slice = int(line / extents.rows % extents.slices);
  const Plane plane = plane_at(extents, line / extents.rows / extents.slices);
  const bool is_masked = types.mask != kAbsent;
  HF_NO_UNROLL
  for (int start = first * kStretch; start < extents.columns; start += step * kStretch) {
    int columns[kStretch];
    HF_UNROLL
    for (int i = 0; i < kStretch; ++i) columns[i] = min(start + i, extents.columns - 1);
    Real x[kStretch];
    Real y[kStretch];
    Real mask[kStretch] = {};
    gather(buffers.at[kX], types.x, offset_of(images.x, plane, slice, row, 0), images.x.column,
           columns, x);
    gather(buffers.at[kY], types.y, offset_of(images.y, plane, slice, row, 0), images.y.column,
           columns, y);
    if (is_masked) {
      gather(buffers.at[kMask], types.mask, offset_of(images.mask, plane, slice, row, 0),
             images.mask.column, columns, mask);
    }
    HF_UNROLL
    for (int i = 0; i < kStretch; ++i) {
      if (start + i >= extents.columns || (is_masked && mask[i] == 0)) continue;
      count_in(tallies[0], x[i]);
      count_in(tallies[1], y[i]);
    }
  }
}

HF_CONSTEXPR int kTallyGroups = 16;
HF_CONSTEXPR int kTallyThreads = kTallyGroups * kGroupSize;

// Each thread leaves its own two tallies, for the host to add up. kLanes threads share a line.
template <class Real, class Known>
struct TallyKernel {
  enum : int32_t { kLanes = 8 };

  using Parameters = Images;
  using Shared = NothingShared;

  static HF_FUNCTION void run(HF_CONSTANT Images& images, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    const int worker = int(place.group) * kGroupSize + place.thread_id;
    Tally<Real> tallies[2] = {};
    for (int64_t line = worker / kLanes; line < line_count(images.extents);
         line += kTallyThreads / kLanes) {
      count_line(images, {Known::x(), Known::y(), Known::mask()}, buffers, line, worker % kLanes,
                 kLanes, tallies);
    }
    HF_UNROLL
    for (int image = 0; image < 2; ++image) {
      HF_DEVICE Tally<Real>& kept = buffer_of<Tally<Real>>(buffers, kTallies)[2 * worker + image];
      kept.least = tallies[image].least;
      kept.most = tallies[image].most;
      kept.sum = tallies[image].sum;
      kept.count = tallies[image].count;
    }
  }
};

}  // namespace units
}  // namespace halofuse
