// The CPU kernels, which kernels.simd.cpp provides for each instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/active_row/split_k.h"

namespace halofuse {
namespace active_row {

// A multiple of every instruction set's block of registers.
constexpr int kCpuTile = 192;
constexpr int kCpuDepth = 128;

// A product's operands and sums, which stay in the second-level cache.
template <class Real>
struct CpuPanels {
  Real left[kCpuTile * kCpuDepth];
  Real right[kCpuDepth * kCpuTile];
  Real sums[kCpuTile * kCpuTile];
};

template <class Real>
struct CpuKernels {
  // One part of the samples of grad_y.
  void (*pack_columns)(const Problem&, const Buffers&, int part);
  // The packed rows [first, end) of the weight.
  void (*pack_rows)(const Problem&, const Buffers&, int first, int end);
  void (*input_product)(const Problem&, const Buffers&, int64_t chunk, CpuPanels<Real>&);
  void (*weight_product)(const Problem&, const Buffers&, int64_t chunk, CpuPanels<Real>&);
  // The rows [first, end) of the weight's and the bias's gradients.
  void (*unpack_rows)(const Problem&, const Buffers&, int first, int end);
};

}  // namespace active_row

HF_FOR_EACH_INSTRUCTION_SET(template <class Real> active_row::CpuKernels<Real> active_row_kernels())

}  // namespace halofuse
