// Decides whether the tensor cores serve a stencil, plans its tiles, and launches it.
#include "ops/conv/cuda/mma/launch.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "backends/cuda/formats.h"
#include "backends/gpu.h"
#include "ops/conv/cuda/mma/plan.h"

namespace halofuse::conv::mma {
namespace {

constexpr std::string_view kFilter = "conv_mma_filter";
constexpr std::string_view kCorrelation = "conv_mma_correlation";

// What every GPU with these tensor cores gives a block. Plans do not use more where there is more.
constexpr int kMostSharedBytes = 99 * 1024;

constexpr int kLongestStride = std::numeric_limits<int32_t>::max() / 2;

// The zeros between the rows of a sliding plane. A band reads at most 15 cells to either side.
constexpr int kGap = 16;

// A reader's zeros start at any bank, and are as long as the longest run that it loads.
constexpr int kZeros = kBankCycle + 12 * kSegment;

// Tensor cores round their sums toward zero, so a correlation's part must not grow too long.
constexpr int kMostPartTiles = 32;

// What a kernel asks of its plan.
struct Requirements {
  int tile_side;  // at most
  int phases;     // with which it reads a window; see `Reader`
  int most_planes;
  int blocks_per_core;            // of kMostWarps each
  std::optional<Size> tap_block;  // in a correlation
  bool has_bands;                 // or else it reads the sliding plane as it does a window
};

int shared_bytes_of(const Plan& plan) { return int{sizeof(uint16_t)} * plan.cells; }

int64_t blocks_in_a_part(const Plan& plan) {
  return int64_t{plan.groups.value} * plan.tap_blocks_across.value * plan.tap_blocks_down.value;
}

// A reader loads the same segment of eight rows at once. They are `phases` rows apart, and meet
// different banks if that is an odd number of segments.
Planes planes_for_readers(Size size, int phases) {
  Planes planes{};
  planes.size = size;
  planes.pitch = size.columns;
  planes.skew = ~(phases * size.columns) & kSegment;
  planes.skew_shift = std::countr_zero(static_cast<unsigned>(phases));
  planes.stride = planes.row(size.rows) | kSegment;
  return planes;
}

// Each row has zeros after it, and each phase but the first needs a row of zeros at the end.
Planes planes_for_bands(Size size, int phases) {
  Planes planes{};
  planes.size = size;
  planes.pitch = size.columns + kGap;
  planes.stride = round_up(planes.row(size.rows + phases - 1), kSegment) | kSegment;
  return planes;
}

// One axis of the windows.
struct Axis {
  int image;
  int tile;
  int tiles;
  int lead;  // cells of a window before its tile
  int taps;
  int block;  // of taps

  // The most cells that any window holds. Two tiles may both have a side in the padding.
  int longest(int (*skipped)(int)) const {
    const int span = tile + std::min(taps, block) - 1;
    if (tiles > 2 || taps > block) return std::min(span, image + lead - skipped(-lead));
    const auto held = [&](int first) { return std::min(span, image - first) - skipped(first); };
    return std::max({1, held(-lead), held((tiles - 1) * tile - lead)});
  }
};

void shape_planes(const Stencil& stencil, const Requirements& needs, Plan& plan) {
  const int slack = slack_of(stencil);
  const Size taps = {stencil.taps.rows, slack + stencil.taps.columns};
  const Size block = needs.tap_block.value_or(taps);
  plan.tap_blocks_down = Divisor(ceil_div(taps.rows, block.rows));
  plan.tap_blocks_across = Divisor(ceil_div(taps.columns, block.columns));
  const Size image = stencil.window_size;
  const Axis rows = {image.rows,  plan.tile.rows, plan.down.value,
                     stencil.top, taps.rows,      block.rows};
  const Axis columns = {image.columns,        plan.tile.columns, plan.across.value,
                        stencil.left + slack, taps.columns,      block.columns};
  const Size window = {rows.longest(skipped_rows),
                       round_up(columns.longest(skipped_columns), kSegment)};

  Size room = window;
  Size sliding = plan.tile;
  if (!needs.tap_block) {
    room = {std::max(window.rows, needs.tile_side), std::max(window.columns, needs.tile_side)};
    sliding = {stencil.taps.rows, round_up(stencil.taps.columns, 4)};
  }
  plan.windows = planes_for_readers(room, needs.phases);
  plan.windows.size = window;
  plan.sliding = needs.has_bands ? planes_for_bands(sliding, needs.phases)
                                 : planes_for_readers(sliding, needs.phases);
}

void place_planes(int count, Plan& plan) {
  plan.planes = count;
  plan.threads = 32 * std::min(count, kMostWarps);
  // So that threads which move the same pixel of different octets meet different banks.
  plan.windows.octet_skew = plan.sliding.octet_skew =
      kBankCycle / ceil_div(count, kOctet) % kBankCycle;
  plan.zeros = round_up(plan.windows.plane(count), kBankCycle);
  plan.sliding.start = plan.zeros + kZeros;
  plan.biases = plan.sliding.plane(count);
  plan.cells = plan.biases + 2 * count;
  plan.outputs = plan.windows;
  plan.outputs.size = plan.tile;
}

Access access_for(const Field& field, const uint8_t* buffer, int columns, int64_t channels) {
  const Layout& at = field.layout;
  const auto start = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(buffer) / 2);
  const int64_t rows = (start + field.first) | at.image | at.row;
  if (at.channel == 1 && (rows | at.column | channels) % kOctet == 0) return Access::pixels;
  const int64_t runs = rows | at.channel | columns;
  if (at.column != 1 || runs % 2 != 0) return Access::scalars;
  return runs % 4 == 0 ? Access::quads : Access::pairs;
}

std::optional<ThreadMap> thread_map_of(const Layout& at, Access access, Size size,
                                       const Plan& plan) {
  const int planes = plan.planes;
  if (std::max({std::abs(at.channel), std::abs(at.row), std::abs(at.column)}) > kLongestStride)
    return std::nullopt;
  const int across_channels = access == Access::scalars ? planes : ceil_div(planes, kOctet);
  const int along_row = size.columns / columns_in(access);
  ThreadMap map{};
  map.access = access;
  map.interleaved =
      access == Access::pixels || (access == Access::scalars && has_packed_channels(at));
  map.quick = Divisor(map.interleaved ? across_channels : along_row);
  map.step = std::clamp(plan.threads / (across_channels * along_row), 1, size.rows);
  map.slow = Divisor(map.interleaved ? along_row : map.step);
  map.slices = across_channels * along_row * map.step;
  map.channel_bytes = 2 * static_cast<int>(at.channel);
  map.row_bytes = 2 * static_cast<int>(at.row);
  map.column_bytes = 2 * static_cast<int>(at.column);
  return map;
}

bool map_threads(const Stencil& stencil, const Buffers& buffers, const Requirements& needs,
                 Plan& plan) {
  const auto map = [&](const Field& field, int slot, Size image, Size size) {
    return thread_map_of(field.layout,
                         access_for(field, buffers.at[slot], image.columns, stencil.channels), size,
                         plan);
  };
  const auto window = map(stencil.windows[0], kWindow, stencil.window_size, plan.windows.size);
  const auto sliding = needs.tap_block
                           ? map(stencil.centres[0], kCentre, stencil.size, plan.sliding.size)
                           : thread_map_of(stencil.gains, Access::scalars, plan.sliding.size, plan);
  const auto output = map(stencil.output, kSums, stencil.size, plan.tile);
  if (!window || !sliding || !output) return false;
  plan.window_map = *window;
  plan.sliding_map = *sliding;
  plan.output_map = *output;
  if (stencil.flipped != 0) {
    plan.sliding_map.row_bytes = -sliding->row_bytes;
    plan.sliding_map.column_bytes = -sliding->column_bytes;
  }
  return true;
}

// As many blocks as the GPU holds at once, since each has a fixed cost: a filter's loads its
// kernels, and a correlation's leaves a part to be added up.
int part_count(const Plan& plan, const Requirements& needs, const Context& context) {
  constexpr int kReservedBytes = 1024;  // by CUDA, in each block
  const GpuLimits gpu = limits_of(context);
  const int room = gpu.shared_bytes_per_core / (shared_bytes_of(plan) + kReservedBytes);
  const int resident =
      gpu.cores * std::min(room, kWarpSize * kMostWarps * needs.blocks_per_core / plan.threads);
  const auto wave = static_cast<int>(std::max<int64_t>(1, resident / blocks_in_a_part(plan)));
  const int waves = needs.tap_block ? ceil_div(plan.tiles, wave * kMostPartTiles) : 1;
  return std::min(plan.tiles, waves * wave);
}

// A small image leaves the matrices mostly padding, and other kernels faster below `least_taps`.
bool is_served(const Stencil& stencil, const Candidate& candidate, int least_taps) {
  const Element type = stencil.windows[0].layout.type;
  return candidate.may_run_on_cuda() &&
         candidate.needs(type == kFloat16 || type == kBFloat16, "float16 or bfloat16") &&
         candidate.needs(std::min(stencil.taps.rows, stencil.taps.columns) >= 3,
                         "a kernel of at least 3 x 3") &&
         candidate.needs(std::min(stencil.size.rows, stencil.size.columns) > 8 ||
                             tap_count(stencil) >= least_taps,
                         "an image of at least 9 x 9, or a larger kernel") &&
         candidate.needs(limits_of(candidate.context).capability >= 80,
                         "a GPU of compute capability 8.0 or later") &&
         candidate.needs(limits_of(candidate.context).shared_bytes >= kMostSharedBytes,
                         "99 KB of shared memory");
}

int tile_side_for(Size size) { return std::min(size.rows, size.columns) > 16 ? 32 : 16; }

// Nothing, if no tile fits a block.
std::optional<Plan> make_plan(const Stencil& stencil, const Buffers& buffers,
                              const Requirements& needs, const Context& context) {
  Plan plan{};
  plan.tile = {
      even_chunk(stencil.size.rows, needs.tile_side),
      kSegment * even_chunk(ceil_div(stencil.size.columns, kSegment), needs.tile_side / kSegment)};
  plan.across = Divisor(ceil_div(stencil.size.columns, plan.tile.columns));
  plan.down = Divisor(ceil_div(stencil.size.rows, plan.tile.rows));
  const int64_t tiles = stencil.images * plan.down.value * plan.across.value;
  if (std::max(tiles, stencil.channels) > kLongestSide) return std::nullopt;
  plan.tiles = static_cast<int>(tiles);

  shape_planes(stencil, needs, plan);
  for (int planes = needs.most_planes; planes >= kOctet; planes /= 2) {
    if (planes > kOctet && planes / 2 >= stencil.channels) continue;
    place_planes(static_cast<int>(stencil.channels < kOctet ? stencil.channels : planes), plan);
    if (shared_bytes_of(plan) > kMostSharedBytes || !map_threads(stencil, buffers, needs, plan))
      continue;
    plan.groups = Divisor(ceil_div(static_cast<int>(stencil.channels), planes));
    plan.parts = part_count(plan, needs, context);
    return plan;
  }
  return std::nullopt;
}

void launch_plan(const Context& context, KernelSpec kernel, const Stencil& stencil,
                 const Plan& plan, const Buffers& buffers) {
  kernel.with_type("Format", format_name(stencil.windows[0].layout.type))
      .knowing("window_in_pixels", plan.window_map.access == Access::pixels);
  launch_tuned(context, kernel,
               {blocks_in_a_part(plan) * plan.parts, plan.threads,
                static_cast<std::size_t>(shared_bytes_of(plan))},
               Parameters{stencil, plan}, buffers);
}

// How a correlation sums its taps: see `Diagonals` and `Sliding`.
struct Method {
  bool diagonals;
  int phases;
  int segments;

  Size tap_block() const {
    return diagonals ? Size{kDiagonalRows, kSegment} : Size{16 * phases, kSegment * segments};
  }
};

Method method_for(const Stencil& stencil, int tile_side) {
  const int rows = stencil.taps.rows;
  const int columns = slack_of(stencil) + stencil.taps.columns;
  if (rows <= kDiagonalRows && columns <= kSegment)
    return {true, tile_side / 16, tile_side / kSegment};
  if (rows <= 16) return {false, 1, columns <= 16 ? 2 : 7};
  return columns <= kSegment ? Method{false, 4, 1} : Method{false, 2, 4};
}

}  // namespace

bool filter(const Stencil& stencil, const Buffers& buffers, const Context& context) {
  const Candidate candidate{context, kFilter};
  if (!is_served(stencil, candidate, 7 * 7)) return false;
  for (int side = tile_side_for(stencil.size); side >= 16; side /= 2) {
    const Requirements needs = {side, side / 16, side == 32 ? 16 : 32, filter_blocks_per_core(side),
                                {},   true};
    const std::optional<Plan> plan = make_plan(stencil, buffers, needs, context);
    if (!plan) continue;
    launch_plan(context,
                KernelSpec(kFilter, "ops/conv/cuda/mma/filter.cuh",
                           "conv::mma::Filter<Format, tile_side, Known>")
                    .with("tile_side", side)
                    .knowing("output_in_pixels", plan->output_map.access == Access::pixels),
                stencil, *plan, buffers);
    return true;
  }
  return candidate.needs(false, "a tile that fits a block");
}

std::optional<PartialSums> correlate(const Stencil& stencil, Buffers buffers, Workspace& workspace,
                                     const Context& context) {
  const Candidate candidate{context, kCorrelation};
  if (!is_served(stencil, candidate, 8 * 8)) return std::nullopt;
  for (int side = tile_side_for(stencil.size); side >= 16; side /= 2) {
    const Method method = method_for(stencil, side);
    const Requirements needs = {side,
                                method.phases,
                                kMostWarps * kWarpPlanes,
                                kCorrelationBlocksPerCore,
                                method.tap_block(),
                                !method.diagonals};
    const std::optional<Plan> plan = make_plan(stencil, buffers, needs, context);
    if (!plan) continue;
    const auto sums = PartialSums::take<float>(workspace, plan->parts, part_size(stencil, 1));
    buffers.at[kSums] = sums.memory;
    launch_plan(context,
                KernelSpec(kCorrelation, "ops/conv/cuda/mma/correlation.cuh",
                           "conv::mma::Correlation<Format, diagonals, phases, segments, Known>")
                    .with("diagonals", method.diagonals)
                    .with("phases", method.phases)
                    .with("segments", method.segments)
                    .knowing("upstream_in_pixels", plan->sliding_map.access == Access::pixels),
                stencil, *plan, buffers);
    return sums;
  }
  candidate.needs(false, "a tile that fits a block");
  return std::nullopt;
}

}  // namespace halofuse::conv::mma
