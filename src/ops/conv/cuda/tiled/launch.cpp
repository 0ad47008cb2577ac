// Chooses the cheapest tile by a count of instructions, and launches the kernel for it.
#include "ops/conv/cuda/tiled/launch.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <map>

#include "backends/gpu.h"
#include "ops/conv/cuda/tiled/plan.h"

namespace halofuse::conv::tiled {
namespace {

constexpr std::string_view kFilter = "conv_tiled_filter";
constexpr std::string_view kCorrelation = "conv_tiled_correlation";

constexpr int kInstructionsToMove = 8;
constexpr int64_t kLargestInt = std::numeric_limits<int32_t>::max();

// What a kernel asks of its plan.
struct Requirements {
  FormulaSpec formula;
  int patch_rows;
  std::optional<Size> tap_block = std::nullopt;  // the taps of a thread, in a correlation

  int instructions() const { return formula.is_linear ? 1 : 4; }  // for one term

  // Of a thread of a correlation, with the total of the upstream gradient.
  int sums() const {
    return tap_block ? tap_block->rows * tap_block->columns * formula.sums + 1 : 0;
  }
};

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

  TileChoice(const Stencil& stencil, const Requirements& needs, Size tile) : size(tile) {
    const Size kernel = stencil.taps;
    const Size block = needs.tap_block.value_or(kernel);
    tap_blocks = {ceil_div(kernel.rows, block.rows), ceil_div(kernel.columns, block.columns)};
    centre = region_of(size, size, needs.patch_rows);
    window = region_of({size.rows + kernel.rows - 1, size.columns + kernel.columns - 1},
                       {size.rows + tap_blocks.rows * block.rows - 1,
                        size.columns + tap_blocks.columns * block.columns - 1},
                       needs.patch_rows);
    patches = size.rows / needs.patch_rows * (size.columns / kRun);
    tap_pitch = round_up(tap_blocks.columns * block.columns * needs.formula.tap_values, 4);

    const int plane_floats = needs.formula.windows * window.plane_stride +
                             needs.formula.centres * centre.plane_stride + kernel.rows * tap_pitch;
    const int tap_block_count = tap_blocks.rows * tap_blocks.columns;
    // A correlation's threads have many registers, and smaller blocks pack them better.
    const bool is_small = needs.tap_block && tap_block_count <= kBlockThreads / 2;
    const int most_threads = is_small ? kBlockThreads / 2 : kBlockThreads;
    const int most_floats = (is_small ? 44 : 56) * 1024 / static_cast<int>(sizeof(float));
    const int most_planes = std::min(most_floats / plane_floats,
                                     most_threads / (needs.tap_block ? tap_block_count : patches));
    if (most_planes == 0) return;
    planes = 1;
    while (2 * planes <= most_planes && planes < stencil.channels) planes *= 2;
    window.floats = planes * window.plane_stride;
    centre.floats = planes * centre.plane_stride;
    slices = even_chunk(patches, most_threads / (planes * tap_block_count));
    threads = std::max(round_up(planes * tap_block_count * slices, kWarpSize), 2 * kWarpSize);
    floats = std::max(planes * plane_floats, needs.sums() * (threads + 1));
  }

  // Roughly, the instructions of the whole stencil.
  double cost(const Stencil& stencil, const Requirements& needs, int multiprocessors) const {
    const Size block = needs.tap_block.value_or(stencil.taps);
    const double arithmetic = 1.0 * threads * ceil_div(patches, slices) * needs.patch_rows * kRun *
                              block.rows * block.columns * needs.instructions();

    // Memory serves short pieces slowly: fewer than 8 channels of an interleaved image, or fewer
    // than 32 columns of a row that goes on in another tile.
    const double shortness = has_packed_channels(stencil.windows[0].layout) ? 8.0 / planes
                             : size.columns < stencil.size.columns          ? 32.0 / size.columns
                                                                            : 1;
    const double waste = std::max(1.0, shortness);
    const int centres = needs.formula.centres + (needs.tap_block ? 0 : 1);
    const int cells = needs.formula.windows * window.columns * window.rows +
                      centres * centre.columns * centre.rows;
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

std::optional<TileChoice> cheapest(const Stencil& stencil, const Requirements& needs,
                                   int multiprocessors) {
  const int down = ceil_div(stencil.size.rows, needs.patch_rows);
  const int across = ceil_div(stencil.size.columns, kRun);
  std::optional<TileChoice> best;
  double least = std::numeric_limits<double>::infinity();
  for (int runs = std::min(across, 32); runs > 0; runs = next_smaller(runs)) {
    for (int patches = std::min(down, 32); patches > 0; patches = next_smaller(patches)) {
      const TileChoice candidate(
          stencil, needs,
          {even_chunk(down, patches) * needs.patch_rows, even_chunk(across, runs) * kRun});
      if (candidate.planes == 0) continue;
      const double cost = candidate.cost(stencil, needs, multiprocessors);
      if (cost < least && candidate.is_addressable(stencil)) least = cost, best = candidate;
    }
  }
  return best;
}

// The search takes as long as a launch, and a model repeats a few layers, so each thread remembers.
std::optional<TileChoice> remembered_cheapest(const Stencil& stencil, const Requirements& needs,
                                              int multiprocessors) {
  constexpr std::size_t kMostRemembered = 1024;
  const Size block = needs.tap_block.value_or(Size{0, 0});
  std::array<int64_t, 30> key = {stencil.images,
                                 stencil.channels,
                                 stencil.size.rows,
                                 stencil.size.columns,
                                 stencil.taps.rows,
                                 stencil.taps.columns,
                                 needs.patch_rows,
                                 needs.formula.windows,
                                 needs.formula.centres,
                                 needs.formula.tap_values,
                                 needs.instructions(),
                                 needs.sums(),
                                 block.rows,
                                 block.columns,
                                 multiprocessors};
  std::size_t next = 15;
  for (const Field& field : {stencil.windows[0], stencil.windows[1], stencil.centres[0],
                             stencil.centres[1], stencil.output}) {
    for (const int64_t stride : {field.layout.channel, field.layout.row, field.layout.column})
      key[next++] = stride;
  }
  thread_local std::map<decltype(key), std::optional<TileChoice>> choices;
  if (const auto known = choices.find(key); known != choices.end()) return known->second;
  if (choices.size() == kMostRemembered) choices.clear();
  return choices[key] = cheapest(stencil, needs, multiprocessors);
}

// Whether every run of the field is made of aligned quads, each wholly inside or outside it.
bool is_in_quads(const Field& field, const uint8_t* buffer, int columns) {
  const Layout& at = field.layout;
  return at.type == kFloat32 && at.column == 1 &&
         reinterpret_cast<std::uintptr_t>(buffer) % 16 == 0 &&
         (columns | field.first | at.image | at.channel | at.row) % 4 == 0;
}

ThreadMap thread_map_of(const Layout& layout, const Region& region, const TileChoice& tile,
                        bool in_quads) {
  const int columns = in_quads ? region.columns / 4 : region.columns;
  ThreadMap map{};
  map.interleaved = has_packed_channels(layout);
  map.in_quads = in_quads;
  map.quick = Divisor(map.interleaved ? tile.planes : columns);
  map.slow = Divisor(map.interleaved ? columns : tile.planes);
  // Columns are cut into segments only as far as there are threads to spare.
  const int cuts = std::max(1, tile.threads / (tile.planes * columns));
  map.segment_rows = kBatch * ceil_div(region.rows / kBatch, cuts);
  map.segments = tile.planes * columns * ceil_div(region.rows, map.segment_rows);
  map.channel = tile.planes > 1 ? static_cast<int>(layout.channel) : 0;
  map.row = static_cast<int>(layout.row);
  map.column = static_cast<int>(layout.column);
  return map;
}

// A correlation's block ends by adding up its threads, so it should have several tiles. Five of
// them fill a multiprocessor; they come in two waves if there are tiles enough.
int tiles_for_each_block(const Plan& plan, int multiprocessors) {
  const auto in = [&](int waves) {
    const int parts = waves * 5 * multiprocessors / plan.groups.value;
    return ceil_div(plan.tiles, std::max(1, parts));
  };
  return in(2) >= 4 ? in(2) : in(1);
}

// Nothing, if no tile fits a block.
std::optional<Plan> make_plan(const Stencil& stencil, const Buffers& buffers,
                              const Requirements& needs, int multiprocessors) {
  const std::optional<TileChoice> tile = remembered_cheapest(stencil, needs, multiprocessors);
  if (!tile) return std::nullopt;
  Plan plan{};
  plan.size = tile->size;
  plan.down = Divisor(ceil_div(stencil.size.rows, tile->size.rows));
  plan.across = Divisor(ceil_div(stencil.size.columns, tile->size.columns));
  const int64_t tiles = stencil.images * plan.down.value * plan.across.value;
  if (std::max(tiles, stencil.channels) > kLongestSide) return std::nullopt;
  plan.planes = Divisor(tile->planes);
  plan.groups = Divisor(ceil_div(static_cast<int>(stencil.channels), tile->planes));
  plan.tiles = static_cast<int>(tiles);
  plan.part_tiles = needs.tap_block ? tiles_for_each_block(plan, multiprocessors) : 1;
  plan.parts = ceil_div(plan.tiles, plan.part_tiles);

  plan.patches_down = Divisor(tile->size.rows / needs.patch_rows);
  plan.patches = tile->patches;
  plan.window = tile->window;
  plan.centre = tile->centre;
  const auto centre_map = [&](const Field& field, int slot) {
    return thread_map_of(field.layout, tile->centre, *tile,
                         is_in_quads(field, buffers.at[slot], stencil.size.columns));
  };
  for (int f = 0; f < needs.formula.windows; ++f) {
    plan.window_maps[f] = thread_map_of(stencil.windows[f].layout, tile->window, *tile, false);
  }
  for (int f = 0; f < needs.formula.centres; ++f) {
    plan.centre_maps[f] = centre_map(stencil.centres[f], kCentre + f);
  }
  plan.output_map = centre_map(stencil.output, kSums);

  plan.slices = Divisor(tile->slices);
  plan.tap_blocks = tile->tap_blocks;
  plan.threads = tile->threads;
  plan.shared_bytes = int{sizeof(float)} * tile->floats;
  plan.kernel_rows = Divisor(stencil.taps.rows);
  plan.kernel_columns = Divisor(stencil.taps.columns);
  plan.tap_pitch = tile->tap_pitch;
  return plan;
}

bool is_served(const Stencil& stencil, const Candidate& candidate) {
  return candidate.may_run_on_cuda() &&
         candidate.needs(!is_double(stencil), "a dtype narrower than float64");
}

// The block of taps that overhangs least. Blocks that stand side by side must be a multiple of four
// wide, for their 16-byte loads.
Size tap_block_for(int width, bool is_linear) {
  if (!is_linear) return {1, width <= 3 ? 3 : width <= 5 ? 5 : 8};
  if (width <= 3) return {3, 3};
  if (width <= 5) return {5, 5};
  if (width <= 7) return {4, 7};
  if (width == 13) return {2, 13};
  return round_up(width, 12) < round_up(width, 16) ? Size{3, 12} : Size{2, 16};
}

void launch_plan(const Context& context, KernelSpec kernel, const FormulaSpec& formula,
                 const Stencil& stencil, const Plan& plan, const Buffers& buffers) {
  kernel.with_type("Formula", formula.type).knowing("images", stencil.windows[0].layout.type);
  launch_tuned(context, kernel,
               {int64_t{plan.groups.value} * plan.parts, plan.threads,
                static_cast<std::size_t>(plan.shared_bytes)},
               Parameters{stencil, plan}, buffers);
}

}  // namespace

bool filter(const Stencil& stencil, const FormulaSpec& formula, const Buffers& buffers,
            const Context& context) {
  const Candidate candidate{context, kFilter};
  if (!is_served(stencil, candidate)) return false;
  const std::optional<Plan> plan =
      make_plan(stencil, buffers, {formula, kFilterPatchRows}, core_count(context));
  if (!plan) return candidate.needs(false, "a tile that fits a block");
  launch_plan(
      context,
      KernelSpec(kFilter, "ops/conv/cuda/tiled/filter.cuh", "conv::tiled::Filter<Formula, Known>")
          .knowing("tap_columns", stencil.taps.columns),
      formula, stencil, *plan, buffers);
  return true;
}

std::optional<PartialSums> correlate(const Stencil& stencil, const FormulaSpec& formula,
                                     Buffers buffers, Workspace& workspace,
                                     const Context& context) {
  const Candidate candidate{context, kCorrelation};
  if (!is_served(stencil, candidate)) return std::nullopt;
  const Size block = tap_block_for(stencil.taps.columns, formula.is_linear);
  const std::optional<Plan> plan =
      make_plan(stencil, buffers, {formula, correlation_patch_rows(formula.is_linear), block},
                core_count(context));
  if (!plan) {
    candidate.needs(false, "a tile that fits a block");
    return std::nullopt;
  }
  const auto sums =
      PartialSums::take<float>(workspace, plan->parts, part_size(stencil, formula.sums));
  buffers.at[kSums] = sums.memory;
  launch_plan(context,
              KernelSpec(kCorrelation, "ops/conv/cuda/tiled/correlation.cuh",
                         "conv::tiled::Correlation<Formula, tap_rows, tap_columns, Known>")
                  .with("tap_rows", block.rows)
                  .with("tap_columns", block.columns),
              formula, stencil, *plan, buffers);
  return sums;
}

}  // namespace halofuse::conv::tiled
