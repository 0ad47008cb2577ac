// The general GPU kernels of integrated_conv. They read every operand straight from memory, so no
// kernel size or dtype is too large for them.
#pragma once

#include "ops/conv/math.h"
#include "ops/conv/stencil.h"
#include "portable/sums.h"

namespace halofuse {
namespace conv {

struct Position {
  Plane plane;
  int row;
  int column;
};

HF_FUNCTION Position position_at(HF_CONSTANT Stencil& stencil, int64_t channel, int64_t index) {
  const int64_t line = index / stencil.size.columns;
  const int64_t image = line / stencil.size.rows;
  return {{image, channel},
          int(line - image * stencil.size.rows),
          int(index - line * stencil.size.columns)};
}

template <class Formula, class Real>
HF_FUNCTION void load_centres(HF_CONSTANT Stencil& stencil, HF_THREAD const Buffers& buffers,
                              Position at, HF_THREAD Operands<Real>& operands) {
  HF_UNROLL
  for (int f = 0; f < Formula::kCentres; ++f) {
    operands.centre[f] = load<Real>(buffers.at[kCentre + f], stencil.centres[f].layout.type,
                                    offset_in(stencil.centres[f], at.plane, at.row, at.column));
  }
}

template <class Formula, class Real>
HF_FUNCTION void load_windows(HF_CONSTANT Stencil& stencil, HF_THREAD const Buffers& buffers,
                              Position at, int i, int j, HF_THREAD Operands<Real>& operands) {
  const int row = at.row + i - stencil.top;
  const int column = at.column + j - stencil.left;
  const bool inside =
      within(row, stencil.window_size.rows) && within(column, stencil.window_size.columns);
  HF_UNROLL
  for (int f = 0; f < Formula::kWindows; ++f) {
    operands.window[f] = inside
                             ? load<Real>(buffers.at[kWindow + f], stencil.windows[f].layout.type,
                                          offset_in(stencil.windows[f], at.plane, row, column))
                             : Real(0);
  }
}

// A thread for each output.
template <class Formula, class Real>
struct DirectFilter {
  using Parameters = Stencil;
  using Shared = NothingShared;

  static HF_FUNCTION void run(HF_CONSTANT Stencil& stencil, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    const int64_t index = int64_t(place.group) * kGroupSize + place.thread_id;
    const int64_t channel = index / position_count(stencil);
    if (channel >= stencil.channels) return;
    const Position at = position_at(stencil, channel, index % position_count(stencil));
    Operands<Real> operands;
    load_centres<Formula>(stencil, buffers, at, operands);
    Real sum = 0;
    for (int i = 0; i < stencil.taps.rows; ++i) {
      for (int j = 0; j < stencil.taps.columns; ++j) {
        load_tap<Formula>(stencil, buffers, channel, i, j, operands.tap);
        load_windows<Formula>(stencil, buffers, at, i, j, operands);
        Formula::add(&sum, operands);
      }
    }
    store(buffers.at[kSums], stencil.output.layout.type,
          offset_in(stencil.output, at.plane, at.row, at.column), sum);
  }
};

struct StencilInParts {
  Stencil stencil;
  int64_t parts;
};

// A group for each tap of each channel in each part.
template <class Formula, class Real>
struct DirectCorrelation {
  using Parameters = StencilInParts;
  using Shared = SumScratch<Real>;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& parameters, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    HF_CONSTANT Stencil& stencil = parameters.stencil;
    const int tap = int(place.group % tap_count(stencil));
    const int64_t channel = place.group / tap_count(stencil) % stencil.channels;
    const int64_t part = place.group / tap_count(stencil) / stencil.channels;
    const int i = tap / stencil.taps.columns;
    const int j = tap % stencil.taps.columns;

    Operands<Real> operands;
    load_tap<Formula>(stencil, buffers, channel, i, j, operands.tap);
    Real sums[2] = {0, 0};
    Real upstream = 0;
    for (int64_t index = part * kGroupSize + place.thread_id; index < position_count(stencil);
         index += parameters.parts * kGroupSize) {
      const Position at = position_at(stencil, channel, index);
      load_centres<Formula>(stencil, buffers, at, operands);
      load_windows<Formula>(stencil, buffers, at, i, j, operands);
      Formula::add(sums, operands);
      upstream += operands.centre[1];
    }
    Formula::finish(sums, operands.tap, upstream);
    const Pair<Real> total = group_sum(shared.terms, place.thread_id, Pair<Real>{sums[0], sums[1]});
    if (place.thread_id != 0) return;
    HF_DEVICE Real* out = buffer_of<Real>(buffers, kSums) + part * part_size(stencil, 2);
    out[index_of_sum(stencil, 0, channel, tap)] = total.first;
    out[index_of_sum(stencil, 1, channel, tap)] = total.second;
  }
};

}  // namespace conv
}  // namespace halofuse
