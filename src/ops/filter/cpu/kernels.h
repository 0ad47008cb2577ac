// The CPU kernel, which kernels.simd.cpp provides for each instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/filter/problem.h"

namespace halofuse {
namespace filter {

// Rows are filtered down the columns this many at a time, so that a row that is loaded once feeds
// several of them.
constexpr int kCpuBatch = 4;

// Whether a window has too many rows for long ones to stay in cache.
HF_FUNCTION bool is_tall(const Axis& down) { return down.radius > 32; }

// A rectangle of outputs, in `channels` neighbouring channels.
struct CpuTile {
  Plane plane;
  int slice;
  int channels;
  int first_row;
  int rows;
  int first_column;
  int columns;
};

template <class Real>
struct CpuJob {
  Problem problem;
  Buffers buffers;
  const Real* down_taps;  // Each is followed by its reverse.
  const Real* along_taps;
  int64_t pitch;  // of the scratch memory's lines
};

// The window's rows, a batch that has been filtered down, one for what folds onto it, a line of
// zeros, and one for output.
HF_FUNCTION int scratch_lines(const Problem& problem) {
  return (2 * problem.down.radius + kCpuBatch) + 2 * kCpuBatch + 2;
}

}  // namespace filter

HF_FOR_EACH_INSTRUCTION_SET(template <class Real> void filter_tile(const filter::CpuJob<Real>& job,
                                                                   const filter::CpuTile& tile,
                                                                   Real* scratch))

}  // namespace halofuse
