// The CPU's filter. It keeps a stack's taps in registers, and goes from band to band.
#include "ops/conv/cpu/stencil_task.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using namespace stencils;

template <class Formula, class Real>
class Filter : Task<Formula, Real> {
 public:
  static void run(const Stencil& stencil, const CpuTiling& tiling, const Buffers& buffers,
                  int64_t index, void* scratch) {
    Filter task(stencil, tiling, buffers, index, scratch);
    task.for_each_group([&] { task.filter_group(); });
  }

 private:
  using Base = Task<Formula, Real>;
  using Base::Base;
  using Base::kLanes, Base::stencil_, Base::tiling_, Base::buffers_, Base::channel_,
      Base::channels_, Base::sums_;
  using typename Base::V, typename Base::Block, typename Base::Lookahead, typename Base::Registers,
      typename Base::Span;

  void filter_group() const {
    Real biases[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      biases[lane] = conv::load_bias<Real>(stencil_, buffers_, channel_ + min(lane, channels_ - 1));
    }
    this->for_each_tile([&](const Block& tile, Lookahead& ahead) {
      ahead.add(tile, stencil_.output, buffers_.at[conv::kSums], stencil_.size);
      ahead.spread_over(this->stacks_across_tile() *
                        min(stencil_.taps.columns, tile.size.rows / kCpuBand));
      for (int cell = 0; cell < this->cells_inside(tile).columns; cell += kLanes) {
        filter_column(tile, cell, V::load(biases), ahead);
      }
      conv_io::store_block(tile, stencil_.output, buffers_.at[conv::kSums], stencil_.size);
    });
  }

  void filter_column(const Block& tile, int cell, V bias, Lookahead& ahead) const {
    const int rows = ceil_div(this->cells_inside(tile).rows, kCpuBand) * kCpuBand;
    const Span span = this->tap_columns(tile, cell);
    const int top = tile.row - stencil_.top;
    V sums[conv::kCpuTallestTile];
    for (int row = 0; row < rows; ++row) sums[row] = bias;
    this->for_each_stack([&](auto height, int first) {
      // A short stack does not pay for the sums' trip through the cache, and the integrated
      // formulas have other work to do while a sum is waited for.
      if constexpr (Formula::kLinear && height > 3) {
        for (int j = span.begin; j < span.end; ++j) {
          ahead.step();
          filter_down<height>(top + first, rows, cell, first, j, sums);
        }
      } else {
        for (int row = 0; row < rows; row += kCpuBand) {
          ahead.step();
          filter_across<height>(row, cell, first, span, sums + row);
        }
      }
    });
    const int64_t pitch = tiling_.centre_pitch;
    Real* out = sums_ + cell;
    for (int row = 0; row < rows; ++row) sums[row].store(out + row * pitch);
  }

  // One stack, in every band of a column.
  template <int Height>
  void filter_down(int top, int rows, int cell, int first, int j, V* __restrict sums) const {
    const int64_t pitch = tiling_.window_pitch;
    const Real* window = this->window_at(first, cell, j);
    Registers held;
    this->template hold_stack<Height>(first, j, held);
    for (int row = 0; row < rows; row += kCpuBand, window += kCpuBand * pitch) {
      const auto add = [&](int r, int, const auto& at) { Formula::add(sums + row + r, at); };
      this->template with_reach<Height>(top + row, [&](auto reach) {
        this->template for_each_term<Height>(reach, window, pitch, held, add);
      });
    }
  }

  // A row of stacks, in one band.
  template <int Height>
  void filter_across(int row, int cell, int first, Span span, V* band_sums) const {
    Registers held;
    this->hold_centres(row, cell, held);
    V sums[kCpuBand];
    this->template copy<kCpuBand>(band_sums, sums);
    for (int j = span.begin; j < span.end; ++j) {
      this->template hold_stack<Height>(first, j, held);
      this->template for_each_term<Height>(
          Reach<0, kCpuBand + Height - 1>{}, this->window_at(row + first, cell, j),
          tiling_.window_pitch, held,
          [&](int r, int, const auto& at) { Formula::add(sums + r, at); });
    }
    this->template copy<kCpuBand>(sums, band_sums);
  }
};

}  // namespace

template <class Formula>
conv::CpuStencilKernel stencil_filter(bool is_double) {
  return is_double ? Filter<Formula, double>::run : Filter<Formula, float>::run;
}

template <class Real>
int stencil_lanes() {
  return Vec<Real>::kLanes;
}

template int stencil_lanes<float>();
template int stencil_lanes<double>();
template conv::CpuStencilKernel stencil_filter<conv::Depthwise>(bool);
template conv::CpuStencilKernel stencil_filter<conv::Integrated>(bool);
template conv::CpuStencilKernel stencil_filter<conv::SrcGradient>(bool);
template conv::CpuStencilKernel stencil_filter<conv::DestGradient>(bool);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
