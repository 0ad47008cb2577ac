// Decides whether the tuned kernel serves a call, chooses its strips, and cuts them into blocks.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <limits>

#include "backends/gpu.h"
#include "core/image_axes.h"
#include "ops/similarity/cuda/strip_layout.h"
#include "ops/similarity/exact/shape.h"
#include "ops/similarity/gpu/launch.h"

namespace halofuse::similarity {
namespace {

// The backward passes of fused-ssim's map and of depth estimation's. Forwards, the streaming kernel
// is as quick.
bool serves_map(const Candidate& tuned, const Problem<float>& problem) {
  return tuned.needs(present(problem.upstream) && present(problem.grad_x) && !has_results(problem),
                     "a reduced result, or the backward pass of a map") &&
         tuned.needs(!present(problem.mask) && !present(problem.grad_y),
                     "no hidden pixels and one gradient, for a map") &&
         tuned.needs(problem.extents.channels == 1 || !is_interleaved(problem),
                     "planar images, for a map");
}

bool serves_steps(const Candidate& tuned, const Compositing<float>& steps) {
  return tuned.needs(steps.recipe.backdrop == kAbsent, "a background that is no image") &&
         tuned.needs(steps.recipe.mixed <= 1 || steps.alpha.channel == 0,
                     "one alpha for all channels, beside a color_matrix");
}

MaskRole role_of(const Problem<float>& problem) {
  if (present(problem.pixel_weight)) return kWeighs;
  if (present(problem.compositing.mask)) return kMasksRender;
  return present(problem.mask) ? kHides : present(problem.multiplier) ? kMultiplies : kNoMask;
}

std::array<const Layout*, kStreams> streams_of(const Problem<float>& problem) {
  const Compositing<float>& steps = problem.compositing;
  const std::array thirds = {&kNoLayout, &problem.mask, &problem.multiplier, &problem.pixel_weight,
                             &steps.mask};
  return {&problem.x,
          &problem.y,
          thirds[role_of(problem)],
          &steps.alpha,
          &steps.target_alpha,
          &problem.grad_x,
          &problem.grad_y,
          problem.writes_map != 0 ? &problem.upstream : &kNoLayout};
}

bool serves(const Candidate& tuned, const Problem<float>& problem) {
  const int size = 2 * problem.radius + 1;
  const bool mirrors_once = std::min(problem.extents.rows, problem.extents.columns) >= size;
  const auto is_narrow = [](const Layout* layout) { return layout->type != kFloat64; };
  return tuned.needs(std::ranges::all_of(streams_of(problem), is_narrow), kNarrowNeed) &&
         serves_steps(tuned, problem.compositing) &&
         tuned.needs(!present(problem.adjusted) && !present(problem.error_map) &&
                         !present(problem.grad_weight),
                     "no adjusted image, error map or gradient of a pixel_weight") &&
         tuned.needs(!present(problem.pixel_weight) ||
                         !(present(problem.mask) || present(problem.multiplier) ||
                           present(problem.compositing.mask)),
                     "a mask or a pixel_weight, not both") &&
         tuned.needs(present(problem.grad_x) || !present(problem.grad_y),
                     "a gradient for x, if y has one") &&
         (problem.writes_map == 0 || serves_map(tuned, problem)) &&
         tuned.needs(problem.radius <= kMostUnitRadius && is_symmetric(problem),
                     "a symmetric window of at most 11 taps") &&
         tuned.needs(size >= 7 || !present(problem.mask), "a window of at least 7 under a mask") &&
         tuned.needs(
             !repeats_pixels(problem.border) || (problem.border == kReflect && mirrors_once),
             "valid or zero padding, or reflection of an image that holds the window") &&
         tuned.needs(
             problem.radius < 2 || present(problem.mask) || exact::can_share_anchors(problem),
             "a window whose middle five taps are at least 1/64") &&
         tuned.needs(unit_taps_fit(problem), "a data_range nearer to 1, or larger outer taps");
}

// How long a block takes, in twentieths of a row of a planar strip. A row of several channels takes
// a quarter longer, one of planes side by side a seventh, and one of an interleaved plane a tenth.
int64_t time_of(const Call<float>& call, const StripGeometry& geometry) {
  const Extents& size = call.problem.extents;
  const int64_t strips =
      geometry.side_by_side
          ? geometry.strips_across(call.planes() * (size.columns + 2 * geometry.radius))
          : size.images * ceil_div<int64_t>(size.channels, geometry.channels) *
                geometry.strips_across(size.columns);
  const int of_one_plane = size.channels > 1 && is_interleaved(call.problem) ? 22 : 20;
  const int each_row = geometry.side_by_side ? 23 : geometry.channels > 1 ? 25 : of_one_plane;
  return each_row * (ceil_div<int64_t>(strips * size.rows, core_count(call.context)) +
                     int64_t{2} * geometry.input_halo());
}

int64_t bytes_between_planes(const Extents& size, const ByteStrides& strides) {
  return size.channels > 1 ? strides.channel : strides.image;
}

// Planes can lie side by side if they are evenly spaced, alike in every tensor, and not so narrow
// that a strip would have too many.
bool can_lie_side_by_side(const Call<float>& call, const StripGrid& grid) {
  const Problem<float>& problem = call.problem;
  const Extents& size = problem.extents;
  const ByteStrides& x = grid.strides[kXStream];
  const int64_t apart = bytes_between_planes(size, x);
  const auto is_like_x = [&](Stream stream) {
    const ByteStrides& its = grid.strides[stream];
    return its.type == kAbsent || (its.type == x.type && its.column == size_of(x.type) &&
                                   (size.channels == 1 || its.channel == apart) &&
                                   (size.images == 1 || its.image == size.channels * apart));
  };
  const int pitch = size.columns + 2 * problem.radius;
  const int64_t most = std::numeric_limits<int>::max() / 2;
  return !repeats_pixels(problem.border) && role_of(problem) == kNoMask &&
         problem.composites == 0 && !present(problem.grad_y) && is_like_x(kXStream) &&
         is_like_x(kYStream) && is_like_x(kGradXStream) &&
         (kMostSegments - 1) * int64_t{pitch} >= kStripColumns + 2 * problem.radius &&
         std::max(std::abs(apart), int64_t{4} * pitch) <= most / kMostSegments &&
         call.planes() <= most / pitch;
}

// A strip of one channel reads any layout, at the price of partly used cache sectors, which for RGB
// is less than that of a third of the width. One of several suits more interleaved channels, and
// images that would leave much of a wide strip empty. Many channels go in fours, which use half of
// each sector.
StripGeometry choose_geometry(const Call<float>& call, const StripGrid& grid, int shared_bytes) {
  const Problem<float>& problem = call.problem;
  const int gradients = present(problem.grad_y) ? 2 : present(problem.grad_x) ? 1 : 0;
  const StripGeometry planar = {problem.radius, 1, gradients, role_of(problem), false};
  if (problem.writes_map != 0) return planar;

  StripGeometry best = planar;
  const auto consider = [&](const StripGeometry& other, bool at_any_price) {
    if (other.shared_bytes(1) <= shared_bytes &&
        (at_any_price || time_of(call, other) < time_of(call, best)))
      best = other;
  };
  const int64_t channels = problem.extents.channels;
  if (channels >= 3 && (channels <= 5 || is_interleaved(problem))) {
    const int together = channels <= 5 ? static_cast<int>(channels) : channels == 6 ? 3 : 4;
    consider({planar.radius, together, gradients, planar.mask, false},
             channels > 3 && is_interleaved(problem));
  }
  if (can_lie_side_by_side(call, grid))
    consider({planar.radius, 1, gradients, kNoMask, true}, false);
  return best;
}

// Chooses chunk_rows (see StripGrid). A multiprocessor holds one block, and each piece costs it the
// rows of its halos and a few more to start.
void choose_chunk_rows(const StripGeometry& geometry, int64_t strips, int rows, int multiprocessors,
                       bool may_straddle, StripGrid& grid) {
  const int rows_for_piece = 2 * geometry.input_halo() + (geometry.gradients > 0 ? 8 : 16);
  int64_t least_time = std::numeric_limits<int64_t>::max();
  const auto consider = [&](int64_t chunk_rows, int64_t strip_rows) {
    const int64_t blocks = ceil_div(strips * strip_rows, chunk_rows);
    const int64_t time = ceil_div<int64_t>(blocks, multiprocessors) * (chunk_rows + rows_for_piece);
    if (time >= least_time) return;
    least_time = time;
    grid.chunk_rows = Divisor(static_cast<int>(chunk_rows));
    grid.strip_rows = Divisor(static_cast<int>(strip_rows));
    grid.total_rows = static_cast<int>(strips * strip_rows);
    grid.pieces =
        static_cast<int>(ceil_div(strip_rows, chunk_rows) + (strip_rows % chunk_rows != 0));
  };

  // Either each block has one piece, and the pieces just fill a few waves,
  constexpr int kMostWaves = 8;
  const auto fewest_waves = ceil_div<int64_t>(strips, multiprocessors);
  for (int64_t waves = fewest_waves; waves < fewest_waves + kMostWaves; ++waves) {
    const auto pieces =
        std::min<int64_t>(waves * multiprocessors / strips, ceil_div(rows, kBatchRows));
    const int chunk_rows = ceil_div(rows, static_cast<int>(pieces));
    consider(chunk_rows, int64_t{ceil_div(rows, chunk_rows)} * chunk_rows);
  }
  // or there is one wave, and the padding makes up to a block for each further piece.
  const int64_t padded = rows + rows_for_piece;
  const auto chunk_rows = ceil_div<int64_t>(strips * padded, multiprocessors);
  if (may_straddle && chunk_rows >= kBatchRows && fewest_waves < kMostPieces)
    consider(chunk_rows, padded);
}

// One warp adds up a result inside the kernel. Where that would be slow there is work for several
// waves of blocks, beside which one more launch costs little.
void reserve_sums(Call<float>& call, int strips_in_plane, StripGrid& grid) {
  using Word = cuda::Countdowns::Word;
  static std::atomic<Word> launches;
  const int64_t per_plane = int64_t{strips_in_plane} * grid.pieces;
  const int64_t per_result = call.problem.planes_per_result * per_plane;
  call.reserve_sums(per_plane, call.results * int64_t{sizeof(Word) / sizeof(float)});
  if (per_result > cuda::Countdowns::kMost) return;
  grid.countdowns = {call.planes() * per_plane * int64_t{sizeof(Pair<float>)},
                     static_cast<int>(per_result), launches++};
}

KernelSpec spec_of(const Problem<float>& problem, const StripGeometry& geometry,
                   const StripGrid& grid, int row_groups) {
  constexpr std::array kRoles = {"none", "hides", "multiplies", "weighs", "masks_render"};
  int spacings = 0;
  for (int stream = 0; stream < kStreams; ++stream) {
    const ByteStrides& strides = grid.strides[stream];
    const int spacing = strides.type == kAbsent ? 0 : strides.column / size_of(strides.type);
    if (within(spacing, 1 << kSpacingBits)) spacings |= spacing << stream * kSpacingBits;
  }
  return knowing_images(
             KernelSpec(kStripKernel, "ops/similarity/cuda/strip.cuh",
                        "similarity::StripKernel<similarity::StripShape<radius, channels, "
                        "gradients, similarity::MaskRole(role), "
                        "side_by_side, upstream_map, composites, Known>>"),
             problem)
      .with("radius", geometry.radius)
      .with("channels", geometry.channels)
      .with("gradients", geometry.gradients)
      .with("role", +geometry.mask, kRoles[geometry.mask])
      .with("side_by_side", geometry.side_by_side)
      .with("upstream_map", problem.writes_map != 0)
      .knowing("spacings", spacings)
      .knowing("ragged", problem.extents.channels % geometry.channels != 0)
      .knowing("row_groups", row_groups);
}

}  // namespace

bool launch_strips(Call<float>& call) {
  const Problem<float>& problem = call.problem;
  const Extents& size = problem.extents;
  const Candidate tuned = {call.context, kStripKernel};
  if (call.planes() == 0 || !serves(tuned, problem)) return false;
  StripGrid grid = {};
  grid.taps = unit_taps_of(problem);
  const std::array layouts = streams_of(problem);
  for (int stream = 0; stream < kStreams; ++stream) {
    if (!tuned.needs(to_bytes(*layouts[stream], grid.strides[stream]), kByteStridesNeed))
      return false;
  }

  const GpuLimits gpu = limits_of(call.context);
  const StripGeometry geometry = choose_geometry(call, grid, gpu.shared_bytes);
  const int row_groups =
      geometry.shared_bytes(kMostRowGroups) <= gpu.shared_bytes ? kMostRowGroups : 1;
  grid.width = size.columns;
  if (geometry.side_by_side) {
    const ByteStrides& x = grid.strides[kXStream];
    grid.pitch = Divisor(size.columns + 2 * geometry.radius);
    grid.planes = static_cast<int>(call.planes());
    grid.plane_stride = static_cast<int>(bytes_between_planes(size, x) / x.column);
    grid.width = grid.planes * grid.pitch.value - 2 * geometry.radius;
  }
  grid.strips = Divisor(static_cast<int>(geometry.strips_across(grid.width)));
  const auto groups = ceil_div<int64_t>(size.channels, geometry.channels);
  const int64_t strips = (geometry.side_by_side ? 1 : size.images * groups) * grid.strips.value;
  if (!tuned.needs(strips * (2 * int64_t{size.rows} + 32) <= std::numeric_limits<int>::max(),
                   "fewer than 2^30 rows") ||
      !tuned.needs(geometry.shared_bytes(row_groups) <= gpu.shared_bytes,
                   "more shared memory than this GPU has"))
    return false;
  grid.channel_groups = Divisor(static_cast<int>(groups));
  // Blocks that read different channels of the same cache lines must stay abreast.
  const bool may_straddle = groups == 1 || !is_interleaved(problem);
  choose_chunk_rows(geometry, strips, size.rows, gpu.cores, may_straddle, grid);
  if (call.reduces()) {
    reserve_sums(call,
                 geometry.side_by_side ? 1 + ceil_div(size.columns - 1, geometry.stride())
                                       : grid.strips.value,
                 grid);
  }
  launch_tuned(call.context, spec_of(problem, geometry, grid, row_groups),
               {ceil_div(grid.total_rows, grid.chunk_rows.value),
                kStripColumns + row_groups * kRowGroupThreads,
                static_cast<std::size_t>(geometry.shared_bytes(row_groups))},
               StripParameters{problem, grid}, call.buffers);
  if (!grid.countdowns) launch_finish(call);
  return true;
}

}  // namespace halofuse::similarity
