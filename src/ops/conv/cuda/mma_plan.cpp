#include "ops/conv/cuda/mma_plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "backends/cuda/runtime.h"
#include "backends/gpu.h"
#include "ops/conv/passes.h"

namespace halofuse::conv::mma {
namespace {

// What every GPU with these tensor cores gives a block. Plans do not use more where there is more.
constexpr int kMostSharedBytes = 99 * 1024;

constexpr int kLongestStride = std::numeric_limits<int32_t>::max() / 2;

// The zeros between the rows of a sliding plane. A band reads at most 15 cells to either side.
constexpr int kGap = 16;

// A reader's zeros start at any bank, and are as long as the longest run that it loads.
constexpr int kZeros = kBankCycle + 12 * kSegment;

// Tensor cores round their sums toward zero, so a correlation's part must not grow too long.
constexpr int kMostPartTiles = 32;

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

void shape_planes(const Stencil& stencil, const Demand& demand, Plan& plan) {
  const int slack = slack_of(stencil);
  const Size taps = {stencil.taps.rows, slack + stencil.taps.columns};
  const Size block = demand.tap_block.value_or(taps);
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
  if (!demand.tap_block) {
    room = {std::max(window.rows, demand.tile_side), std::max(window.columns, demand.tile_side)};
    sliding = {stencil.taps.rows, round_up(stencil.taps.columns, 4)};
  }
  plan.windows = planes_for_readers(room, demand.phases);
  plan.windows.size = window;
  plan.sliding = demand.has_bands ? planes_for_bands(sliding, demand.phases)
                                  : planes_for_readers(sliding, demand.phases);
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

Piece piece_for(const Field& field, const uint8_t* buffer, int columns, int64_t channels) {
  const Layout& at = field.layout;
  const auto start = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(buffer) / 2);
  const int64_t rows = (start + field.first) | at.image | at.row;
  if (at.channel == 1 && (rows | at.column | channels) % kOctet == 0) return Piece::pixels;
  const int64_t runs = rows | at.channel | columns;
  if (at.column != 1 || runs % 2 != 0) return Piece::loose;
  return runs % 4 == 0 ? Piece::quads : Piece::pairs;
}

std::optional<Route> route_of(const Layout& at, Piece piece, Size size, const Plan& plan) {
  const int planes = plan.planes;
  if (std::max({std::abs(at.channel), std::abs(at.row), std::abs(at.column)}) > kLongestStride)
    return std::nullopt;
  const int across_channels = piece == Piece::loose ? planes : ceil_div(planes, kOctet);
  const int along_row = size.columns / columns_in(piece);
  Route route{};
  route.piece = piece;
  route.interleaved = piece == Piece::pixels || (piece == Piece::loose && has_packed_channels(at));
  route.quick = Divisor(route.interleaved ? across_channels : along_row);
  route.step = std::clamp(plan.threads / (across_channels * along_row), 1, size.rows);
  route.slow = Divisor(route.interleaved ? along_row : route.step);
  route.strands = across_channels * along_row * route.step;
  route.channel_bytes = 2 * static_cast<int>(at.channel);
  route.row_bytes = 2 * static_cast<int>(at.row);
  route.column_bytes = 2 * static_cast<int>(at.column);
  return route;
}

bool find_routes(const Stencil& stencil, const Buffers& buffers, const Demand& demand, Plan& plan) {
  const auto route = [&](const Field& field, int slot, Size image, Size size) {
    return route_of(field.layout,
                    piece_for(field, buffers.at[slot], image.columns, stencil.channels), size,
                    plan);
  };
  const auto window = route(stencil.windows[0], kWindow, stencil.window_size, plan.windows.size);
  const auto sliding = demand.tap_block
                           ? route(stencil.centres[0], kCentre, stencil.size, plan.sliding.size)
                           : route_of(stencil.gains, Piece::loose, plan.sliding.size, plan);
  const auto output = route(stencil.output, kSums, stencil.size, plan.tile);
  if (!window || !sliding || !output) return false;
  plan.window_route = *window;
  plan.sliding_route = *sliding;
  plan.output_route = *output;
  if (stencil.flipped != 0) {
    plan.sliding_route.row_bytes = -sliding->row_bytes;
    plan.sliding_route.column_bytes = -sliding->column_bytes;
  }
  return true;
}

// As many blocks as the GPU holds at once, since each has a fixed cost: a filter's loads its
// kernels, and a correlation's leaves a part to be added up.
int part_count(const Plan& plan, const Demand& demand, const Context& context) {
  constexpr int kReservedBytes = 1024;  // by CUDA, in each block
  const int room =
      cuda::device_attribute(context.device_index, cudaDevAttrMaxSharedMemoryPerMultiprocessor) /
      (static_cast<int>(plan.shared_bytes()) + kReservedBytes);
  const int resident =
      core_count(context) * std::min(room, 32 * demand.warps_per_core / plan.threads);
  const auto wave = static_cast<int>(std::max<int64_t>(1, resident / plan.blocks_in_a_part()));
  const int waves = demand.tap_block ? ceil_div(plan.tiles, wave * kMostPartTiles) : 1;
  return std::min(plan.tiles, waves * wave);
}

}  // namespace

bool is_served(const Stencil& stencil, const Candidate& candidate, const void* kernel,
               int least_taps) {
  const Element type = stencil.windows[0].layout.type;
  const int device = candidate.context.device_index;
  return candidate.may_run_on_cuda() &&
         candidate.needs(type == kFloat16 || type == kBFloat16, "float16 or bfloat16") &&
         candidate.needs(std::min(stencil.taps.rows, stencil.taps.columns) >= 3,
                         "a kernel of at least 3 x 3") &&
         candidate.needs(std::min(stencil.size.rows, stencil.size.columns) > 8 ||
                             tap_count(stencil) >= least_taps,
                         "an image of at least 9 x 9, or a larger kernel") &&
         candidate.needs(cuda::compiled_capability(device, kernel) >= 80,
                         "a GPU and a build of compute capability 8.0 or later") &&
         candidate.needs(cuda::most_shared_bytes(device) >= kMostSharedBytes,
                         "99 KB of shared memory");
}

std::optional<Plan> make_plan(const Stencil& stencil, const Buffers& buffers, const Demand& demand,
                              const Context& context) {
  Plan plan{};
  plan.tile = {
      even_chunk(stencil.size.rows, demand.tile_side),
      kSegment * even_chunk(ceil_div(stencil.size.columns, kSegment), demand.tile_side / kSegment)};
  plan.across = Divisor(ceil_div(stencil.size.columns, plan.tile.columns));
  plan.down = Divisor(ceil_div(stencil.size.rows, plan.tile.rows));
  const int64_t tiles = stencil.images * plan.down.value * plan.across.value;
  if (std::max(tiles, stencil.channels) > kLongestSide) return std::nullopt;
  plan.tiles = static_cast<int>(tiles);

  shape_planes(stencil, demand, plan);
  for (int planes = demand.most_planes; planes >= kOctet; planes /= 2) {
    if (planes > kOctet && planes / 2 >= stencil.channels) continue;
    place_planes(static_cast<int>(stencil.channels < kOctet ? stencil.channels : planes), plan);
    if (plan.shared_bytes() > kMostSharedBytes || !find_routes(stencil, buffers, demand, plan))
      continue;
    plan.groups = Divisor(ceil_div(static_cast<int>(stencil.channels), planes));
    plan.parts = part_count(plan, demand, context);
    return plan;
  }
  return std::nullopt;
}

}  // namespace halofuse::conv::mma
