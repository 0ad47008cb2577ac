// Copies tiles (see plan.h) between tensors and shared memory.
//
// A thread moves a segment of one column of one plane. Neighbouring threads take neighbouring
// columns, or neighbouring planes if the tensor is interleaved, so either layout is coalesced and
// nothing needs aligning. A centre or an output that happens to be aligned moves four columns at a
// time.
#pragma once

#include "backends/cuda/ptx.cuh"
#include "ops/conv/cuda/tiled/plan.h"

namespace halofuse::conv::tiled {

// The first plane of a tile, and its corner.
struct Corner {
  uint32_t image;
  uint32_t channel;
  int row;
  int column;
};

// The tiles of this block: those of one part, in one group of channels.
struct TileIterator {
  Corner corner;
  int planes;  // The last group may be short.
  int part;
  int left;

  __device__ __forceinline__ TileIterator(const Stencil& stencil, const Plan& plan) {
    part = blockIdx.x;
    const int group = plan.groups.split(part);
    int index = part * plan.part_tiles;
    left = min(plan.part_tiles, plan.tiles - index);
    corner.column = plan.across.split(index) * plan.size.columns;
    corner.row = plan.down.split(index) * plan.size.rows;
    corner.image = index;
    corner.channel = group * plan.planes.value;
    planes = min<int>(plan.planes.value, stencil.channels - corner.channel);
  }

  // Returns whether there is another.
  __device__ __forceinline__ bool advance(const Stencil& stencil, const Plan& plan) {
    corner.column += plan.size.columns;
    if (corner.column >= stencil.size.columns) corner.column = 0, corner.row += plan.size.rows;
    if (corner.row >= stencil.size.rows) corner.row = 0, ++corner.image;
    return --left > 0;
  }
};

// Four columns of float32 that move as one.
struct Quad {
  using Stored = float4;
};

// Some rows of one column of one plane, in a tensor and in shared memory.
template <class Format, int PatchRows>
struct Batch {
  typename Format::Stored* element;
  float* cell;
  int64_t stride;
  int pitch;

  // The rows are taken in turn, which costs fewer instructions than multiplying the stride.
  __device__ __forceinline__ auto* next_element() {
    element += stride;
    return element - stride;
  }

  __device__ __forceinline__ float* cell_at(int i) const {
    // NOLINTNEXTLINE(*-widening-of-*)
    return cell + i * pitch + i / PatchRows * kBandSkew;
  }
};

// Calls move(batch, is_inside) for each of this thread's batches, where is_inside(i) says whether
// row i is in the image. The tile's first cell is at `corner`.
template <class Known, int PatchRows, bool MayUseQuads, class Move>
__device__ __forceinline__ void for_each_batch(const Region& region, const ThreadMap& map,
                                               const Field& field, uint8_t* buffer, Size size,
                                               Corner corner, int planes, float* cells,
                                               const Move& move) {
  const auto as = [&](auto format) {
    using Format = decltype(format);
    constexpr int kColumns = kIsSame<Format, Quad> ? 4 : 1;
    using Scalar = Conditional<kColumns == 4, float, typename Format::Stored>;
    auto* origin = reinterpret_cast<Scalar*>(buffer) + field.first +
                   corner.image * field.layout.image + corner.channel * field.layout.channel +
                   int64_t(corner.row) * map.row + int64_t(corner.column) * map.column;
    HF_NO_UNROLL
    for (int index = threadIdx.x; index < map.segments; index += blockDim.x) {
      int segment = index;
      const int quick = map.quick.split(segment);
      const int slow = map.slow.split(segment);
      const int plane = map.interleaved ? quick : slow;
      const int column = kColumns * (map.interleaved ? slow : quick);
      const int first = segment * map.segment_rows;
      const bool exists = plane < planes && within(corner.column + column, size.columns);
      Batch<Format, PatchRows> batch = {
          reinterpret_cast<typename Format::Stored*>(
              origin + (plane * map.channel + first * map.row + column * map.column)),
          // NOLINTNEXTLINE(*-widening-of-*)
          cells + plane * region.plane_stride + region.row_offset(first, PatchRows) + column,
          field.layout.row / kColumns, region.pitch};
      const int end = corner.row + min(first + map.segment_rows, region.rows);
      HF_NO_UNROLL
      for (int row = corner.row + first; row < end; row += kBatch) {
        if (row >= 0 && row + kBatch <= size.rows) {
          move(batch, [&](int) { return exists; });
        } else {
          move(batch, [&](int i) { return exists && within(row + i, size.rows); });
        }
        batch.cell = batch.cell_at(kBatch);
      }
    }
  };
  if constexpr (MayUseQuads) {
    if (Known::images() == kFloat32 && map.in_quads) return as(Quad{});
  }
  switch (Known::images()) {
    case kFloat16: return as(Float16{});
    case kBFloat16: return as(BFloat16{});
    default: return as(Plain<float>{});
  }
}

template <class Format, int PatchRows, class IsInside>
__device__ __forceinline__ void load_batch(Batch<Format, PatchRows>& batch, IsInside is_inside) {
  if constexpr (sizeof(typename Format::Stored) >= sizeof(float)) {
    HF_UNROLL
    for (int i = 0; i < kBatch; ++i)
      cuda::copy_async(batch.cell_at(i), batch.next_element(), is_inside(i));
  } else {
    uint16_t stored[kBatch];
    HF_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const uint16_t* element = batch.next_element();
      stored[i] = is_inside(i) ? __ldg(element) : 0;
    }
    HF_UNROLL
    for (int i = 0; i < kBatch; ++i) *batch.cell_at(i) = Format::template decode<float>(stored[i]);
  }
}

template <class Format, int PatchRows, class IsInside>
__device__ __forceinline__ void store_batch(Batch<Format, PatchRows>& batch, IsInside is_inside) {
  typename Format::Stored stored[kBatch];
  HF_UNROLL
  for (int i = 0; i < kBatch; ++i) {
    if constexpr (kIsSame<Format, Quad>) {
      stored[i] = *reinterpret_cast<float4*>(batch.cell_at(i));
    } else {
      stored[i] = Format::encode(*batch.cell_at(i));
    }
  }
  HF_UNROLL
  for (int i = 0; i < kBatch; ++i) {
    auto* element = batch.next_element();
    if (is_inside(i)) *element = stored[i];
  }
}

// Shared memory holds the windows, then the centres, then the taps.
template <class Formula>
__device__ __forceinline__ float* centre_cells(const Plan& plan, float* shared, int centre) {
  return shared + Formula::kWindows * plan.window.floats + centre * plan.centre.floats;
}

template <class Formula, class Known, int PatchRows>
__device__ __forceinline__ void start_loading(const Stencil& stencil, const Plan& plan,
                                              const Buffers& buffers, const TileIterator& tile,
                                              float* shared) {
  const auto load = [](auto& batch, auto is_inside) { load_batch(batch, is_inside); };
  Corner halo = tile.corner;
  halo.row -= stencil.top;
  halo.column -= stencil.left;
  HF_UNROLL
  for (int f = 0; f < Formula::kWindows; ++f) {
    for_each_batch<Known, PatchRows, false>(plan.window, plan.window_maps[f], stencil.windows[f],
                                            buffers.at[kWindow + f], stencil.window_size, halo,
                                            // NOLINTNEXTLINE(*-widening-of-*)
                                            tile.planes, shared + f * plan.window.floats, load);
  }
  HF_UNROLL
  for (int f = 0; f < Formula::kCentres; ++f) {
    for_each_batch<Known, PatchRows, true>(
        plan.centre, plan.centre_maps[f], stencil.centres[f], buffers.at[kCentre + f], stencil.size,
        tile.corner, tile.planes, centre_cells<Formula>(plan, shared, f), load);
  }
}

template <class Formula>
__device__ __forceinline__ float* tap_cells(const Plan& plan, float* shared, int plane, int i,
                                            int j) {
  return centre_cells<Formula>(plan, shared, Formula::kCentres) +
         (plane * plan.kernel_rows.value + i) * plan.tap_pitch + j * Formula::kTapValues;
}

template <class Formula>
__device__ __forceinline__ void load_taps(const Stencil& stencil, const Plan& plan,
                                          const Buffers& buffers, const TileIterator& tile,
                                          float* shared) {
  for (int index = threadIdx.x; index < tile.planes * tap_count(stencil); index += blockDim.x) {
    int plane = index;
    const int j = plan.kernel_columns.split(plane);
    const int i = plan.kernel_rows.split(plane);
    float tap[3];
    load_tap<Formula>(stencil, buffers, tile.corner.channel + plane, i, j, tap);
    HF_UNROLL
    for (int v = 0; v < Formula::kTapValues; ++v)
      tap_cells<Formula>(plan, shared, plane, i, j)[v] = tap[v];
  }
}

// The cells are laid out as a centre's.
template <class Known, int PatchRows>
__device__ __forceinline__ void store_output(const Stencil& stencil, const Plan& plan,
                                             const Buffers& buffers, const TileIterator& tile,
                                             float* cells) {
  // The last batch may reach into the next tile.
  const Size size = {min(stencil.size.rows, tile.corner.row + plan.size.rows),
                     stencil.size.columns};
  for_each_batch<Known, PatchRows, true>(
      plan.centre, plan.output_map, stencil.output, buffers.at[kSums], size, tile.corner,
      tile.planes, cells, [](auto& batch, auto is_inside) { store_batch(batch, is_inside); });
}

// Consecutive cells, from a 16-byte boundary.
template <int Count>
struct Cells {
  float at[ceil_div(Count, 4) * 4];

  __device__ __forceinline__ void read(const float* cells) {
    HF_UNROLL
    for (int i = 0; i < Count; i += 4) {
      const float4 four = *reinterpret_cast<const float4*>(cells + i);
      at[i] = four.x, at[i + 1] = four.y, at[i + 2] = four.z, at[i + 3] = four.w;
    }
  }

  __device__ __forceinline__ void write(float* cells) const {
    HF_UNROLL
    for (int i = 0; i < Count; i += 4) {
      *reinterpret_cast<float4*>(cells + i) = {at[i], at[i + 1], at[i + 2], at[i + 3]};
    }
  }
};

// Some rows by a run of columns, in one plane of a tile.
template <int Rows>
struct Patch {
  int plane;
  int row;
  int column;

  __device__ __forceinline__ Patch(const Plan& plan, int of_plane, int index) : plane(of_plane) {
    row = plan.patches_down.split(index) * Rows;
    column = index * kRun;
  }

  __device__ __forceinline__ bool is_inside(const Stencil& stencil, Corner corner) const {
    return corner.row + row < stencil.size.rows && corner.column + column < stencil.size.columns;
  }

  // Where the patch's first column is, `down` rows below its first row.
  __device__ __forceinline__ int cell(const Region& region, int down) const {
    return plane * region.plane_stride + region.row_offset(row, Rows) + column +
           region.row_offset(down, Rows);
  }

  template <class Formula>
  __device__ __forceinline__ void read_centres(const Plan& plan, float* shared,
                                               Cells<kRun> (&centres)[2][Rows]) const {
    HF_UNROLL
    for (int f = 0; f < Formula::kCentres; ++f) {
      HF_UNROLL
      for (int down = 0; down < Rows; ++down) {
        centres[f][down].read(centre_cells<Formula>(plan, shared, f) + cell(plan.centre, down));
      }
    }
  }
};

}  // namespace halofuse::conv::tiled
