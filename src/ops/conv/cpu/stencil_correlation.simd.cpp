// The CPU's correlation. It keeps a band's centres in registers, and goes from stack to stack.
#include "ops/conv/cpu/stencil_task.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using namespace stencils;

template <class Formula, class Real>
class Correlation : Task<Formula, Real> {
 public:
  static void run(const Stencil& stencil, const CpuTiling& tiling, const Buffers& buffers,
                  int64_t index, void* scratch) {
    Correlation task(stencil, tiling, buffers, index, scratch);
    task.for_each_group([&] { task.correlate_group(); });
  }

 private:
  using Base = Task<Formula, Real>;
  using Base::Base;
  using Base::kLanes, Base::stencil_, Base::tiling_, Base::buffers_, Base::part_, Base::channel_,
      Base::channels_, Base::centres_, Base::sums_;
  using typename Base::V, typename Base::Block, typename Base::Lookahead, typename Base::Registers,
      typename Base::Span;

  void correlate_group() const {
    // Both are (taps, sums). Each tile is summed alone, so that a long sum gathers less rounding.
    const int count = tap_count(stencil_) * Formula::kSumCount;
    V* part_sums = reinterpret_cast<V*>(sums_);
    V* tile_sums = part_sums + count;
    for (int i = 0; i < count; ++i) part_sums[i] = tile_sums[i] = 0;
    V total = 0;
    this->for_each_tile([&](const Block& tile, Lookahead& ahead) {
      ahead.spread_over(this->stacks_across_tile() * tile.size.rows / kCpuBand);
      const int top = tile.row - stencil_.top;
      const conv::Size inside = this->cells_inside(tile);
      this->for_each_stack([&](auto height, int first) {
        for (int cell = 0; cell < inside.columns; cell += kLanes) {
          for (int row = 0; row < inside.rows; row += kCpuBand) {
            ahead.step();
            this->template with_reach<height>(top + row + first, [&](auto reach) {
              correlate_across<decltype(height)::value>(reach, row, cell, first,
                                                        this->tap_columns(tile, cell), tile_sums);
            });
          }
        }
      });
      for (int i = 0; i < count; ++i) {
        part_sums[i] += tile_sums[i];
        tile_sums[i] = 0;
      }
      total += centre_total();
    });
    for (int lane = 0; lane < channels_; ++lane) store_part(part_sums, total, lane);
  }

  template <int Height, class Rows>
  void correlate_across(Rows reach, int row, int cell, int first, Span span, V* tile_sums) const {
    constexpr int kCount = Formula::kSumCount;
    const int64_t pitch = tiling_.window_pitch;
    const int64_t planes = tiling_.planes;
    const int64_t step = stencil_.taps.rows * kCount;
    const Real* window = this->window_at(row + first, cell, span.begin);
    V* stack_sums = tile_sums + this->tap_at(first, span.begin) * kCount;
    Registers held;
    this->hold_centres(row, cell, held);
    for (int j = span.begin; j < span.end; ++j, window += planes, stack_sums += step) {
      this->template hold_stack<Height>(first, j, held);
      V sums[Height * kCount];
      this->template copy<Height * kCount>(stack_sums, sums);
      this->template for_each_term<Height>(
          reach, window, pitch, held,
          [&](int, int i, const auto& at) { Formula::add(sums + i * kCount, at); });
      this->template copy<Height * kCount>(sums, stack_sums);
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
  Real sum_of_plane(V sums, int lane) const {
    Real lanes[kLanes];
    sums.store(lanes);
    Real sum = lanes[lane];
    for (int other = 1; tiling_.planes == 1 && other < kLanes; ++other) sum += lanes[other];
    return sum;
  }

  void store_part(const V* part_sums, V total, int lane) const {
    Real* out =
        buffer_of<Real>(buffers_, conv::kSums) + part_ * part_size(stencil_, Formula::kSumCount);
    const int64_t channel = channel_ + lane;
    const Real upstream = sum_of_plane(total, lane);
    out[index_of_total(stencil_, Formula::kSumCount, channel)] = upstream;
    for (int i = 0; i < stencil_.taps.rows; ++i) {
      for (int j = 0; j < stencil_.taps.columns; ++j) {
        Real sums[Formula::kSumCount];
        for (int sum = 0; sum < Formula::kSumCount; ++sum) {
          sums[sum] = sum_of_plane(part_sums[this->tap_at(i, j) * Formula::kSumCount + sum], lane);
        }
        if constexpr (!Formula::kLinear) {
          Real values[3];
          conv::load_tap<Formula>(stencil_, buffers_, channel, i, j, values);
          Formula::finish(sums, values, upstream);
        }
        for (int sum = 0; sum < Formula::kSumCount; ++sum) {
          out[index_of_sum(stencil_, sum, channel, i * stencil_.taps.columns + j)] = sums[sum];
        }
      }
    }
  }
};

}  // namespace

template <class Formula>
conv::CpuStencilKernel stencil_correlation(bool is_double) {
  return is_double ? Correlation<Formula, double>::run : Correlation<Formula, float>::run;
}

template conv::CpuStencilKernel stencil_correlation<conv::WeightGradient>(bool);
template conv::CpuStencilKernel stencil_correlation<conv::PositionGradients>(bool);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
