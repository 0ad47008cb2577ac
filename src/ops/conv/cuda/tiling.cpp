#include "ops/conv/cuda/tiling.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <map>

#include "ops/conv/passes.h"

namespace halofuse::conv {
namespace {

constexpr int kWarp = 32;
constexpr int kInstructionsToMove = 8;
constexpr int64_t kLargestInt = std::numeric_limits<int32_t>::max();

// Halves, rounding up, and goes from 1 to 0.
int next_smaller(int value) { return value == 1 ? 0 : ceil_div(value, 2); }

// `used` is what is filled, and `reach` what may be read.
Region region_of(Size used, Size reach, int patch_rows) {
  Region region{};
  region.columns = used.columns;
  region.rows = round_up(used.rows, kBatch);
  region.pitch = round_up(reach.columns, 4);
  // An odd number of 16-byte units, so that the same place in eight planes is in eight banks.
  region.plane_stride = region.row_offset(round_up(reach.rows, kBatch), patch_rows) | 4;
  return region;
}

// A size of tile, with as many planes as fit a block; none may.
struct TileChoice {
  Size size;
  Size tap_blocks;
  Region window;
  Region centre;
  int patches;
  int tap_pitch;
  int planes = 0;
  int slices = 0;
  int threads = 0;
  int floats = 0;

  TileChoice(const Stencil& stencil, const TileDemand& demand, Size tile) : size(tile) {
    const Size kernel = stencil.taps;
    const Size block = demand.tap_block.value_or(kernel);
    tap_blocks = {ceil_div(kernel.rows, block.rows), ceil_div(kernel.columns, block.columns)};
    centre = region_of(size, size, demand.patch_rows);
    window = region_of({size.rows + kernel.rows - 1, size.columns + kernel.columns - 1},
                       {size.rows + tap_blocks.rows * block.rows - 1,
                        size.columns + tap_blocks.columns * block.columns - 1},
                       demand.patch_rows);
    patches = size.rows / demand.patch_rows * (size.columns / kRun);
    tap_pitch = round_up(tap_blocks.columns * block.columns * demand.tap_values, 4);

    const int plane_floats = demand.windows * window.plane_stride +
                             demand.centres * centre.plane_stride + kernel.rows * tap_pitch;
    const int teams = tap_blocks.rows * tap_blocks.columns;
    // A correlation's threads have many registers, and smaller blocks pack them better.
    const bool is_small = demand.tap_block && teams <= kMostThreads / 2;
    const int most_threads = is_small ? kMostThreads / 2 : kMostThreads;
    const int most_floats = (is_small ? 44 : 56) * 1024 / static_cast<int>(sizeof(float));
    const int most_planes =
        std::min(most_floats / plane_floats, most_threads / (demand.tap_block ? teams : patches));
    if (most_planes == 0) return;
    planes = 1;
    while (2 * planes <= most_planes && planes < stencil.channels) planes *= 2;
    window.floats = planes * window.plane_stride;
    centre.floats = planes * centre.plane_stride;
    slices = even_chunk(patches, most_threads / (planes * teams));
    threads = std::max(round_up(planes * teams * slices, kWarp), 2 * kWarp);
    floats = std::max(planes * plane_floats, demand.sums * (threads + 1));
  }

  // Roughly, the instructions of the whole stencil.
  double cost(const Stencil& stencil, const TileDemand& demand, int multiprocessors) const {
    const Size block = demand.tap_block.value_or(stencil.taps);
    const double arithmetic = 1.0 * threads * ceil_div(patches, slices) * demand.patch_rows * kRun *
                              block.rows * block.columns * demand.instructions;

    // Memory serves short pieces slowly: fewer than 8 channels of an interleaved image, or fewer
    // than 32 columns of a row that goes on in another tile.
    const double shortness = has_packed_channels(stencil.windows[0].layout) ? 8.0 / planes
                             : size.columns < stencil.size.columns          ? 32.0 / size.columns
                                                                            : 1;
    const double waste = std::max(1.0, shortness);
    const int centres = demand.centres + (demand.tap_block ? 0 : 1);
    const int cells =
        demand.windows * window.columns * window.rows + centres * centre.columns * centre.rows;
    const double moves = waste * planes * cells * kInstructionsToMove;
    const double setup = 200.0 * threads + 10000;

    // A multiprocessor with few threads cannot hide the waits of one behind the work of another.
    const double resident = 50e3 / floats * threads;
    const double idleness = std::max(1.0, 512 / resident);
    const double tiles =
        static_cast<double>(stencil.images * ceil_div<int64_t>(stencil.channels, planes)) *
        ceil_div(stencil.size.rows, size.rows) * ceil_div(stencil.size.columns, size.columns);
    return std::max<double>(tiles, multiprocessors) * (arithmetic + moves * idleness + setup);
  }

  // Whether offsets within the tile fit 32 bits, in every field.
  bool is_addressable(const Stencil& stencil) const {
    const auto fits = [&](const Field& field) {
      const Layout& at = field.layout;
      return (planes - 1) * std::abs(at.channel) + window.rows * std::abs(at.row) +
                 window.columns * std::abs(at.column) <=
             kLargestInt;
    };
    return fits(stencil.windows[0]) && fits(stencil.windows[1]) && fits(stencil.centres[0]) &&
           fits(stencil.centres[1]) && fits(stencil.output);
  }
};

std::optional<TileChoice> cheapest(const Stencil& stencil, const TileDemand& demand,
                                   int multiprocessors) {
  const int down = ceil_div(stencil.size.rows, demand.patch_rows);
  const int across = ceil_div(stencil.size.columns, kRun);
  std::optional<TileChoice> best;
  double least = std::numeric_limits<double>::infinity();
  for (int runs = std::min(across, 32); runs > 0; runs = next_smaller(runs)) {
    for (int patches = std::min(down, 32); patches > 0; patches = next_smaller(patches)) {
      const TileChoice candidate(
          stencil, demand,
          {even_chunk(down, patches) * demand.patch_rows, even_chunk(across, runs) * kRun});
      if (candidate.planes == 0) continue;
      const double cost = candidate.cost(stencil, demand, multiprocessors);
      if (cost < least && candidate.is_addressable(stencil)) least = cost, best = candidate;
    }
  }
  return best;
}

// The search takes as long as a launch, and a model repeats a few layers, so each thread remembers.
std::optional<TileChoice> remembered_cheapest(const Stencil& stencil, const TileDemand& demand,
                                              int multiprocessors) {
  constexpr std::size_t kMostRemembered = 1024;
  const Size block = demand.tap_block.value_or(Size{0, 0});
  std::array<int64_t, 30> key = {stencil.images,       stencil.channels,    stencil.size.rows,
                                 stencil.size.columns, stencil.taps.rows,   stencil.taps.columns,
                                 demand.patch_rows,    demand.windows,      demand.centres,
                                 demand.tap_values,    demand.instructions, demand.sums,
                                 block.rows,           block.columns,       multiprocessors};
  std::size_t next = 15;
  for (const Field& field : {stencil.windows[0], stencil.windows[1], stencil.centres[0],
                             stencil.centres[1], stencil.output}) {
    for (const int64_t stride : {field.layout.channel, field.layout.row, field.layout.column})
      key[next++] = stride;
  }
  thread_local std::map<decltype(key), std::optional<TileChoice>> choices;
  if (const auto known = choices.find(key); known != choices.end()) return known->second;
  if (choices.size() == kMostRemembered) choices.clear();
  return choices[key] = cheapest(stencil, demand, multiprocessors);
}

// Whether every run of the field is made of aligned quads, each wholly inside or outside it.
bool is_in_quads(const Field& field, const uint8_t* buffer, int columns) {
  const Layout& at = field.layout;
  return at.type == kFloat32 && at.column == 1 &&
         reinterpret_cast<std::uintptr_t>(buffer) % 16 == 0 &&
         (columns | field.first | at.image | at.channel | at.row) % 4 == 0;
}

Route route_of(const Layout& layout, const Region& region, const TileChoice& tile, bool in_quads) {
  const int columns = in_quads ? region.columns / 4 : region.columns;
  Route route{};
  route.interleaved = has_packed_channels(layout);
  route.in_quads = in_quads;
  route.quick = Divisor(route.interleaved ? tile.planes : columns);
  route.slow = Divisor(route.interleaved ? columns : tile.planes);
  // Columns are cut into segments only as far as there are threads to spare.
  const int cuts = std::max(1, tile.threads / (tile.planes * columns));
  route.segment_rows = kBatch * ceil_div(region.rows / kBatch, cuts);
  route.segments = tile.planes * columns * ceil_div(region.rows, route.segment_rows);
  route.channel = tile.planes > 1 ? static_cast<int>(layout.channel) : 0;
  route.row = static_cast<int>(layout.row);
  route.column = static_cast<int>(layout.column);
  return route;
}

// A correlation's block ends by adding up its threads, so it should have several tiles. Five of
// them fill a multiprocessor; they come in two waves if there are tiles enough.
int tiles_for_each_block(const Tiling& tiling, int multiprocessors) {
  const auto in = [&](int waves) {
    const int parts = waves * 5 * multiprocessors / tiling.groups.value;
    return ceil_div(tiling.tiles, std::max(1, parts));
  };
  return in(2) >= 4 ? in(2) : in(1);
}

}  // namespace

std::optional<Tiling> plan_tiling(const Stencil& stencil, const Buffers& buffers,
                                  const TileDemand& demand, int multiprocessors) {
  const std::optional<TileChoice> tile = remembered_cheapest(stencil, demand, multiprocessors);
  if (!tile) return std::nullopt;
  Tiling tiling{};
  tiling.size = tile->size;
  tiling.down = Divisor(ceil_div(stencil.size.rows, tile->size.rows));
  tiling.across = Divisor(ceil_div(stencil.size.columns, tile->size.columns));
  const int64_t tiles = stencil.images * tiling.down.value * tiling.across.value;
  if (std::max(tiles, stencil.channels) > kLongestSide) return std::nullopt;
  tiling.planes = Divisor(tile->planes);
  tiling.groups = Divisor(ceil_div(static_cast<int>(stencil.channels), tile->planes));
  tiling.tiles = static_cast<int>(tiles);
  tiling.part_tiles = demand.tap_block ? tiles_for_each_block(tiling, multiprocessors) : 1;
  tiling.parts = ceil_div(tiling.tiles, tiling.part_tiles);

  tiling.patches_down = Divisor(tile->size.rows / demand.patch_rows);
  tiling.patches = tile->patches;
  tiling.window = tile->window;
  tiling.centre = tile->centre;
  const auto centre_route = [&](const Field& field, int slot) {
    return route_of(field.layout, tile->centre, *tile,
                    is_in_quads(field, buffers.at[slot], stencil.size.columns));
  };
  for (int f = 0; f < demand.windows; ++f) {
    tiling.window_routes[f] = route_of(stencil.windows[f].layout, tile->window, *tile, false);
  }
  for (int f = 0; f < demand.centres; ++f) {
    tiling.centre_routes[f] = centre_route(stencil.centres[f], kCentre + f);
  }
  tiling.output_route = centre_route(stencil.output, kSums);

  tiling.slices = Divisor(tile->slices);
  tiling.tap_blocks = tile->tap_blocks;
  tiling.threads = tile->threads;
  tiling.shared_bytes = sizeof(float) * tile->floats;
  tiling.kernel_rows = Divisor(stencil.taps.rows);
  tiling.kernel_columns = Divisor(stencil.taps.columns);
  tiling.tap_pitch = tile->tap_pitch;
  return tiling;
}

}  // namespace halofuse::conv
