// The GPU kernels: sums over chunks, then over each unit, then over the batch; and the gradient.
#pragma once

#include "ops/psnr/problem.h"

namespace halofuse {
namespace peak_ratio {

HF_CONSTEXPR int kEach = 8;  // elements of a piece for each thread

// Elements beyond the piece's end are hidden.
template <class Real>
HF_FUNCTION void read_pixels(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                             HF_THREAD const Fragment<kEach>& mine, Real range, Real prescale,
                             HF_THREAD Real (&differences)[kEach],
                             HF_THREAD Real (&weights)[kEach]) {
  Real x[kEach];
  Real y[kEach];
  read_fragment(problem.walk, problem.operands[kX], buffers.at[kX], mine, x);
  read_fragment(problem.walk, problem.operands[kY], buffers.at[kY], mine, y);
  const bool masked = problem.operands[kMask].type != kAbsent;
  if (masked)
    read_fragment(problem.walk, problem.operands[kMask], buffers.at[kMask], mine, weights);
  if (problem.rescales_x != 0) to_range(problem.operands[kX].type, range, x);
  if (problem.rescales_y != 0) to_range(problem.operands[kY].type, range, y);
  HF_UNROLL
  for (int i = 0; i < kEach; ++i) {
    weights[i] = i < mine.count ? (masked ? mask_weight(weights[i]) : Real(1)) : Real(0);
    differences[i] = visible(x[i] - y[i], weights[i]) * prescale;
  }
}

// One group a chunk.
template <class Real>
struct SumChunk {
  using Parameters = Problem<Real>;
  using Shared = SumScratch<Real>;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const Chunk chunk = chunk_at(problem, place.group);
    const Real range = range_of(problem, buffers, chunk.unit);
    const Real prescale = prescale_of(range);
    Pair<Real> sums = {0, 0};
    for (int64_t piece = chunk.first + place.thread_id / kPieceLanes; piece < chunk.end;
         piece += kPiecesInGroup) {
      Real differences[kEach];
      Real weights[kEach] = {};
      const Fragment<kEach> mine = fragment_of<kEach>(problem.walk, piece, place.thread_id);
      read_pixels(problem, buffers, mine, range, prescale, differences, weights);
      HF_UNROLL
      for (int i = 0; i < kEach; ++i) {
        sums.first += weights[i] * differences[i] * differences[i];
        sums.second += weights[i];
      }
    }
    sums = group_sum(shared.terms, place.thread_id, sums);
    if (place.thread_id != 0) return;
    buffer_of<Real>(buffers, kPartials)[2 * int64_t(place.group)] = sums.first;
    buffer_of<Real>(buffers, kPartials)[2 * int64_t(place.group) + 1] = sums.second;
  }
};

// One group a unit, and then one for them all.
template <class Real>
using SumUnit = GroupSums<Real, UnitTerms<Real>>;
template <class Real>
using Average = GroupSums<Real, RatioTerms<Real>>;

// One group a chunk.
template <class Real>
struct Gradient {
  using Parameters = Problem<Real>;
  using Shared = NothingShared;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    const Chunk chunk = chunk_at(problem, place.group);
    const Real range = range_of(problem, buffers, chunk.unit);
    const Real prescale = prescale_of(range);
    const Real slope = slope_of(problem, buffers, chunk.unit);
    for (int64_t piece = chunk.first + place.thread_id / kPieceLanes; piece < chunk.end;
         piece += kPiecesInGroup) {
      const Fragment<kEach> mine = fragment_of<kEach>(problem.walk, piece, place.thread_id);
      Real values[kEach];
      Real weights[kEach] = {};
      read_pixels(problem, buffers, mine, range, prescale, values, weights);
      HF_UNROLL
      for (int i = 0; i < kEach; ++i)
        values[i] = values[i] * unless_hidden(weights[i], slope) * prescale;
      write_fragment(problem.walk, problem.operands[kGradX], buffers.at[kGradX], mine, values);
      HF_UNROLL
      for (int i = 0; i < kEach; ++i) values[i] = -values[i];
      write_fragment(problem.walk, problem.operands[kGradY], buffers.at[kGradY], mine, values);
    }
  }
};

}  // namespace peak_ratio
}  // namespace halofuse
