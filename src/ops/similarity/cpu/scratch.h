// The rows that a CPU tile streams through.
#pragma once

#include "backends/cpu/vec.h"
#include "ops/similarity/cpu/kernels.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// Rows are filtered down the columns this many at a time, so that a row that is loaded once feeds
// several of them.
constexpr int kBatch = 6;

// Vector loops may run past the end of the data, into the slack. The odd number of cache lines
// keeps one column of many rows from falling into one cache set.
template <class Real>
struct alignas(64) Line {
  Real at[similarity::kCpuRowLength + 5 * 64 / sizeof(Real)];
};

// Everything but the rings, whose heights depend on the window. All rows are flat (see Rows),
// and start at the first input, the first centre or the first owned pixel.
template <class Real>
struct SsimScratch {
  struct Input {
    Line<Real> sum;         // shifted
    Line<Real> difference;  // not shifted, because L1 needs its exact sign
    Line<Real> mask;        // which hides or multiplies
    Line<Real> adjusted;    // that image less y
    Line<Real> slopes[2];   // of x and of that image, if they are composited
  };
  struct Moments {
    Line<Real> field[6];
  };
  struct Slopes {
    Line<Real> field[5];
  };

  // For each column, what depends on its channel or on its distance from the edge.
  Line<Real> sum_shift;
  Line<Real> difference_shift;
  Line<Real> ssim_weight;
  Line<Real> l1_weight;
  Line<Real> ones;
  Line<Real> share;  // these two are the guard's
  Line<Real> clipped_share;
  similarity::Guard<Real> guards[similarity::kCpuMostChannels];

  Moments moments[kBatch];
  Line<Real> dissimilarity;
  Slopes slopes;
  Slopes filtered[kBatch];
  Line<Real> spare[4];
  Line<Real> reach;  // the furthest so far
  Line<Real> mean_doubt;
  Line<Real> gradient_doubt;
  Line<double> dissimilarity_sums;
  Line<double> l1_sums;

  static HF_FUNCTION int ring_rows(int radius) { return 2 * radius + kBatch; }
  static std::size_t bytes(const similarity::Problem<Real>& problem) {
    const std::size_t row = sizeof(Input) + (has_gradient(problem) ? sizeof(Slopes) : 0);
    return sizeof(SsimScratch) + ring_rows(problem.radius) * row;
  }
  Input* input_ring() { return reinterpret_cast<Input*>(this + 1); }
  Slopes* slope_ring(const similarity::Problem<Real>& problem) {
    return reinterpret_cast<Slopes*>(input_ring() + ring_rows(problem.radius));
  }
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
