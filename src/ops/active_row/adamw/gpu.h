// The step on a GPU. A row belongs to one group, which can therefore count its step as well; the
// groups of inactive rows read a byte each, and end.
#pragma once

#include "ops/active_row/adamw/problem.h"

namespace halofuse {
namespace active_row {
namespace adamw {

HF_CONSTEXPR int kInFlight = 4;  // elements of each tensor, for a thread

template <class Real, class Known>
struct Step {
  using Parameters = Problem<Real>;
  enum : int32_t { kGroupsPerCore = 4 };
  struct Shared {
    int64_t steps[kGroupSize];  // of each row, with this one; 0 if it is inactive
  };

  static HF_FUNCTION Element type_of(int tensor) {
    if (tensor == kValues) return Known::parameter();
    if (tensor == kGradient) return Known::gradient();
    return tensor == kFirstMoments ? Known::exp_avg() : Known::exp_avg_sq();
  }

  static HF_FUNCTION int64_t offset_of(HF_CONSTANT Matrix& matrix, int64_t row, int64_t element) {
    return row * matrix.column_stride +
           (Known::nested() ? row_offset(matrix, element) : element * matrix.row_stride);
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const int threads = problem.row_threads;
    const int lane = place.thread_id % threads;
    const int slot = place.thread_id / threads;
    const int64_t row = int64_t(place.group) * (kGroupSize / threads) + slot;
    if (lane == 0) shared.steps[slot] = row < problem.rows ? count_step(problem, buffers, row) : 0;
    group_barrier();
    const int64_t steps = shared.steps[slot];
    if (steps == 0) return;

    const Update<Real> update = update_of(problem, buffers, steps);
    const int step = kInFlight * threads;
    for (int64_t first = lane; first < problem.row_length; first += step) {
      Real at[kInFlight][kTensors];
      HF_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int offset = i * threads;
        const int64_t element = first + offset;
        HF_UNROLL
        for (int t = 0; t < kTensors; ++t) {
          at[i][t] = element < problem.row_length
                         ? load<Real>(buffers.at[t], type_of(t),
                                      offset_of(problem.tensors[t], row, element))
                         : Real(1);
        }
      }
      HF_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int offset = i * threads;
        const int64_t element = first + offset;
        if (element >= problem.row_length) break;
        update.apply(at[i][kGradient], at[i][kValues], at[i][kFirstMoments], at[i][kSecondMoments]);
        HF_UNROLL
        for (int t = 0; t < kGradient; ++t)
          store(buffers.at[t], type_of(t), offset_of(problem.tensors[t], row, element), at[i][t]);
      }
    }
  }
};

}  // namespace adamw
}  // namespace active_row
}  // namespace halofuse
