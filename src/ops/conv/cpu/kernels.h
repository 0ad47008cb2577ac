// The CPU kernels, which the .simd.cpp files provide for each instruction set.
#pragma once

#include "backends/cpu/instruction_sets.h"
#include "ops/conv/product.h"
#include "ops/conv/stencil.h"

namespace halofuse {
namespace conv {

// How finely a sum is shared out. It does not follow the number of threads, so nor do its bits.
constexpr int64_t kCpuTasks = 32;

// The most rows and columns in a product's tile, and the depth that it takes at a time. Of that, a
// panel of the factors stays in the first cache, and its sums with a strip of columns in registers.
constexpr int kCpuTileHeight = 128;
constexpr int kCpuTileWidth = 288;
constexpr int kCpuStretch = 128;
constexpr int kCpuPanel = 64;
constexpr int kCpuStrip = 6;

// A product's scratch memory, in numbers: a panel, the copy of the source, and the sums as (a, m).
struct ProductScratch {
  int source_pitch;
  int sums_pitch;
  int source;
  int sums;
  int cells;

  HF_FUNCTION explicit ProductScratch(const Product& product)
      : source_pitch(pitch_for(product.reads_along_depth != 0 ? kCpuStretch : product.tile_width)),
        sums_pitch(pitch_for(product.tile_height)),
        source(kCpuStretch * kCpuPanel),
        sums(source +
             source_pitch * (product.reads_along_depth != 0 ? product.tile_width : kCpuStretch)),
        cells(sums + sums_pitch * product.tile_width) {}

  // An odd number of cache lines, so that a walk down a column uses every set of a cache.
  static HF_FUNCTION int pitch_for(int cells) { return (ceil_div(cells, 16) | 1) * 16; }
};

// The rows of a stencil, or the columns of a channelwise pass, that are in registers together.
constexpr int kCpuBand = 8;
constexpr int kCpuTallestTile = 8 * kCpuBand;

// A tile has one plane, with the lanes of a register along its columns, or an interleaved plane for
// each lane. Those planes' channels are a group, and a task takes the groups of one set, one after
// the other, through one part of the tiles.
struct CpuTiling {
  int planes;
  Size size;
  Size count;  // of tiles in an image
  int64_t tiles;
  int64_t set_size;  // in channels
  int64_t sets;
  int64_t parts;
  int window_pitch;
  int window_cells;
  int centre_pitch;
  int centre_cells;
  int tap_cells;  // a register for each tap
};

// Scratch memory holds the windows, the centres, the taps' values, and then the sums: a tile of
// them for a filter, or for a correlation registers for each tap, over the part and over a tile.
template <class Formula>
HF_FUNCTION int scratch_cells(const CpuTiling& tiling) {
  return Formula::kWindows * tiling.window_cells + Formula::kCentres * tiling.centre_cells +
         Formula::kTapValues * tiling.tap_cells +
         max(tiling.centre_cells, 2 * Formula::kSumCount * tiling.tap_cells);
}

using CpuStencilKernel = void (*)(const Stencil& stencil, const CpuTiling& tiling,
                                  const Buffers& buffers, int64_t task, void* scratch);

// A task takes one set of channels through one part of the tiles. Its scratch memory holds the
// set's taps, and then a register for each pixel of a tile and of its window.
struct ChannelwiseTiling {
  static constexpr int kSet = 64;

  Size tile;
  Size window;
  Size count;  // of tiles in an image
  int64_t tiles;
  int64_t sets;
  int64_t tap_cells;

  HF_FUNCTION explicit ChannelwiseTiling(const Channelwise& pass)
      : tile{side(pass.rows, 8, 1), side(pass.columns, 64, kCpuBand)},
        window{reach(pass.rows, tile.rows), reach(pass.columns, tile.columns)},
        count{ceil_div(pass.rows.size, tile.rows), ceil_div(pass.columns.size, tile.columns)},
        tiles(pass.images * count.rows * count.columns),
        sets(ceil_div<int64_t>(pass.channels, kSet)),
        tap_cells(kSet * (tap_count(pass) + 1)) {}

  HF_FUNCTION int64_t scratch_cells(int lanes) const {
    return tap_cells + int64_t{lanes} * (tile.rows * tile.columns + window.rows * window.columns);
  }

  // Even tiles, with a multiple of `unit` positions in each phase. They cover about `pixels` of the
  // convolution's input, or else as many as a kernel does, so that a window is not mostly halo.
  static HF_FUNCTION int side(const Axis& axis, int pixels, int unit) {
    const int step = unit * axis.spread;
    const int units = ceil_div(axis.size, step);
    const int wanted = max(pixels, min(span(axis), 64));
    return ceil_div(units, ceil_div(units, max(wanted / (step * axis.stride), 1))) * step;
  }

  static HF_FUNCTION int span(const Axis& axis) {
    return (axis.taps - 1) * max(axis.dilation, -axis.dilation);
  }

  static HF_FUNCTION int reach(const Axis& axis, int positions) {
    return axis.taps == 0 ? 0 : ((positions - 1) * axis.stride + span(axis)) / axis.spread + 1;
  }
};

using CpuChannelwiseKernel = void (*)(const Channelwise& pass, const Buffers& buffers, int64_t task,
                                      void* scratch);

}  // namespace conv

HF_FOR_EACH_INSTRUCTION_SET(template <class Real> void multiply_conv_tile(
    const conv::Product& product, const Buffers& buffers, int64_t index, void* scratch))
HF_FOR_EACH_INSTRUCTION_SET(template <class Real> void filter_channels(
    const conv::Channelwise& pass, const Buffers& buffers, int64_t task, void* scratch))
HF_FOR_EACH_INSTRUCTION_SET(template <class Real> void correlate_channels(
    const conv::Channelwise& pass, const Buffers& buffers, int64_t task, void* scratch))

HF_FOR_EACH_INSTRUCTION_SET(template <class Real> int stencil_lanes())
HF_FOR_EACH_INSTRUCTION_SET(template <class Formula>
                            conv::CpuStencilKernel stencil_filter(bool is_double))
HF_FOR_EACH_INSTRUCTION_SET(template <class Formula>
                            conv::CpuStencilKernel stencil_correlation(bool is_double))

}  // namespace halofuse
