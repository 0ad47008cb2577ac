// What the CPU's filter and correlation share: a task's tiles, and their terms in registers.
//
// Both work on a band of eight registers, one above the other, and a stack of up to seven taps of
// one column of the kernel. Each register of the window is loaded once for all the taps of the
// stack, so the multipliers set the pace and not the unaligned loads. The sums pass through the
// first cache. Kept in registers, they would be too few: each multiply-add would wait for the one
// before it.
#pragma once

#include <type_traits>

#include "ops/conv/cpu/io.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/math.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// The primitives of math.h, for registers.
template <class Real>
HF_FUNCTION Vec<Real> relu(Vec<Real> value) {
  return at_least(Vec<Real>(0), value);
}

template <class Real>
HF_FUNCTION Vec<Real> add_if_over(Vec<Real> sum, Vec<Real> term, Vec<Real> value,
                                  Vec<Real> threshold) {
  return if_at_most(value, threshold, sum, sum + term);
}

namespace stencils {

using conv::CpuTiling;
using conv::kCpuBand;
using conv::Stencil;

// Left to itself, GCC keeps the offset of each row on the stack, and loads a register of the window
// again for each of its terms.
template <class Real>
HF_FUNCTION void compiler_keep_in_registers([[maybe_unused]] const Real*& address,
                                            [[maybe_unused]] Vec<Real>& value) {
#if defined(__GNUC__) && defined(__AVX2__)
  asm("" : "+v"(value.lanes));
  asm("" : "+r"(address));
#endif
}

// The rows of a window that one band and stack read.
template <int Begin, int End>
struct Reach {};

template <class Formula, class Real>
class Task {
 public:
  Task(const Stencil& stencil, const CpuTiling& tiling, const Buffers& buffers, int64_t index,
       void* scratch)
      : stencil_(stencil),
        tiling_(tiling),
        buffers_(buffers),
        part_(index / tiling.sets),
        channel_(index % tiling.sets * tiling.set_size),
        end_of_set_(min(channel_ + tiling.set_size, stencil.channels)),
        windows_(static_cast<Real*>(scratch)),
        centres_(windows_ + Formula::kWindows * tiling.window_cells),
        taps_(centres_ + Formula::kCentres * tiling.centre_cells),
        sums_(taps_ + Formula::kTapValues * tiling.tap_cells) {}

 protected:
  using V = Vec<Real>;
  using Block = conv_io::Block<Real>;
  using Lookahead = conv_io::Lookahead;
  static constexpr int kLanes = V::kLanes;
  // As many taps as the registers hold. float64 is not worth the code of tall stacks.
  static constexpr int kTallestStack = sizeof(Real) == 8    ? 3
                                       : Formula::kLinear   ? 7
                                       : kVectorBytes == 64 ? 5
                                                            : 3;

  // Calls body() for each group of the set's channels, with its taps loaded.
  template <class Body>
  HF_FUNCTION void for_each_group(const Body& body) {
    for (; channel_ < end_of_set_; channel_ += tiling_.planes) {
      channels_ = int(min<int64_t>(tiling_.planes, end_of_set_ - channel_));
      load_taps();
      body();
    }
  }

  // Each value of each tap becomes a register, so that both kinds of tile read it alike.
  void load_taps() const {
    if (Formula::kTapValues == 0) return;
    for (int lane = 0; lane < channels_; ++lane) {
      for (int i = 0; i < stencil_.taps.rows; ++i) {
        for (int j = 0; j < stencil_.taps.columns; ++j) {
          Real values[3];
          conv::load_tap<Formula>(stencil_, buffers_, channel_ + lane, i, j, values);
          for (int v = 0; v < Formula::kTapValues; ++v) {
            Real* cells = taps_ + v * tiling_.tap_cells + tap_at(i, j) * kLanes;
            lane == 0 ? V(values[v]).store(cells) : void(cells[lane] = values[v]);
          }
        }
      }
    }
  }

  Block tile_at(int64_t index) const {
    const int64_t line = index / tiling_.count.columns;
    return {{line / tiling_.count.rows, channel_},
            channels_,
            int(line % tiling_.count.rows) * tiling_.size.rows,
            int(index % tiling_.count.columns) * tiling_.size.columns,
            tiling_.size,
            sums_,
            tiling_.centre_pitch,
            tiling_.planes};
  }

  // Calls visit(block, field, buffer, image) for all that a tile reads.
  template <class Visit>
  HF_FUNCTION void for_each_input(Block block, const Visit& visit) const {
    for (int f = 0; f < Formula::kCentres; ++f) {
      block.cells = centres_ + f * tiling_.centre_cells;
      visit(block, stencil_.centres[f], buffers_.at[conv::kCentre + f], stencil_.size);
    }
    block.row -= stencil_.top;
    block.column -= stencil_.left;
    block.size.rows += stencil_.taps.rows - 1;
    block.size.columns += stencil_.taps.columns - 1;
    block.pitch = tiling_.window_pitch;
    for (int f = 0; f < Formula::kWindows; ++f) {
      block.cells = windows_ + f * tiling_.window_cells;
      visit(block, stencil_.windows[f], buffers_.at[conv::kWindow + f], stencil_.window_size);
    }
  }

  // Loads each of the part's tiles, and calls body(the block of its output, the next one's inputs).
  template <class Body>
  HF_FUNCTION void for_each_tile(const Body& body) const {
    const int64_t begin = part_ * tiling_.tiles / tiling_.parts;
    const int64_t end = (part_ + 1) * tiling_.tiles / tiling_.parts;
    for (int64_t index = begin; index < end; ++index) {
      const Block tile = tile_at(index);
      for_each_input(tile, conv_io::load_block<Real>);
      Block next = tile_at(index + 1 < end ? index + 1 : begin);
      if (index + 1 == end) next.plane.channel += tiling_.planes;
      Lookahead ahead;
      if (next.plane.channel < end_of_set_) {
        for_each_input(next, [&](const auto&... input) { ahead.add(input...); });
      }
      body(tile, ahead);
    }
  }

  int stack_count() const { return ceil_div(stencil_.taps.rows, kTallestStack); }

  int stacks_across_tile() const { return tiling_.centre_pitch / kLanes * stack_count(); }

  conv::Size cells_inside(const Block& tile) const {
    return {min(tile.size.rows, stencil_.size.rows - tile.row),
            min(tile.size.columns, stencil_.size.columns - tile.column) * tile.planes};
  }

  // Cuts the kernel's rows into stacks of nearly equal height, and calls body(height, first row).
  template <class Body>
  HF_FUNCTION void for_each_stack(const Body& body) const {
    int first = 0;
    for (int left = stack_count(); left > 0; --left) {
      const int height =
          left == 1 ? stencil_.taps.rows - first : (stencil_.taps.rows - first) / left;
      with_height<kTallestStack>(height, first, body);
      first += height;
    }
  }

  template <int Height, class Body>
  static HF_FUNCTION void with_height(int height, int first, const Body& body) {
    if (height == Height) return body(std::integral_constant<int, Height>{}, first);
    if constexpr (Height > 1) with_height<Height - 1>(height, first, body);
  }

  // The operands that stay in registers while a window goes by.
  struct Registers {
    V centres[kCpuBand][2];
    V taps[kTallestStack][3];
  };

  HF_FUNCTION void hold_centres(int row, int cell, Registers& held) const {
    const Real* centre = centres_ + row * tiling_.centre_pitch + cell;
    HF_UNROLL
    for (int r = 0; r < kCpuBand; ++r, centre += tiling_.centre_pitch) {
      for (int f = 0; f < Formula::kCentres; ++f) {
        held.centres[r][f] = V::load(centre + f * tiling_.centre_cells);
      }
    }
  }

  template <int Height>
  HF_FUNCTION void hold_stack(int first, int j, Registers& held) const {
    const Real* tap = taps_ + tap_at(first, j) * kLanes;
    HF_UNROLL
    for (int i = 0; i < Height; ++i) {
      for (int v = 0; v < Formula::kTapValues; ++v) {
        held.taps[i][v] = V::load(tap + v * tiling_.tap_cells + i * kLanes);
      }
    }
  }

  // Calls body(reach) for the window that starts at row `top` of the image. Where its first or its
  // last rows are all padding, the triangle of terms that they make is left out.
  template <int Height, class Body>
  HF_FUNCTION void with_reach(int top, const Body& body) const {
    if constexpr (Formula::kLinear && Height > 5) {
      if (top + Height - 1 <= 0) return body(Reach<Height - 1, kCpuBand + Height - 1>{});
      if (top + kCpuBand >= stencil_.window_size.rows) return body(Reach<0, kCpuBand>{});
    }
    body(Reach<0, kCpuBand + Height - 1>{});
  }

  // Calls add(r, i, operands) for row r of the band and tap i of the stack. The window goes by one
  // register at a time, from `window` down, and each meets all its terms at once.
  template <int Height, int Begin, int End, class Add>
  HF_FUNCTION void for_each_term(Reach<Begin, End> /*reach*/, const Real* window, int64_t pitch,
                                 const Registers& held, const Add& add) const {
    window += Begin * pitch;
    HF_UNROLL
    for (int down = Begin; down < End; ++down) {
      conv::Operands<V> at;
      for (int f = 0; f < Formula::kWindows; ++f) {
        at.window[f] = V::load(window + f * tiling_.window_cells);
        compiler_keep_in_registers(window, at.window[f]);
      }
      window += pitch;
      HF_UNROLL
      for (int r = 0; r < kCpuBand; ++r) {
        const int i = down - r;
        if (!within(i, Height)) continue;
        for (int f = 0; f < Formula::kCentres; ++f) at.centre[f] = held.centres[r][f];
        for (int v = 0; v < Formula::kTapValues; ++v) at.tap[v] = held.taps[i][v];
        add(r, i, at);
      }
    }
  }

  const Real* window_at(int row, int cell, int j) const {
    return windows_ + row * tiling_.window_pitch + cell + j * tiling_.planes;
  }

  // In scratch memory the taps lie column by column.
  int tap_at(int i, int j) const { return j * stencil_.taps.rows + i; }

  struct Span {
    int begin;
    int end;
  };

  // Where a register has only one column, the products with the padding can be left out.
  Span tap_columns(const Block& tile, int cell) const {
    if (!Formula::kLinear || tile.planes == 1) return {0, stencil_.taps.columns};
    const int left = tile.column + cell / kLanes - stencil_.left;
    return {max(0, -left), min(stencil_.taps.columns, stencil_.window_size.columns - left)};
  }

  template <int Count>
  static HF_FUNCTION void copy(const V* from, V* to) {
    HF_UNROLL
    for (int i = 0; i < Count; ++i) to[i].lanes = from[i].lanes;
  }

  const Stencil& stencil_;
  const CpuTiling& tiling_;
  const Buffers& buffers_;
  int64_t part_;
  int64_t channel_;
  int64_t end_of_set_;
  int channels_ = 0;  // in the group
  Real* windows_;
  Real* centres_;
  Real* taps_;
  Real* sums_;
};

}  // namespace stencils
}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
