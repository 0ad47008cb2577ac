// The CPU kernels, which kernels.simd.cpp provides for each instruction set, and how their work is
// cut up.
#pragma once

#include <cstddef>

#include "backends/cpu/instruction_sets.h"
#include "ops/similarity/guard.h"

namespace halofuse {
namespace similarity {

// The longest row, halos included, that a tile may have, in elements of all its channels.
constexpr int kCpuRowLength = 1024;
constexpr int kCpuMostChannels = 8;

// A rectangle of `channels` neighbouring planes; more than one only if they are interleaved.
struct CpuTile {
  Plane plane;
  int channels;
  int slice;
  Span rows;
  Span columns;
  int64_t index;  // among the tiles of its planes
};

template <class Real>
struct CpuKernels {
  std::size_t (*scratch_bytes)(const Problem<Real>&);
  void (*run_tile)(const Problem<Real>&, const Buffers&, const CpuTile&, void* scratch);
  void (*survey_chunk)(const Problem<Real>&, const Buffers&, int64_t plane_index, int chunk);
};

}  // namespace similarity

HF_FOR_EACH_INSTRUCTION_SET(template <class Real> similarity::CpuKernels<Real> ssim_kernels())

}  // namespace halofuse
