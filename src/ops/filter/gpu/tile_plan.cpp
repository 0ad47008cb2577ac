// Chooses a tile's shape, and cuts a call into tiles.
#include <algorithm>
#include <cstdlib>
#include <limits>
#include <type_traits>

#include "backends/gpu.h"
#include "halofuse/tensor.h"
#include "ops/filter/call.h"
#include "ops/filter/gpu/tiling.h"

namespace halofuse::filter {
namespace {

constexpr std::string_view kTunedKernel = "filter_tuned_tile";
constexpr int kLongestRun = 32;

// It depends on no size of the image but its number of interleaved channels.
struct TileShape {
  int rows;
  int threads;
  int channels;

  int runs() const { return threads / rows / channels; }
  int longest_run() const { return std::min(threads / channels / runs(), kLongestRun); }
  int pixels() const { return runs() * longest_run(); }

  // In pixels. Strips of few channels start at whole sectors, so that no two groups write one.
  int alignment() const { return channels == 1 ? 16 : channels <= 3 ? 8 : 1; }
  int owned(const Axis& along) const {
    return (pixels() - 2 * along.radius) / alignment() * alignment();
  }
};

bool is_interleaved(const Problem& problem) {
  const auto in = [](const Layout& layout) {
    return layout.channel != 0 && std::abs(layout.channel) < std::abs(layout.column);
  };
  return in(problem.input) || in(problem.output);
}

// More channels use more of each cache line, and fewer leave more pixels beside the halo.
// `shape_for(channels)` is the back end's best tile of that many.
template <class ShapeFor>
TileShape choose_shape(const Problem& problem, int most_channels, const ShapeFor& shape_for) {
  for (int64_t most = is_interleaved(problem) ? most_channels : 1;; most /= 2) {
    const int64_t groups = ceil_div(problem.channels, most);
    const TileShape shape = shape_for(static_cast<int>(ceil_div(problem.channels, groups)));
    if (most == 1 || 4 * problem.along.radius <= shape.pixels()) return shape;
  }
}

template <class Real>
TileShape portable_shape(const Problem& problem) {
  constexpr int kRows = 96 / sizeof(Real);  // which fit kSharedBytes
  return choose_shape(problem, 8, [](int channels) {
    return TileShape{kRows, kGroupSize, channels};
  });
}

// Small blocks overlap each other's loads and barriers best, so a block has as few warps from four
// up as keep the halo to a third of its pixels. Three channels lose more to their alignment.
TileShape tuned_shape(const Problem& problem, int shared_bytes) {
  const int most_warps = shared_bytes >= 80 * 1024 ? 16 : 12;
  return choose_shape(problem, most_warps, [&](int channels) {
    int runs = channels == 3 ? 3 : ceil_div(4, channels);
    while (6 * problem.along.radius > runs * kLongestRun) runs *= 2;
    runs = std::min(runs, most_warps / channels);
    return TileShape{kWarpSize, runs * channels * kWarpSize, channels};
  });
}

// Wider windows would take too long to compile whole.
int unrolled_taps(const Axis& axis) {
  const int size = size_of_window(axis);
  return size < 2 * kChunkTaps ? size : size % kChunkTaps;
}

bool is_chunked(const Axis& axis) { return unrolled_taps(axis) < size_of_window(axis); }

// Planar runs are whole 16-byte packs, and chunked windows share the longest.
int run_of(const TileShape& shape, const Axis& along) {
  if (is_chunked(along)) return shape.longest_run();
  const int pack = shape.channels == 1 ? 4 : 1;
  return std::min(ceil_div(shape.owned(along), shape.runs() * pack) * pack, shape.longest_run());
}

int pitch_of(const TileShape& shape, const Axis& along) {
  const int halo = 2 * along.radius;
  const int step = shape.alignment();
  const bool keeps_alignment = along.outputs % step == 0 && along.outputs >= 8 * step;
  return along.outputs + (keeps_alignment ? ceil_div(halo, step) * step : halo);
}

int bytes_of(const Layout& layout) {
  return static_cast<int>(size_of(static_cast<DType>(layout.type)));
}

// The kernel counts the pixels of a long row, and the bytes from one row to the next, in 32 bits.
bool fits_32_bits(const Problem& problem, const TileShape& shape) {
  const int64_t most = std::numeric_limits<int32_t>::max() - shape.threads;
  return problem.images * problem.channels * problem.slices <=
             most / pitch_of(shape, problem.along) &&
         std::abs(problem.input.row) <= most / bytes_of(problem.input) &&
         std::abs(problem.output.row) <= most / bytes_of(problem.output);
}

template <class Real>
Tiling<Real> tiling_of(const Call<Real>& call, const TileShape& shape) {
  const Problem& problem = call.problem;
  const int channels = static_cast<int>(problem.channels);
  const int image_planes = is_interleaved(problem) ? 1 : channels;
  Tiling<Real> tiling = {};
  tiling.problem = problem;
  tiling.sources[0] = call.down.source;
  tiling.sources[1] = call.along.source;
  tiling.channel_groups = Divisor(ceil_div(channels / image_planes, shape.channels));
  tiling.bands = Divisor(ceil_div(problem.down.outputs, shape.rows));
  tiling.pitch = Divisor(pitch_of(shape, problem.along));
  tiling.image_planes = Divisor(image_planes);
  tiling.slices = Divisor(problem.slices);
  tiling.planes = static_cast<int>(problem.images) * image_planes * problem.slices;
  tiling.owned = shape.owned(problem.along);
  tiling.input_bytes = bytes_of(problem.input);
  tiling.output_bytes = bytes_of(problem.output);
  std::ranges::copy(call.down.values, tiling.taps[0]);
  std::ranges::copy(call.along.values, tiling.taps[1]);
  return tiling;
}

template <class Real>
int64_t count_of_tiles(const Tiling<Real>& tiling) {
  const int pixels = (tiling.planes - 1) * tiling.pitch.value + tiling.problem.along.outputs;
  return int64_t{ceil_div(pixels, tiling.owned)} * tiling.bands.value * tiling.channel_groups.value;
}

template <class Real>
bool has_stored_taps(const Call<Real>& call) {
  return call.down.source.type != kAbsent || call.along.source.type != kAbsent;
}

template <class Real>
KernelSpec configured(KernelSpec spec, const Call<Real>& call, const TileShape& shape) {
  const Problem& problem = call.problem;
  return spec.with_real<Real>()
      .with("rows", shape.rows)
      .with("threads", shape.threads)
      .with("channels", shape.channels)
      .with("run", run_of(shape, problem.along))
      .with("down_taps", unrolled_taps(problem.down))
      .with("along_taps", unrolled_taps(problem.along))
      .knowing("chunked", is_chunked(problem.down) || is_chunked(problem.along))
      .knowing("sliced", problem.slices > 1)
      .knowing("stored_taps", has_stored_taps(call))
      .knowing("folds", repeats_pixels(problem.down.folds))
      .knowing("input", problem.input.type)
      .knowing("output", problem.output.type);
}

template <class Real>
void launch_portable_tiles(const Call<Real>& call, const TileShape& shape, const Context& context) {
  const KernelSpec spec(
      "filter_tile", "ops/filter/gpu/tile.h",
      "filter::TileKernel<Real, rows, threads, channels, run, down_taps, along_taps, Known>");
  const Tiling<Real> tiling = tiling_of(call, shape);
  launch(context, configured(spec, call, shape), count_of_tiles(tiling), tiling, call.buffers);
}

template <class Real>
void launch_tuned_tiles(const Call<Real>& call, const TileShape& shape, const Context& context) {
  // A thread needs a register for each input of its column, and for each stored tap.
  constexpr int kRegistersInCore = 65536;
  const Problem& problem = call.problem;
  const int taps = std::max(size_of_window(problem.down), size_of_window(problem.along));
  const int registers = taps > 35 || has_stored_taps(call) ? 128 : taps > 21 ? 80 : 64;
  KernelSpec spec(kTunedKernel, "ops/filter/gpu/tile.h",
                  "cuda::WithDynamicShared<filter::TileKernel<Real, rows, threads, channels, run, "
                  "down_taps, along_taps, Known>, threads, blocks>");
  spec.with("blocks", kRegistersInCore / (registers * shape.threads));
  const Tiling<Real> tiling = tiling_of(call, shape);
  const int cells =
      tile_cells(shape.rows, shape.threads, shape.channels, run_of(shape, problem.along));
  const auto shared_bytes = static_cast<std::size_t>(tile_bytes(shape.rows, cells, sizeof(Real)));
  launch_tuned(context, configured(spec, call, shape),
               {count_of_tiles(tiling), shape.threads, shared_bytes}, tiling, call.buffers);
}

}  // namespace

template <class Real>
bool launch_tiles(const Call<Real>& call, const Context& context) {
  const Problem& problem = call.problem;
  const Candidate tiles = {context, "filter_tile"};
  if (!tiles.needs(
          std::max(size_of_window(problem.down), size_of_window(problem.along)) <= kMostTileTaps,
          "a window of at most 127 taps"))
    return false;
  const Candidate tuned = {context, kTunedKernel};
  const bool is_tuned = tuned.may_run_on_cuda() &&
                        tuned.needs(std::is_same_v<Real, float>, "an image that is not float64");
  const TileShape shape = is_tuned ? tuned_shape(problem, limits_of(context).shared_bytes)
                                   : portable_shape<Real>(problem);
  if (!tiles.needs(fits_32_bits(problem, shape),
                   "rows less than 2 GB apart, and fewer than 2^31 columns in all planes"))
    return false;
  is_tuned ? launch_tuned_tiles(call, shape, context) : launch_portable_tiles(call, shape, context);
  return true;
}

template bool launch_tiles(const Call<float>&, const Context&);
template bool launch_tiles(const Call<double>&, const Context&);

}  // namespace halofuse::filter
