// A step of AdamW on the active rows of one parameter, and its formula.
#pragma once

#include "ops/active_row/problem.h"

namespace halofuse {
namespace active_row {
namespace adamw {

// The first four have the parameter's shape.
enum Slot : int32_t {
  kValues,
  kFirstMoments,
  kSecondMoments,
  kGradient,
  kRowSteps,
  kActive,
  kRate
};
HF_CONSTEXPR int kTensors = 4;

// A row of the parameter may have several axes, so it is a column of these matrices.
template <class Real>
struct Problem {
  Matrix tensors[kTensors];
  int64_t rows;
  int64_t row_length;
  int64_t active_stride;
  int32_t has_mask;
  Element rate_type;    // of a learning rate in a tensor, which then replaces `rate`
  int32_t row_threads;  // on a GPU: a power of two
  Real rate;
  Real beta1;
  Real beta2;
  Real share1;  // 1 - beta1, rounded only after the subtraction
  Real share2;
  Real eps;
  Real weight_decay;
};

// Counts a step of the row, and returns how many it has had; or 0, if it is inactive.
template <class Real>
HF_FUNCTION int64_t count_step(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                               int64_t row) {
  if (problem.has_mask != 0 && buffers.at[kActive][row * problem.active_stride] == 0) return 0;
  return ++buffer_of<int64_t>(buffers, kRowSteps)[row];
}

// 1 - (1 - share)^steps, by squaring. Since 1 - (1 - a)(1 - b) = a + b(1 - a), nothing cancels.
template <class Real>
HF_FUNCTION Real bias_correction(Real share, int64_t steps) {
  Real total = 0;
  for (; steps > 0; steps /= 2, share += share * (1 - share)) {
    if (steps % 2 != 0) total += share * (1 - total);
  }
  return total;
}

// The update of a row that is taking its n-th step.
template <class Real>
struct Update {
  Real beta1;
  Real beta2;
  Real share1;
  Real share2;
  Real eps;
  Real kept;  // of a value, by the weight decay
  Real step_size;
  Real second_scale;

  HF_FUNCTION void apply(Real gradient, HF_THREAD Real& value, HF_THREAD Real& first,
                         HF_THREAD Real& second) const {
    first = beta1 * first + share1 * gradient;
    second = beta2 * second + share2 * gradient * gradient;
    value = kept * value - step_size * first / (square_root(second) * second_scale + eps);
  }
};

template <class Real>
HF_FUNCTION Update<Real> update_of(HF_CONSTANT Problem<Real>& problem,
                                   HF_THREAD const Buffers& buffers, int64_t steps) {
  const Real rate = problem.rate_type == kAbsent
                        ? problem.rate
                        : load<Real>(buffers.at[kRate], problem.rate_type, 0);
  return {problem.beta1,
          problem.beta2,
          problem.share1,
          problem.share2,
          problem.eps,
          1 - rate * problem.weight_decay,
          rate / bias_correction<Real>(problem.share1, steps),
          1 / square_root(bias_correction<Real>(problem.share2, steps))};
}

}  // namespace adamw
}  // namespace active_row
}  // namespace halofuse
