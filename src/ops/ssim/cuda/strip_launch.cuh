// Cuts a call into blocks of the tuned kernel, and launches it.
#pragma once

#include <algorithm>
#include <limits>

#include "halofuse/tensor.h"
#include "ops/ssim/cuda/strip.cuh"
#include "ops/ssim/cuda/strip_variants.cuh"

namespace halofuse::ssim {

// Chooses chunk_rows (see StripGrid). A multiprocessor holds one block, and each piece costs it the
// rows of its halos and a few more to start.
template <class Shape>
void choose_chunk_rows(int64_t strips, int rows, int multiprocessors, bool may_straddle,
                       StripGrid& grid) {
  constexpr int kRowsForPiece = 2 * Shape::kInputHalo + (Shape::kGradients > 0 ? 8 : 16);
  int64_t least_time = std::numeric_limits<int64_t>::max();
  const auto consider = [&](int64_t chunk_rows, int64_t strip_rows) {
    const int64_t blocks = ceil_div(strips * strip_rows, chunk_rows);
    const int64_t time = ceil_div<int64_t>(blocks, multiprocessors) * (chunk_rows + kRowsForPiece);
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
  const int64_t padded = rows + kRowsForPiece;
  const auto chunk_rows = ceil_div<int64_t>(strips * padded, multiprocessors);
  if (may_straddle && chunk_rows >= kBatchRows && fewest_waves < kMostPieces)
    consider(chunk_rows, padded);
}

// One warp adds up a result inside the kernel. Where that would be slow there is work for several
// waves of blocks, beside which one more launch costs little.
inline void reserve_sums(Call<float>& call, int strips_in_plane, StripGrid& grid) {
  using Word = cuda::Countdowns::Word;
  const int64_t per_plane = int64_t{strips_in_plane} * grid.pieces;
  const int64_t per_result = call.problem.planes_per_result * per_plane;
  call.reserve_sums(per_plane, call.results * (sizeof(Word) / sizeof(float)));
  if (per_result > cuda::Countdowns::kMost) return;
  float* after_sums = buffer_of<float>(call.buffers, kPartials) + 2 * call.planes() * per_plane;
  grid.countdowns = {reinterpret_cast<Word*>(after_sums), static_cast<int>(per_result)};
}

template <class Shape>
bool launch_shape(Call<float>& call, StripGrid grid) {
  const Problem<float>& problem = call.problem;
  const int device = call.context.device_index;
  const int columns = problem.extents.columns;
  grid.width = Shape::kSideBySide ? grid.planes * grid.pitch.value - 2 * Shape::kRadius : columns;
  grid.strips = Divisor(Shape::strips_across(grid.width));
  const int64_t strips =
      (Shape::kSideBySide ? 1 : call.planes() / Shape::kChannels) * grid.strips.value;
  const int most_shared = cuda::most_shared_bytes(device);
  grid.crews = Shape::shared_bytes(kMostCrews) <= most_shared ? kMostCrews : 1;
  const int shared_bytes = Shape::shared_bytes(grid.crews);
  const int64_t most_total_rows = strips * (2 * int64_t{problem.extents.rows} + 32);
  const Candidate tuned = {call.context, kStripKernel};
  if (!tuned.needs(most_total_rows <= std::numeric_limits<int>::max(), "fewer than 2^30 rows") ||
      !tuned.needs(shared_bytes <= most_shared, "more shared memory than this GPU has"))
    return false;
  grid.channel_groups = Divisor(static_cast<int>(problem.extents.channels / Shape::kChannels));
  // Blocks that read different channels of the same cache lines must stay abreast.
  const bool may_straddle = grid.channel_groups.value == 1 || !is_interleaved(problem);
  choose_chunk_rows<Shape>(strips, problem.extents.rows, core_count(call.context), may_straddle,
                           grid);
  if (call.reduces())
    reserve_sums(call,
                 Shape::kSideBySide ? 1 + ceil_div(columns - 1, Shape::kStride) : grid.strips.value,
                 grid);
  cuda::launch_kernel(
      call.context, Shape::known_type(0) == kAbsent ? "ssim_strip_any_type" : kStripKernel,
      strip_kernel<Shape>,
      {ceil_div(grid.total_rows, grid.chunk_rows.value), kStripColumns + grid.crews * kCrewThreads,
       static_cast<std::size_t>(shared_bytes), true},
      problem, call.buffers, grid);
  if (!grid.countdowns) launch_finish(call);
  return true;
}

template <class Shape>
bool has_types_of(const StripGrid& grid) {
  for (int stream = 0; stream < kStreams; ++stream) {
    const Element type = Shape::known_type(stream);
    if (!Shape::uses(stream) || type == kAbsent) continue;
    const auto packed = static_cast<int>(Shape::kChannels * size_of(static_cast<DType>(type)));
    if (grid.strides[stream].type != type || grid.strides[stream].column != packed) return false;
  }
  return true;
}

template <class... Shapes>
bool launch_first_of(Call<float>& call, const StripGrid& grid) {
  return ((has_types_of<Shapes>(grid) && launch_shape<Shapes>(call, grid)) || ...);
}

inline bool needs_float32(const Call<float>& call, bool launched) {
  return Candidate{call.context, kStripKernel}.needs(
      launched, "planar float32, for this window or for a map");
}

// Knowing the types saves a quarter of the time, but each kernel takes seconds to compile. So they
// are known for float32 with the default window, and for what else trainers often pass. Smaller
// windows have kernels only where the streaming one is much slower.
template <int Radius, int Channels, int Gradients, bool Masked>
bool launch_with_gradients(Call<float>& call, const StripGrid& grid) {
  using Any = StripShape<Radius, Channels, Gradients, Masked>;
  using Floats = StripShape<Radius, Channels, Gradients, Masked, kFloat32, kFloat32>;
  constexpr bool kIsDefault = Radius == 5 && Channels == 1 && Gradients == 1;
  constexpr bool kIsPlain = Channels == 1 && !Masked;
  if constexpr (kIsDefault && Masked) {
    return launch_first_of<StripShape<5, 1, 1, true, kFloat32, kFloat32, kFloat32>,
                           StripShape<5, 1, 1, true, kFloat32, kFloat32, kBool>, Floats, Any>(call,
                                                                                              grid);
  } else if constexpr (kIsDefault) {
    return launch_first_of<Floats, StripShape<5, 1, 1, false, kFloat32, kUint8>,
                           StripShape<5, 1, 1, false, kFloat16, kFloat16>,
                           StripShape<5, 1, 1, false, kBFloat16, kBFloat16>, Any>(call, grid);
  } else if constexpr (Radius == 5 && (Gradients < 2 || kIsPlain)) {
    return launch_first_of<Floats, Any>(call, grid);
  } else if constexpr (Radius < 5 && Gradients == 1 && kIsPlain) {
    return needs_float32(call, launch_first_of<Floats>(call, grid));
  } else if constexpr (Radius < 3 || (Radius < 5 && Gradients == 0 && kIsPlain)) {
    return Candidate{call.context, kStripKernel}.needs(false, "a larger window, or one gradient");
  } else {
    return launch_shape<Any>(call, grid);
  }
}

template <int Radius, int Channels, bool Masked>
bool launch_variant(Call<float>& call, const StripGrid& grid) {
  if (present(call.problem.grad_y))
    return launch_with_gradients<Radius, Channels, 2, Masked>(call, grid);
  if (present(call.problem.grad_x))
    return launch_with_gradients<Radius, Channels, 1, Masked>(call, grid);
  return launch_with_gradients<Radius, Channels, 0, Masked>(call, grid);
}

template <int Gradients>
bool launch_side_by_side(Call<float>& call, const StripGrid& grid) {
  return launch_first_of<
      StripShape<5, 1, Gradients, false, kFloat32, kFloat32, kAbsent, false, true>>(call, grid);
}

template <int Radius>
bool launch_map_gradient(Call<float>& call, const StripGrid& grid) {
  using Shape = StripShape<Radius, 1, 1, false, kFloat32, kFloat32, kAbsent, true>;
  return needs_float32(call, launch_first_of<Shape>(call, grid));
}

}  // namespace halofuse::ssim
