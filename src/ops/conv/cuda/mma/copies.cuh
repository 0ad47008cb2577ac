// Copies the planes of a tile (see plan.h) between tensors and shared memory.
#pragma once

#include "backends/cuda/ptx.cuh"
#include "ops/conv/cuda/mma/plan.h"

namespace halofuse::conv::mma {

// What a block works on.
struct BlockShare {
  int channel;
  int planes;  // The last group may be short.
  Size tap_block;
  int part;

  __device__ __forceinline__ BlockShare(const Stencil& stencil, const Plan& plan) {
    part = blockIdx.x;
    channel = plan.groups.split(part) * plan.planes;
    planes = min(plan.planes, int(stencil.channels) - channel);
    tap_block.columns = plan.tap_blocks_across.split(part);
    tap_block.rows = plan.tap_blocks_down.split(part);
  }
};

// A position in a channel.
struct Point {
  int image;
  int row;
  int column;
};

__device__ __forceinline__ Point corner_of(const Plan& plan, int tile) {
  const int column = plan.across.split(tile) * plan.tile.columns;
  const int row = plan.down.split(tile) * plan.tile.rows;
  return {tile, row, column};
}

// How much of the tile at `corner` is in the image.
__device__ __forceinline__ Size size_at(const Stencil& stencil, const Plan& plan, Point corner) {
  return {min(plan.tile.rows, stencil.size.rows - corner.row),
          min(plan.tile.columns, stencil.size.columns - corner.column)};
}

// The part of a tensor that some planes stand for. It may overhang the image, except at the top.
struct GlobalTile {
  uint16_t* origin;
  int planes;
  int rows;
  int first_column;
  int image_columns;
};

__device__ __forceinline__ GlobalTile tile_at(const Field& field, uint8_t* buffer, Size image,
                                              const BlockShare& share, Point at) {
  const int64_t offset = offset_in(field, {at.image, share.channel}, at.row, at.column);
  return {reinterpret_cast<uint16_t*>(buffer) + offset, share.planes, image.rows - at.row,
          at.column, image.columns};
}

// In bytes, so that an address takes one multiply-add.
__device__ __forceinline__ uint16_t* advanced(uint16_t* from, int steps, int step_bytes) {
  return reinterpret_cast<uint16_t*>(reinterpret_cast<char*>(from) + int64_t{steps} * step_bytes);
}

// The two ends of a thread's accesses; see `ThreadMap`.
template <Access Kind>
struct ThreadSlice {
  static constexpr int kColumns = columns_in(Kind);

  const Planes& planes;
  const ThreadMap& map;
  int plane;
  int first_row;
  int rows_inside[kColumns];  // None, for a column or a plane that the tensor lacks.
  uint16_t* top_cell;
  uint16_t* top_elements[kColumns];

  __device__ __forceinline__ ThreadSlice(const Planes& of, const ThreadMap& by,
                                         const GlobalTile& source, uint16_t* shared, int index)
      : planes(of), map(by) {
    const int quick = map.quick.split(index);
    const int slow = map.slow.split(index);
    const bool interleaved = Kind == Access::scalars ? map.interleaved : Kind == Access::pixels;
    plane = (interleaved ? quick : index) * (Kind == Access::scalars ? 1 : kOctet);
    first_row = interleaved ? index : slow;
    const int column = (interleaved ? slow : quick) * kColumns;
    top_cell = shared + (planes.plane(plane) + column);
    uint16_t* corner = advanced(source.origin, plane, map.channel_bytes);
    const int rows = plane < source.planes ? min(source.rows, planes.size.rows) : 0;
    HF_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      top_elements[i] = advanced(corner, column + i, map.column_bytes);
      rows_inside[i] = within(source.first_column + column + i, source.image_columns) ? rows : 0;
    }
  }

  __device__ __forceinline__ uint16_t* cell(int row) const { return top_cell + planes.row(row); }
  __device__ __forceinline__ uint16_t* element(int row, int column = 0) const {
    return advanced(top_elements[column], row, map.row_bytes);
  }
  __device__ __forceinline__ bool has(int row, int column = 0) const {
    return row < rows_inside[column];
  }
};

// Calls visit(slice, row) for every `Batch`th access of this thread.
template <Access Kind, int Batch = 1, class Visit>
__device__ __forceinline__ void for_each_access(const Planes& planes, const ThreadMap& map,
                                                const GlobalTile& source, uint16_t* shared,
                                                const Visit& visit) {
  HF_NO_UNROLL
  for (int index = threadIdx.x; index < map.slices; index += int(blockDim.x)) {
    const ThreadSlice<Kind> slice(planes, map, source, shared, index);
    HF_NO_UNROLL
    for (int row = slice.first_row; row < planes.size.rows; row += Batch * map.step)
      visit(slice, row);
  }
}

template <class T, class Cell>
__device__ __forceinline__ T& as(Cell* cells) {
  return *reinterpret_cast<T*>(cells);
}

// Of two words, the halves that come first in memory; or those that come second.
__device__ __forceinline__ uint32_t halves(uint32_t first, uint32_t second, int which) {
  return __byte_perm(first, second, which == 0 ? 0x5410 : 0x7632);
}

struct alignas(16) Pixel {
  uint32_t pairs[kOctet / 2];  // of channels
};

// Other blocks are about to load the pixel's other channels.
__device__ __forceinline__ Pixel fetch(const Pixel* pixel) {
  const uint4 words = cuda::load_with_line(reinterpret_cast<const uint4*>(pixel));
  return {{words.x, words.y, words.z, words.w}};
}

__device__ __forceinline__ uint16_t fetch(const uint16_t* element) { return __ldg(element); }

// Overloads, since NVRTC 12.1 checks both sides of an `if constexpr` in a generic lambda.
__device__ __forceinline__ void store_columns(const Pixel* access, uint16_t* cell,
                                              const Planes& planes) {
  HF_UNROLL
  for (int c = 0; c < kOctet; ++c) {
    as<uint32_t>(advanced(cell, c, 2 * planes.stride)) =
        halves(access[0].pairs[c / 2], access[1].pairs[c / 2], c % 2);
  }
}

__device__ __forceinline__ void store_columns(const uint16_t* access, uint16_t* cell,
                                              const Planes& /*planes*/) {
  as<uint2>(cell) = {halves(access[0], access[1], 0), halves(access[2], access[3], 0)};
}

// These change shape in registers, so a thread keeps `Batch` of them in flight.
template <Access Kind, int Batch>
__device__ __forceinline__ void load_through_registers(const Planes& planes, const ThreadMap& map,
                                                       const GlobalTile& source, uint16_t* shared) {
  using Column = Conditional<Kind == Access::pixels, Pixel, uint16_t>;
  for_each_access<Kind, Batch>(planes, map, source, shared, [&](const auto& slice, int first) {
    Column columns[Batch][columns_in(Kind)];
    HF_UNROLL
    for (int b = 0; b < Batch; ++b) {
      const int row = first + b * map.step;
      HF_UNROLL
      for (int i = 0; i < columns_in(Kind); ++i) {
        const auto* column = reinterpret_cast<const Column*>(slice.element(row, i));
        columns[b][i] = slice.has(row, i) ? fetch(column) : Column{};
      }
    }
    HF_UNROLL
    for (int b = 0; b < Batch; ++b) {
      const int row = first + b * map.step;
      if (row >= planes.size.rows) break;
      store_columns(columns[b], slice.cell(row), planes);
    }
  });
}

// For each channel of this thread's quads or pairs, calls move(its place in shared memory, its
// place in the tensor, whether the tensor has it).
template <Access Kind, class Move>
__device__ __forceinline__ void for_each_run(const Planes& planes, const ThreadMap& map,
                                             const GlobalTile& source, uint16_t* shared,
                                             const Move& move) {
  using Run = Conditional<Kind == Access::quads, uint2, uint32_t>;
  for_each_access<Kind>(planes, map, source, shared, [&](const auto& slice, int row) {
    uint16_t* cell = slice.cell(row);
    uint16_t* element = slice.element(row);
    const auto move_channel = [&](int c) {
      move(reinterpret_cast<Run*>(advanced(cell, c, 2 * planes.stride)),
           reinterpret_cast<Run*>(advanced(element, c, map.channel_bytes)), slice.has(row));
    };
    if (slice.plane + kOctet <= source.planes) {
      HF_UNROLL
      for (int c = 0; c < kOctet; ++c) move_channel(c);
    } else {
      HF_NO_UNROLL
      for (int c = 0; c < source.planes - slice.plane; ++c) move_channel(c);
    }
  });
}

// What is outside the image becomes zero. The planes are ready after `cuda::await_copies`.
//
// `in_pixels` is a fact of the kernel. The other accesses follow the image's width, so are not.
template <int Batch>
__device__ __forceinline__ void start_loading(const Planes& planes, const ThreadMap& map,
                                              const GlobalTile& source, uint16_t* shared,
                                              bool in_pixels) {
  if (in_pixels) return load_through_registers<Access::pixels, Batch>(planes, map, source, shared);
  const auto load = [](auto* cells, const auto* run, bool inside) {
    cuda::copy_async(cells, run, inside);
  };
  switch (map.access) {
    case Access::quads: return for_each_run<Access::quads>(planes, map, source, shared, load);
    case Access::pairs: return for_each_run<Access::pairs>(planes, map, source, shared, load);
    default: return load_through_registers<Access::scalars, Batch>(planes, map, source, shared);
  }
}

template <Access Kind>
__device__ __forceinline__ void store_through_registers(const Planes& planes, const ThreadMap& map,
                                                        const GlobalTile& target,
                                                        uint16_t* shared) {
  for_each_access<Kind>(planes, map, target, shared, [&](const auto& slice, int row) {
    uint16_t* cell = slice.cell(row);
    if constexpr (Kind == Access::scalars) {
      const uint2 run = as<uint2>(cell);
      HF_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (slice.has(row, i))
          *slice.element(row, i) = uint16_t((i < 2 ? run.x : run.y) >> i % 2 * 16);
      }
    } else if (slice.has(row)) {
      uint32_t pairs[kOctet];  // of columns
      HF_UNROLL
      for (int c = 0; c < kOctet; ++c)
        pairs[c] = as<uint32_t>(advanced(cell, c, 2 * planes.stride));
      HF_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (!slice.has(row, i)) continue;
        as<uint4>(slice.element(row, i)) = {
            halves(pairs[0], pairs[1], i), halves(pairs[2], pairs[3], i),
            halves(pairs[4], pairs[5], i), halves(pairs[6], pairs[7], i)};
      }
    }
  });
}

__device__ __forceinline__ void store_planes(const Planes& planes, const ThreadMap& map,
                                             const GlobalTile& target, uint16_t* shared,
                                             bool in_pixels) {
  if (in_pixels) return store_through_registers<Access::pixels>(planes, map, target, shared);
  const auto store = [](const auto* cells, auto* run, bool inside) {
    if (inside) *run = *cells;
  };
  switch (map.access) {
    case Access::quads: return for_each_run<Access::quads>(planes, map, target, shared, store);
    case Access::pairs: return for_each_run<Access::pairs>(planes, map, target, shared, store);
    default: return store_through_registers<Access::scalars>(planes, map, target, shared);
  }
}

// Zeros from `plan.zeros` on. Loads leave the gaps of the sliding planes as they are.
__device__ __forceinline__ void clear(const Plan& plan, uint16_t* shared) {
  HF_NO_UNROLL
  for (int cell = plan.zeros + kSegment * threadIdx.x; cell < plan.biases;
       cell += kSegment * int(blockDim.x)) {
    as<uint4>(shared + cell) = {};
  }
  __syncthreads();
}

// One number of a field, or zero outside its image.
template <class Format>
__device__ __forceinline__ float value_at(const Field& field, const uint8_t* buffer, Size image,
                                          int channel, Point at) {
  if (!within(at.row, image.rows) || !within(at.column, image.columns)) return 0;
  const int64_t offset = offset_in(field, {at.image, channel}, at.row, at.column);
  return Format::template decode<float>(reinterpret_cast<const uint16_t*>(buffer)[offset]);
}

}  // namespace halofuse::conv::mma
