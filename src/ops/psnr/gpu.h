// The GPU kernels: sums over chunks, then over each unit, then over the batch; and the gradient.
#pragma once

#include "ops/psnr/problem.h"

namespace halofuse {
namespace peak_ratio {

// Elements beyond the piece's end are hidden. `passes` is whether a gradient gets through to x.
template <class Known, class Real>
HF_FUNCTION void read_pixels(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                             HF_THREAD const Fragment<kEach>& mine, Real range, Real prescale,
                             HF_THREAD Real (&differences)[kEach], HF_THREAD Real (&weights)[kEach],
                             HF_THREAD bool (&passes)[kEach]) {
  HF_CONSTANT Walk& walk = problem.walk;
  Real x[kEach];
  Real y[kEach];
  read_fragment(walk, problem.operands[kX], Known::x(), buffers.at[kX], mine, x);
  read_fragment(walk, problem.operands[kY], Known::y(), buffers.at[kY], mine, y);
  const bool masked = Known::mask() != kAbsent;
  if (masked)
    read_fragment(walk, problem.operands[kMask], Known::mask(), buffers.at[kMask], mine, weights);
  if (Known::rescales_x()) to_range(Known::x(), range, x);
  if (Known::rescales_y()) to_range(Known::y(), range, y);
  const Bounds<Real> bounds = bounds_of(problem.clamping, range);
  HF_UNROLL
  for (int i = 0; i < kEach; ++i) {
    passes[i] = !Known::clamps() || bounds.hold(x[i]);
    if (Known::clamps()) x[i] = bounds.clamp(x[i]);
    weights[i] = mine.exists[i] ? (masked ? mask_weight(weights[i]) : Real(1)) : Real(0);
    differences[i] = visible(x[i] - y[i], weights[i]) * prescale;
  }
}

// Sums over a team in a fixed order; lane 0 receives the result. The whole group must call it.
template <class Real>
HF_FUNCTION Pair<Real> team_sum(HF_SHARED Real* scratch, int thread_id, int lane, int lanes,
                                Pair<Real> sums) {
  HF_NO_UNROLL
  for (int left = lanes / 2; left > 0; left /= 2) {
    if (within(lane - left, left)) {
      scratch[thread_id] = sums.first;
      scratch[thread_id + kGroupSize] = sums.second;
    }
    group_barrier();
    if (lane >= left) continue;
    sums.first += scratch[thread_id + left];
    sums.second += scratch[thread_id + left + kGroupSize];
  }
  return sums;
}

// The channels of an image take turns among the teams, in case they share cache lines.
template <class Real>
HF_FUNCTION int64_t chunk_of(HF_CONSTANT Problem<Real>& problem, int64_t team) {
  if (problem.units_per_image == 1) return team;
  const int64_t patch = team / problem.units_per_image;
  const int64_t image = patch / problem.chunks;
  const int64_t unit = image * problem.units_per_image + team % problem.units_per_image;
  return unit * problem.chunks + patch % problem.chunks;
}

// One team a chunk. If that is a whole unit, the team also writes its ratio.
template <class Real, class Known>
struct SumChunk {
  using Parameters = Problem<Real>;
  using Shared = SumScratch<Real>;

  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Parameters& problem,
                                    HF_THREAD const Buffers& buffers, Chunk chunk, int lane) {
    const Real range = range_of(problem, buffers, chunk.unit);
    const Real prescale = prescale_of(range);
    Pair<Real> sums = {0, 0};
    HF_NO_UNROLL
    for (int64_t piece = chunk.first; piece < chunk.end; ++piece) {
      Real differences[kEach];
      Real weights[kEach] = {};
      bool passes[kEach];
      const Fragment<kEach> mine = fragment_of<kEach>(problem.walk, Known::plain(), piece, lane);
      read_pixels<Known>(problem, buffers, mine, range, prescale, differences, weights, passes);
      HF_UNROLL
      for (int i = 0; i < kEach; ++i) {
        sums.first += weights[i] * differences[i] * differences[i];
        sums.second += weights[i];
      }
    }
    return sums;
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const Team team = team_of(problem.walk, place);
    const bool has_chunk = team.index < problem.units * problem.chunks;
    const int64_t index = chunk_of(problem, team.index);
    Pair<Real> sums = {0, 0};
    if (has_chunk) sums = sum(problem, buffers, chunk_at(problem, index), team.lane);
    sums = team_sum(shared.terms, place.thread_id, team.lane, problem.walk.lanes, sums);
    if (!has_chunk || team.lane != 0) return;
    if (problem.chunks == 1) return UnitTerms<Real>::write(problem, buffers, index, sums);
    buffer_of<Real>(buffers, kPartials)[2 * index] = sums.first;
    buffer_of<Real>(buffers, kPartials)[2 * index + 1] = sums.second;
  }
};

// One group a unit, and then one for each stretch of their ratios.
template <class Real>
using SumUnit = GroupSums<Real, UnitTerms<Real>>;
template <class Real>
using Average = GroupSums<Real, RatioTerms<Real>>;

// One team a chunk.
template <class Real, class Known>
struct Gradient {
  using Parameters = Problem<Real>;
  using Shared = NothingShared;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    HF_CONSTANT Walk& walk = problem.walk;
    const Team team = team_of(walk, place);
    if (team.index >= problem.units * problem.chunks) return;
    const Chunk chunk = chunk_at(problem, chunk_of(problem, team.index));
    const Real range = range_of(problem, buffers, chunk.unit);
    const Real prescale = prescale_of(range);
    const Pair<Real> slope = slope_of(problem, buffers, chunk.unit, prescale);
    HF_NO_UNROLL
    for (int64_t piece = chunk.first; piece < chunk.end; ++piece) {
      const Fragment<kEach> mine = fragment_of<kEach>(walk, Known::plain(), piece, team.lane);
      Real values[kEach];
      Real weights[kEach] = {};
      bool passes[kEach];
      read_pixels<Known>(problem, buffers, mine, range, prescale, values, weights, passes);
      Real by_x[kEach];
      HF_UNROLL
      for (int i = 0; i < kEach; ++i) {
        values[i] = values[i] * unless_hidden(weights[i], slope.first) * slope.second;
        by_x[i] = passes[i] ? values[i] : Real(0);
      }
      write_fragment(walk, problem.operands[kGradX], Known::grad_x(), buffers.at[kGradX], mine,
                     by_x);
      HF_UNROLL
      for (int i = 0; i < kEach; ++i) values[i] = -values[i];
      write_fragment(walk, problem.operands[kGradY], Known::grad_y(), buffers.at[kGradY], mine,
                     values);
    }
  }
};

}  // namespace peak_ratio
}  // namespace halofuse
