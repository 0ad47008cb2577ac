// The GPU kernel of a product: an implicit matrix product on the ordinary multipliers.
//
// A group makes a tile of `8 * Rows` by 256, and each thread `Rows` by 8 of that in its registers.
// The depth goes by in steps. While the threads multiply one step's slices of the two matrices in
// shared memory, the next step's are on their way to their registers, and then go to the other half
// of shared memory; so a step needs one barrier. Tables of sites, which each thread works out one
// entry of, keep all division out of the steps.
#pragma once

#include "ops/conv/product.h"

namespace halofuse {
namespace conv {

// Holds an element as it was stored. To convert it any sooner than it is needed would be to wait
// for its load.
template <class Real>
struct Undecoded {
  using Bits = uint32_t;
};

#if !defined(__METAL_VERSION__)
template <>
struct Undecoded<double> {
  using Bits = int64_t;
};
#endif

template <class Real, int Rows>
struct ProductKernel {
  enum : int32_t {
    kColumns = 8,
    kHeight = 8 * Rows,
    kWidth = kGroupSize,
    kStep = 32 / sizeof(Real),
    kApart = kGroupSize / kStep,  // the columns of a slice that one thread moves
    kFactorLoads = (kHeight + kApart - 1) / kApart,
    kGroupsPerCore = Rows * sizeof(Real) > 16 ? 2 : 3
  };

  // No site of the other index brings a row this far out back into the source.
  enum : int32_t { kNowhere = -(1 << 30) };

  using Parameters = Product;
  using Bits = typename Undecoded<Real>::Bits;

  // The padding lets threads write down a column without a conflict of banks.
  struct Shared {
    alignas(16) Real source[2 * kStep][kWidth + 4];    // (d, a); in the end, rows of the target
    alignas(16) Real factors[2 * kStep][kHeight + 4];  // (d, m)

    // The sites across the tile, and then those along a stretch of the depth.
    alignas(16) Size places[kWidth + kGroupSize];
    int64_t bytes[kWidth + kGroupSize];
    int64_t offsets[kGroupSize];  // of that stretch in the factors; in the end, across the target
  };

  struct Cell {
    int row;
    int column;
  };

  // The first cell that thread `id` moves of a slice with `Down` rows; its others are in the same
  // row. Neighbouring threads take neighbours in the tensor's memory, whichever way that runs.
  template <int Down>
  static HF_FUNCTION Cell first_cell(bool runs_down, uint32_t id) {
    const uint32_t across = kGroupSize / Down;
    return runs_down ? Cell{int(id % Down), int(id / Down)}
                     : Cell{int(id / across), int(id % across)};
  }

  static HF_FUNCTION bool is_narrow(HF_CONSTANT Product& product) {
    return sizeof(Real) == 4 && product.source.type != kFloat32;
  }

  // A thread's share of one step's slices.
  struct Loads {
    Bits source[kStep];
    Bits factors[kFactorLoads];
  };

  // Puts the site of index `first + id` in slot `slots + id`, and returns its offset in the matrix.
  static HF_FUNCTION int64_t tabulate(HF_CONSTANT Product& product, HF_CONSTANT FlatIndex& flat,
                                      HF_CONSTANT Matrix& matrix, int64_t first, int count,
                                      HF_SHARED Shared& shared, int slots, int id) {
    const Stop stop = stop_at(product.source, flat, matrix, first + min(id, count - 1));
    shared.places[slots + id].rows = id < count ? stop.site.row : int(kNowhere);
    shared.places[slots + id].columns = stop.site.column;
    shared.bytes[slots + id] = stop.site.offset * (is_narrow(product) ? 2 : int(sizeof(Real)));
    return stop.offset;
  }

  // Starts the loads of the step at `d`, of a stretch `depth` long.
  template <class Stored>
  static HF_FUNCTION void fetch(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                                HF_SHARED const Shared& shared, HF_THREAD const ProductTile& tile,
                                int id, int d, int depth, HF_THREAD Loads& loads) {
    Cell cell = first_cell<kStep>(product.reads_along_depth != 0, id);
    const int slot = kWidth + d + cell.row;
    const Size tap = {shared.places[slot].rows, shared.places[slot].columns};
    HF_DEVICE const uint8_t* source =
        buffers.at[kSource] + (tile.source * int(sizeof(Stored)) + shared.bytes[slot]);
    HF_UNROLL
    for (int i = 0; i < kStep; ++i) {
      const int a = cell.column + i * kApart;
      const Size place = {tap.rows + shared.places[a].rows, tap.columns + shared.places[a].columns};
      HF_DEVICE const uint8_t* address = source + shared.bytes[a];
      if (within(place.rows, product.source_size.rows) &&
          within(place.columns, product.source_size.columns)) {
        loads.source[i] = *reinterpret_cast<HF_DEVICE const Stored*>(address);
      }
    }

    cell = first_cell<kStep>(product.factors.m != 1, id);
    HF_DEVICE const Stored* factor =
        buffer_of<Stored>(buffers, kFactors) +
        (tile.factors + cell.column * product.factors.m + shared.offsets[d + cell.row]);
    HF_UNROLL
    for (int i = 0; i < kFactorLoads; ++i, factor += kApart * product.factors.m) {
      if (cell.column + i * kApart < tile.height && d + cell.row < depth)
        loads.factors[i] = *factor;
    }
  }

  // Turns float16 or bfloat16 into the bits of a float.
  template <int Count>
  static HF_FUNCTION void widen(Element type, HF_THREAD Bits (&bits)[Count]) {
    HF_UNROLL
    for (int i = 0; i < Count; ++i) {
      const uint16_t narrow = uint16_t(bits[i]);
      bits[i] = bits_as<uint32_t>(type == kFloat16 ? from_float16(narrow) : from_bfloat16(narrow));
    }
  }

  // Puts what was loaded in shared memory, from row `top` on.
  static HF_FUNCTION void stage(HF_CONSTANT Product& product, HF_SHARED Shared& shared, int id,
                                int top, HF_THREAD Loads& loads) {
    if (is_narrow(product)) {
      widen(product.source.type, loads.source);
      widen(product.source.type, loads.factors);
    }
    Cell cell = first_cell<kStep>(product.reads_along_depth != 0, id);
    HF_UNROLL
    for (int i = 0; i < kStep; ++i) {
      shared.source[top + cell.row][cell.column + i * kApart] = bits_as<Real>(loads.source[i]);
    }
    cell = first_cell<kStep>(product.factors.m != 1, id);
    if (kHeight < kApart && cell.column >= kHeight) return;
    HF_UNROLL
    for (int i = 0; i < kFactorLoads; ++i) {
      shared.factors[top + cell.row][cell.column + i * kApart] = bits_as<Real>(loads.factors[i]);
    }
  }

  // The corner of a thread's sums in the tile. 32 threads cover 32 columns, so those past the edge
  // of a narrow tile can all rest. Their rows and columns alternate in the bits of `id`, since
  // NVIDIA's shared memory serves a wide load sooner if close neighbours ask for the same address.
  static HF_FUNCTION Cell corner_of(int id) {
    const int row = (id >> 1 & 1) | (id >> 2 & 6);
    const int column = (id & 1) | (id >> 1 & 2) | (id >> 5 << 2);
    return {row * Rows, column * kColumns};
  }

  static HF_FUNCTION void multiply(HF_SHARED const Shared& shared, int top, Cell corner,
                                   HF_THREAD Real (&sums)[Rows][kColumns]) {
    HF_UNROLL
    for (int d = 0; d < kStep; ++d) {
      HF_UNROLL
      for (int i = 0; i < Rows; ++i) {
        HF_UNROLL
        for (int j = 0; j < kColumns; ++j) {
          sums[i][j] +=
              shared.factors[top + d][corner.row + i] * shared.source[top + d][corner.column + j];
        }
      }
    }
  }

  // The sums pass through shared memory, some rows at a time, to be stored in the target's order.
  static HF_FUNCTION void write(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                                HF_SHARED Shared& shared, HF_THREAD const ProductTile& tile, int id,
                                HF_THREAD const Real (&sums)[Rows][kColumns]) {
    enum : int32_t { kRound = 2 * kStep };
    const Cell corner = corner_of(id);
    for (int top = 0; top < tile.height; top += kRound) {
      if (within(corner.row - top, kRound)) {
        HF_UNROLL
        for (int i = 0; i < Rows; ++i) {
          HF_UNROLL
          for (int j = 0; j < kColumns; ++j) {
            shared.source[corner.row % kRound + i][corner.column + j] = sums[i][j];
          }
        }
      }
      group_barrier();
      const Cell cell = first_cell<kRound>(product.target.m == 1, id);
      const int64_t row = tile.target + (top + cell.row) * product.target.m;
      const int width = top + cell.row < tile.height ? tile.width : 0;
      for (int a = cell.column; a < width; a += kGroupSize / kRound) {
        store(buffers.at[kTarget], product.target.type, row + shared.offsets[a],
              shared.source[cell.row][a]);
      }
      group_barrier();
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const ProductTile tile = product_tile(product, place.group);
    const int id = place.thread_id;
    const Cell corner = corner_of(id);
    const int64_t target_offset =
        tabulate(product, product.across, product.target, tile.a, tile.width, shared, 0, id);

    Real sums[Rows][kColumns];
    HF_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Real bias = bias_at<Real>(product, buffers, tile, corner.row + i);
      HF_UNROLL
      for (int j = 0; j < kColumns; ++j) sums[i][j] = bias;
    }

    for (int64_t first = tile.depth_begin; first < tile.depth_end; first += kGroupSize) {
      const int depth = int(min<int64_t>(kGroupSize, tile.depth_end - first));
      shared.offsets[id] =
          tabulate(product, product.depth, product.factors, first, depth, shared, kWidth, id);
      group_barrier();
      // Each turn fetches the step at `d`, and multiplies the one before it.
      HF_NO_UNROLL
      for (int d = 0; d < depth + kStep; d += kStep) {
        Loads loads = {};
        if (d < depth && is_narrow(product)) {
          fetch<uint16_t>(product, buffers, shared, tile, id, d, depth, loads);
        } else if (d < depth) {
          fetch<Bits>(product, buffers, shared, tile, id, d, depth, loads);
        }
        if (d > 0 && corner.column < tile.width) multiply(shared, ~d & kStep, corner, sums);
        if (d < depth) stage(product, shared, id, d & kStep, loads);
        group_barrier();
      }
    }
    shared.offsets[id] = target_offset;
    write(product, buffers, shared, tile, id, sums);
  }
};

}  // namespace conv
}  // namespace halofuse
