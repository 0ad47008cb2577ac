// Sums over a group of threads, in a fixed order.
#pragma once

#include "portable/group.h"

namespace halofuse {

// Two sums, which travel together because they can share the barriers.
template <class Real>
struct Pair {
  Real first;
  Real second;
};

// In pairs, which is short code and rounds each term only four times.
template <class Real>
HF_FUNCTION Real sum_sixteen(HF_SHARED const Real* terms, int stride) {
  Real sums[31];
  HF_UNROLL
  // NOLINTNEXTLINE(*-widening-of-*)
  for (int i = 0; i < 16; ++i) sums[i] = terms[i * stride];
  HF_UNROLL
  for (int i = 0; i < 15; ++i) sums[16 + i] = sums[2 * i] + sums[2 * i + 1];
  return sums[30];
}

// Sums over the group in a fixed order; thread 0 receives the result. `scratch` holds
// 2 * kGroupSize numbers, which no thread may still be reading.
template <class Real>
HF_FUNCTION Pair<Real> group_sum(HF_SHARED Real* scratch, int thread_id, Pair<Real> sums) {
  scratch[thread_id] = sums.first;
  scratch[thread_id + kGroupSize] = sums.second;
  group_barrier();
  if (thread_id < 16) {
    scratch[thread_id] = sum_sixteen(scratch + thread_id, 16);
    scratch[thread_id + kGroupSize] = sum_sixteen(scratch + thread_id + kGroupSize, 16);
  }
  group_barrier();
  if (thread_id == 0)
    sums = Pair<Real>{sum_sixteen(scratch, 1), sum_sixteen(scratch + kGroupSize, 1)};
  return sums;
}

template <class Real>
struct SumScratch {
  Real terms[2 * kGroupSize];
};

// The kernel that makes a pair of sums in each group. `Terms` has the Parameters, and two
// functions:
//
//   Pair<Real> sum(parameters, buffers, group, first, step);  // of every step'th term from first
//   on void write(parameters, buffers, group, sums);
template <class Real, class Terms>
struct GroupSums {
  using Parameters = typename Terms::Parameters;
  using Shared = SumScratch<Real>;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& parameters, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const Pair<Real> partial_sums =
        Terms::sum(parameters, buffers, place.group, place.thread_id, kGroupSize);
    const Pair<Real> sums = group_sum(shared.terms, place.thread_id, partial_sums);
    if (place.thread_id == 0) Terms::write(parameters, buffers, place.group, sums);
  }
};

// The same, by one thread.
template <class Terms>
HF_FUNCTION void sum_alone(HF_CONSTANT typename Terms::Parameters& parameters,
                           HF_THREAD const Buffers& buffers, int64_t group) {
  Terms::write(parameters, buffers, group, Terms::sum(parameters, buffers, group, 0, 1));
}

}  // namespace halofuse
