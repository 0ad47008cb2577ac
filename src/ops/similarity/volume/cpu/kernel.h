// The volume schedule's CPU kernel, which kernel.simd.cpp provides for each instruction set.
#pragma once

#include <cstddef>

#include "backends/cpu/instruction_sets.h"
#include "ops/similarity/problem.h"

namespace halofuse {
namespace similarity::volume {

// Rows and slices are filtered this many at a time.
constexpr int kCpuRun = 4;

// A box of one plane.
struct CpuPiece {
  Plane plane;
  Span slices;
  Span rows;
  Span columns;
  bool recounts;
};

template <class Real>
struct CpuKernel {
  // For pieces that are no wider or taller than this one.
  std::size_t (*scratch_bytes)(const Problem<Real>&, const CpuPiece&);
  // Writes a piece's maps and gradients, and returns its partial sums.
  Pair<double> (*run_piece)(const Problem<Real>&, const Buffers&, const CpuPiece&, void* scratch);
};

}  // namespace similarity::volume

HF_FOR_EACH_INSTRUCTION_SET(
    template <class Real> similarity::volume::CpuKernel<Real> volume_kernel())

}  // namespace halofuse
