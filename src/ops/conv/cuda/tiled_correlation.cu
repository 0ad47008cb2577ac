// The tuned correlation. A thread keeps the sums of one block of taps in registers for as long as
// its block lives, and visits patches of tile after tile. Threads are added together only once, at
// the end and in a fixed order.
#include "ops/conv/cuda/tile_io.cuh"
#include "ops/conv/cuda/tiled.h"
#include "ops/conv/math.h"

namespace halofuse::conv {
namespace {

// A block of taps may overhang the kernel. The taps beyond it read whatever shared memory holds,
// and their sums are dropped.
template <class Formula, int Height, int Width>
struct Correlation {
  static constexpr int kPatchRows = Formula::kLinear ? 4 : 2;
  static constexpr int kTapSums = Height * Width * Formula::kSumCount;
  static constexpr int kThreadSums = kTapSums + 1;

  float sums[kThreadSums] = {};  // (row, column, sum), then the total of the upstream gradient
  int first_row;
  int first_column;

  __device__ __forceinline__ Correlation(const Tiling& tiling, int block)
      : first_row(block / tiling.tap_blocks.columns * Height),
        first_column(block % tiling.tap_blocks.columns * Width) {}

  __device__ __forceinline__ void add(const Tiling& tiling, const Patch<kPatchRows>& patch,
                                      float* shared) {
    static_assert(Height == 1 || Formula::kTapValues == 0, "only one row of taps is read");
    Cells<Width * max<int>(Formula::kTapValues, 1)> taps;
    if (Formula::kTapValues > 0)
      taps.read(tap_cells<Formula>(tiling, shared, patch.plane, first_row, first_column));
    Cells<kRun> centres[2][kPatchRows];
    patch.template read_centres<Formula>(tiling, shared, centres);
    HF_UNROLL
    for (int down = 0; down < kPatchRows + Height - 1; ++down) {
      Cells<kRun + Width - 1> window;
      window.read(shared + patch.cell(tiling.window, first_row + down) + first_column);
      HF_UNROLL
      for (int i = 0; i < Height; ++i) {
        const int row = down - i;
        if (row < 0 || row >= kPatchRows) continue;
        HF_UNROLL
        for (int c = 0; c < kRun; ++c) {
          HF_UNROLL
          for (int j = 0; j < Width; ++j) {
            Operands<float> at;
            at.window[0] = window.at[c + j];
            for (int f = 0; f < Formula::kCentres; ++f) at.centre[f] = centres[f][row].at[c];
            for (int v = 0; v < Formula::kTapValues; ++v)
              at.tap[v] = taps.at[j * Formula::kTapValues + v];
            Formula::add(&sums[(i * Width + j) * Formula::kSumCount], at);
          }
          if (i == 0) sums[kTapSums] += centres[Formula::kCentres - 1][row].at[c];
        }
      }
    }
  }

  __device__ __forceinline__ void finish(const Tiling& tiling, float* shared, int plane) {
    HF_UNROLL
    for (int j = 0; j < Width; ++j) {
      const float* tap = tap_cells<Formula>(tiling, shared, plane, first_row, first_column + j);
      Formula::finish(&sums[j * Formula::kSumCount], tap, sums[kTapSums]);
    }
  }

  // Where a thread's sum belongs in a part, or -1.
  __device__ __forceinline__ int64_t destination(const Stencil& stencil, int64_t channel,
                                                 int index) const {
    if (index == kTapSums) {
      const bool is_first = first_row == 0 && first_column == 0;
      return is_first ? index_of_total(stencil, Formula::kSumCount, channel) : -1;
    }
    const int i = first_row + index / Formula::kSumCount / Width;
    const int j = first_column + index / Formula::kSumCount % Width;
    if (i >= stencil.taps.rows || j >= stencil.taps.columns) return -1;
    return index_of_sum(stencil, index % Formula::kSumCount, channel, i * stencil.taps.columns + j);
  }
};

template <class Formula, int Height, int Width>
__global__ void __launch_bounds__(kMostThreads, 2)
    correlate_tiles(const __grid_constant__ Stencil stencil, const __grid_constant__ Tiling tiling,
                    const __grid_constant__ Buffers buffers) {
  using Sums = Correlation<Formula, Height, Width>;
  float* shared = &cuda::dynamic_shared<float>();
  Tour tour(stencil, tiling);
  const int tap_blocks = tiling.tap_blocks.rows * tiling.tap_blocks.columns;
  int team = threadIdx.x;
  const int slice = tiling.slices.split(team);
  const int slices = tiling.slices.value;
  const int plane = team / tap_blocks;
  const int64_t channel = tour.corner.channel + plane;
  const bool active = plane < tour.planes;

  Sums mine(tiling, team % tap_blocks);
  if (Formula::kTapValues > 0) load_taps<Formula>(stencil, tiling, buffers, tour, shared);
  do {
    start_loading<Formula, Sums::kPatchRows>(stencil, tiling, buffers, tour, shared);
    finish_loading();
    for (int index = slice; active && index < tiling.patches; index += slices) {
      const Patch<Sums::kPatchRows> patch(tiling, plane, index);
      if (patch.is_inside(stencil, tour.corner)) mine.add(tiling, patch, shared);
    }
    __syncthreads();
  } while (tour.advance(stencil, tiling));

  if constexpr (!Formula::kLinear) {
    if (active) mine.finish(tiling, shared, plane);
    __syncthreads();
  }

  // The slices of a team share out its sums, and each adds up some over the whole team.
  const int pitch = blockDim.x + 1;
  HF_UNROLL
  for (int index = 0; index < Sums::kThreadSums; ++index) {
    shared[index * pitch + threadIdx.x] = mine.sums[index];
  }
  __syncthreads();
  float* out =
      buffer_of<float>(buffers, kSums) + tour.part * part_size(stencil, Formula::kSumCount);
  for (int index = slice; active && index < Sums::kThreadSums; index += slices) {
    const int64_t destination = mine.destination(stencil, channel, index);
    if (destination < 0) continue;
    const float* terms = shared + index * pitch + team * slices;
    float sum = 0;
    for (int other = 0; other < slices; ++other) sum += terms[other];
    out[destination] = sum;
  }
}

struct Variant {
  void (*kernel)(Stencil, Tiling, Buffers);
  TileDemand demand;
};

template <class Formula, int Height, int Width>
Variant variant() {
  using Sums = Correlation<Formula, Height, Width>;
  TileDemand demand = demand_of<Formula>(Sums::kPatchRows);
  demand.tap_block = Size{Height, Width};
  demand.sums = Sums::kThreadSums;
  return {correlate_tiles<Formula, Height, Width>, demand};
}

// The block that overhangs least. Blocks that stand side by side must be a multiple of four wide,
// for their 16-byte loads.
template <class Formula>
Variant variant_for(Size kernel) {
  const int width = kernel.columns;
  if constexpr (Formula::kLinear) {
    if (width <= 3) return variant<Formula, 3, 3>();
    if (width <= 5) return variant<Formula, 5, 5>();
    if (width <= 7) return variant<Formula, 4, 7>();
    if (width == 13) return variant<Formula, 2, 13>();
    if (ceil_div(width, 12) * 12 < ceil_div(width, 16) * 16) return variant<Formula, 3, 12>();
    return variant<Formula, 2, 16>();
  } else {
    if (width <= 3) return variant<Formula, 1, 3>();
    if (width <= 5) return variant<Formula, 1, 5>();
    return variant<Formula, 1, 8>();
  }
}

}  // namespace

template <class Formula>
std::optional<PartialSums> correlate_in_tiles(const Stencil& stencil, Buffers buffers,
                                              Workspace& workspace, const Context& context) {
  const Variant chosen = variant_for<Formula>(stencil.taps);
  const std::optional<Tiling> tiling =
      plan_tiling(stencil, buffers, chosen.demand, core_count(context));
  if (!Candidate{context, kTiledCorrelation}.needs(tiling.has_value(), "a tile that fits a block"))
    return std::nullopt;
  const PartialSums sums =
      PartialSums::take<float>(workspace, tiling->parts, part_size(stencil, Formula::kSumCount));
  buffers.at[kSums] = sums.memory;
  cuda::launch_kernel(context, kTiledCorrelation, chosen.kernel,
                      {tiling->blocks(), tiling->threads, tiling->shared_bytes}, stencil, *tiling,
                      buffers);
  return sums;
}

template std::optional<PartialSums> correlate_in_tiles<WeightGradient>(const Stencil&, Buffers,
                                                                       Workspace&, const Context&);
template std::optional<PartialSums> correlate_in_tiles<PositionGradients>(const Stencil&, Buffers,
                                                                          Workspace&,
                                                                          const Context&);

}  // namespace halofuse::conv
