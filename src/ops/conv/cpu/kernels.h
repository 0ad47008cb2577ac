// The CPU kernels, which the .simd.cpp files provide for each instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/conv/product.h"
#include "ops/conv/stencil.h"

namespace halofuse {
namespace conv {

// How finely a sum is shared out. It does not follow the number of threads, so nor do its bits.
constexpr int64_t kCpuTasks = 32;

constexpr int kProductSide = 64;

template <class Real>
struct ProductScratch {
  Real sums[kProductSide][kProductSide];     // (m, a)
  Real source[kProductSide][kProductSide];   // (d, a)
  Real factors[kProductSide][kProductSide];  // (d, m)
  Stop across[kProductSide];
};

// The rows of a stencil that are in registers together.
constexpr int kCpuBand = 8;

// A task takes one group of channels through one part of the tiles. A tile has one plane, with the
// lanes of a register along its columns, or an interleaved plane for each lane.
struct CpuTiling {
  int planes;
  Size size;
  Size count;  // of tiles in an image
  int64_t tiles;
  int64_t groups;
  int64_t parts;
  int window_pitch;
  int window_cells;
  int centre_pitch;
  int centre_cells;
  int tap_cells;  // a register for each tap
};

// Scratch memory holds the windows, the centres, the taps' values, and then the sums: a tile of
// them for a filter, or registers for each tap for a correlation.
template <class Formula>
HF_FUNCTION int scratch_cells(const CpuTiling& tiling) {
  return Formula::kWindows * tiling.window_cells + Formula::kCentres * tiling.centre_cells +
         Formula::kTapValues * tiling.tap_cells +
         max(tiling.centre_cells, Formula::kSumCount * tiling.tap_cells);
}

using CpuStencilKernel = void (*)(const Stencil& stencil, const CpuTiling& tiling,
                                  const Buffers& buffers, int64_t task, void* scratch);

}  // namespace conv

HF_FOR_EACH_INSTRUCTION_SET(template <class Real>
                            void multiply_conv_tile(const conv::Product& product,
                                                    const Buffers& buffers, int64_t index,
                                                    conv::ProductScratch<Real>& scratch))

HF_FOR_EACH_INSTRUCTION_SET(template <class Real> int stencil_lanes())
HF_FOR_EACH_INSTRUCTION_SET(template <class Formula>
                            conv::CpuStencilKernel stencil_filter(bool is_double))
HF_FOR_EACH_INSTRUCTION_SET(template <class Formula>
                            conv::CpuStencilKernel stencil_correlation(bool is_double))

}  // namespace halofuse
