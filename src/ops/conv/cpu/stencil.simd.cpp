// The CPU kernels of the stencils.
//
// Both work on a band of eight registers, one above the other, and a stack of up to seven taps of
// one column of the kernel. Each register of the window is loaded once for all the taps of the
// stack, so the multipliers set the pace and not the unaligned loads.
#include <bit>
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

namespace {

using conv::CpuTiling;
using conv::kCpuBand;
using conv::Stencil;

template <class Formula, class Real>
class Task {
 public:
  Task(const Stencil& stencil, const CpuTiling& tiling, const Buffers& buffers, int64_t index,
       void* scratch)
      : stencil_(stencil),
        tiling_(tiling),
        buffers_(buffers),
        part_(index / tiling.groups),
        channel_(index % tiling.groups * tiling.planes),
        channels_(int(min<int64_t>(tiling.planes, stencil.channels - channel_))),
        windows_(static_cast<Real*>(scratch)),
        centres_(windows_ + Formula::kWindows * tiling.window_cells),
        taps_(centres_ + Formula::kCentres * tiling.centre_cells),
        sums_(taps_ + Formula::kTapValues * tiling.tap_cells) {
    load_taps();
  }

  void filter() const {
    Real biases[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      biases[lane] = conv::load_bias<Real>(stencil_, buffers_, channel_ + min(lane, channels_ - 1));
    }
    for_each_tile([&](const Block& tile, Lookahead& ahead) {
      ahead.add(tile, stencil_.output, buffers_.at[conv::kSums], stencil_.size);
      ahead.spread_over(stacks_across_tile() * tile.size.rows / kCpuBand);
      const conv::Size inside = cells_inside(tile);
      for (int row = 0; row < inside.rows; row += kCpuBand) {
        for (int cell = 0; cell < inside.columns; cell += kLanes) {
          filter_band(tile, row, cell, V::load(biases), ahead);
        }
      }
      conv_io::store_block(tile, stencil_.output, buffers_.at[conv::kSums], stencil_.size);
    });
  }

  void correlate() const {
    std::memset(sums_, 0, sizeof(Real) * Formula::kSumCount * tiling_.tap_cells);
    V total = 0;
    for_each_tile([&](const Block& tile, Lookahead& ahead) {
      ahead.spread_over(stacks_across_tile() * stencil_.taps.columns);
      for_each_stack([&](auto height, int first) {
        for (int j = 0; j < stencil_.taps.columns; ++j)
          correlate_stack<height>(tile, first, j, ahead);
      });
      total += centre_total();
    });

    Real* out =
        buffer_of<Real>(buffers_, conv::kSums) + part_ * part_size(stencil_, Formula::kSumCount);
    Real totals[kLanes];
    total.store(totals);
    for (int lane = 0; lane < channels_; ++lane) {
      const Real upstream = sum_of_plane(totals, lane);
      out[index_of_total(stencil_, Formula::kSumCount, channel_ + lane)] = upstream;
      for (int tap = 0; tap < tap_count(stencil_); ++tap) store_tap_sums(out, lane, tap, upstream);
    }
  }

 private:
  using V = Vec<Real>;
  using Block = conv_io::Block<Real>;
  using Lookahead = conv_io::Lookahead;
  static constexpr int kLanes = V::kLanes;
  static constexpr int kRegisters = kVectorBytes == 64 ? 32 : 16;
  // As many taps as the registers hold: in a filter their values, beside a band of sums, and in a
  // correlation, which reads no tap if it is linear, their sums. float64 is not worth the code of
  // tall stacks.
  static constexpr int kTallestStack = sizeof(Real) == 8          ? 3
                                       : Formula::kTapValues == 0 ? 13
                                       : Formula::kLinear         ? (kRegisters == 32 ? 7 : 6)
                                       : kRegisters == 32         ? 5
                                                                  : 3;

  // Each value of each tap becomes a register, so that both kinds of tile read it alike.
  void load_taps() const {
    for (int tap = 0; tap < tap_count(stencil_); ++tap) {
      const int i = tap / stencil_.taps.columns;
      const int j = tap % stencil_.taps.columns;
      for (int lane = 0; lane < channels_; ++lane) {
        Real values[3];
        conv::load_tap<Formula>(stencil_, buffers_, channel_ + lane, i, j, values);
        for (int v = 0; v < Formula::kTapValues; ++v) {
          Real* cells = taps_ + v * tiling_.tap_cells + tap * kLanes;
          lane == 0 ? V(values[v]).store(cells) : void(cells[lane] = values[v]);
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
    const int64_t end = (part_ + 1) * tiling_.tiles / tiling_.parts;
    for (int64_t index = part_ * tiling_.tiles / tiling_.parts; index < end; ++index) {
      const Block tile = tile_at(index);
      for_each_input(tile, conv_io::load_block<Real>);
      Lookahead ahead;
      if (index + 1 < end) {
        for_each_input(tile_at(index + 1), [&](const auto&... input) { ahead.add(input...); });
      }
      body(tile, ahead);
    }
  }

  // A stack that leaves fewer than four registers for the centres makes too many loads of a planar
  // window, half of which straddle two cache lines.
  int stack_count() const {
    const int tallest = tiling_.planes > 1 ? kTallestStack : min(kTallestStack, kRegisters - 5);
    return ceil_div(stencil_.taps.rows, tallest);
  }

  // The steps of a Lookahead in each row of bands.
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

  // Calls add(r, i, operands) for each of `Rows` rows and each tap i of the stack. The window goes
  // by one register at a time, and meets all its terms at once, so that it needs only that one.
  // Those terms go to different sums, whether the sums are the rows' or the taps'.
  template <int Rows, int Height, class Add>
  HF_FUNCTION void for_each_term(int row, int cell, int first, int j, const Add& add) const {
    const Real* window =
        windows_ + (row + first) * tiling_.window_pitch + cell + j * tiling_.planes;
    const Real* centre = centres_ + row * tiling_.centre_pitch + cell;
    const Real* tap = taps_ + (first * stencil_.taps.columns + j) * kLanes;
    HF_UNROLL
    for (int down = 0; down < Rows + Height - 1; ++down, window += tiling_.window_pitch) {
      conv::Operands<V> at;
      HF_UNROLL
      for (int f = 0; f < Formula::kWindows; ++f) {
        at.window[f] = V::load(window + f * tiling_.window_cells);
      }
      HF_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const int i = down - r;
        if (!within(i, Height)) continue;
        HF_UNROLL
        for (int f = 0; f < Formula::kCentres; ++f) {
          at.centre[f] = V::load(centre + f * tiling_.centre_cells + r * tiling_.centre_pitch);
        }
        HF_UNROLL
        for (int v = 0; v < Formula::kTapValues; ++v) {
          at.tap[v] = V::load(tap + v * tiling_.tap_cells + i * stencil_.taps.columns * kLanes);
        }
        add(r, i, at);
      }
    }
  }

  // Where a register has only one column, the products with the padding can be left out.
  static bool skips_padding(const Block& tile) { return Formula::kLinear && tile.planes > 1; }
  int leftmost(const Block& tile, int cell) const {
    return tile.column + cell / kLanes - stencil_.left;
  }

  void filter_band(const Block& tile, int row, int cell, V bias, Lookahead& ahead) const {
    Real* out = sums_ + row * tiling_.centre_pitch + cell;
    for (int r = 0; r < kCpuBand; ++r) bias.store(out + r * tiling_.centre_pitch);
    const bool skips = skips_padding(tile);
    const int left = leftmost(tile, cell);
    const int width = stencil_.taps.columns;
    const int j = skips ? max(0, -left) : 0;
    const int end = skips ? min(width, stencil_.window_size.columns - left) : width;
    for_each_stack([&](auto height, int first) {
      ahead.step();
      filter_stack<height>(row, cell, first, j, end, out);
    });
  }

  template <int Height>
  void filter_stack(int row, int cell, int first, int j, int end, Real* out) const {
    V sums[kCpuBand];
    HF_UNROLL
    for (int r = 0; r < kCpuBand; ++r) sums[r] = V::load(out + r * tiling_.centre_pitch);
    for (; j < end; ++j) {
      for_each_term<kCpuBand, Height>(
          row, cell, first, j,
          [&](int r, int, const conv::Operands<V>& at) { Formula::add(&sums[r], at); });
    }
    const int pitch = tiling_.centre_pitch;
    HF_UNROLL
    for (int r = 0; r < kCpuBand; ++r) sums[r].store(out + r * pitch);
  }

  template <int Height>
  void correlate_stack(const Block& tile, int first, int j, Lookahead& ahead) const {
    V sums[Height][Formula::kSumCount] = {};
    // As many rows of the centres as there are registers for, beside the sums and the window.
    constexpr int kSpare = kRegisters - Formula::kSumCount * Height - 1;
    constexpr int kRows = std::bit_floor(unsigned{min(kSpare / Formula::kCentres, kCpuBand)});
    const conv::Size inside = cells_inside(tile);
    for (int cell = 0; cell < inside.columns; cell += kLanes) {
      ahead.step();
      if (skips_padding(tile) && !within(leftmost(tile, cell) + j, stencil_.window_size.columns)) {
        continue;
      }
      for (int row = 0; row < inside.rows; row += kRows) {
        for_each_term<kRows, Height>(
            row, cell, first, j,
            [&](int, int i, const conv::Operands<V>& at) { Formula::add(sums[i], at); });
      }
    }
    HF_UNROLL
    for (int i = 0; i < Height; ++i) {
      HF_UNROLL
      for (int sum = 0; sum < Formula::kSumCount; ++sum) {
        Real* total =
            sums_ + sum * tiling_.tap_cells + ((first + i) * stencil_.taps.columns + j) * kLanes;
        (V::load(total) + sums[i][sum]).store(total);
      }
    }
  }

  V centre_total() const {
    const Real* upstream = centres_ + (Formula::kCentres - 1) * tiling_.centre_cells;
    V sums[4] = {};
    for (int cell = 0; cell < tiling_.centre_cells; cell += 4 * kLanes) {
      HF_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += V::load(upstream + cell + i * kLanes);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // Of a register's lanes, one plane has either one or all.
  Real sum_of_plane(const Real* lanes, int lane) const {
    Real sum = lanes[lane];
    for (int other = 1; tiling_.planes == 1 && other < kLanes; ++other) sum += lanes[other];
    return sum;
  }

  void store_tap_sums(Real* out, int lane, int tap, [[maybe_unused]] Real upstream) const {
    Real sums[Formula::kSumCount];
    for (int sum = 0; sum < Formula::kSumCount; ++sum) {
      sums[sum] = sum_of_plane(sums_ + sum * tiling_.tap_cells + tap * kLanes, lane);
    }
    if constexpr (!Formula::kLinear) {
      Real values[Formula::kTapValues];
      for (int v = 0; v < Formula::kTapValues; ++v)
        values[v] = taps_[v * tiling_.tap_cells + tap * kLanes + lane];
      Formula::finish(sums, values, upstream);
    }
    for (int sum = 0; sum < Formula::kSumCount; ++sum) {
      out[index_of_sum(stencil_, sum, channel_ + lane, tap)] = sums[sum];
    }
  }

  const Stencil& stencil_;
  const CpuTiling& tiling_;
  const Buffers& buffers_;
  int64_t part_;
  int64_t channel_;
  int channels_;
  Real* windows_;
  Real* centres_;
  Real* taps_;
  Real* sums_;
};

template <class Formula, class Real>
void filter(const Stencil& stencil, const CpuTiling& tiling, const Buffers& buffers, int64_t task,
            void* scratch) {
  Task<Formula, Real>(stencil, tiling, buffers, task, scratch).filter();
}

template <class Formula, class Real>
void correlate(const Stencil& stencil, const CpuTiling& tiling, const Buffers& buffers,
               int64_t task, void* scratch) {
  Task<Formula, Real>(stencil, tiling, buffers, task, scratch).correlate();
}

}  // namespace

template <class Real>
int stencil_lanes() {
  return Vec<Real>::kLanes;
}

template <class Formula>
conv::CpuStencilKernel stencil_filter(bool is_double) {
  return is_double ? filter<Formula, double> : filter<Formula, float>;
}

template <class Formula>
conv::CpuStencilKernel stencil_correlation(bool is_double) {
  return is_double ? correlate<Formula, double> : correlate<Formula, float>;
}

template int stencil_lanes<float>();
template int stencil_lanes<double>();
template conv::CpuStencilKernel stencil_filter<conv::Depthwise>(bool);
template conv::CpuStencilKernel stencil_filter<conv::Integrated>(bool);
template conv::CpuStencilKernel stencil_filter<conv::SrcGradient>(bool);
template conv::CpuStencilKernel stencil_filter<conv::DestGradient>(bool);
template conv::CpuStencilKernel stencil_correlation<conv::WeightGradient>(bool);
template conv::CpuStencilKernel stencil_correlation<conv::PositionGradients>(bool);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
