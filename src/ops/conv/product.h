// A product: one pass of any convolution, as every back end receives it.
//
// For each group, `target[m, a] = bias[m] + sum over d of factors[m, d] * source[a + d]`. It is a
// matrix product whose second matrix is never stored: `a` and `d` each move over the source, and
// where they land together is read if it is inside the image.
//
//                      factors     across (a)             depth (d)            source
//   output             weight      output positions       taps                 input
//   input's gradient   weight      input positions        taps, backwards      upstream
//   weight's gradient  upstream    taps                   output positions     input
//   bias's gradient    upstream    one place              output positions     ones
#pragma once

#include "ops/conv/stencil.h"

namespace halofuse {
namespace conv {

enum ProductSlot : int32_t { kSource, kFactors, kTargetBiases, kTarget };

// A flat index over (layer, row, column), where a layer is an image or a channel.
struct FlatIndex {
  int64_t count;
  int64_t source_layer;  // the source's stride along the layers
  Size size;
  Size step;  // in the source, from one row or column to the next
  Size start;
};

// Strides in elements of the factors or the target, along the group, `m`, and the axes of an index.
struct Matrix {
  int64_t group;
  int64_t m;
  int64_t layer;
  int64_t row;
  int64_t column;
  Element type;
};

struct Product {
  int64_t groups;
  int64_t height;  // the values of m in a group
  FlatIndex across;
  FlatIndex depth;
  Matrix factors;
  Matrix target;
  Layout biases;
  int64_t source_group;
  int64_t source_row;
  int64_t source_column;
  Element source_type;  // absent for ones
  Size source_size;
  Size spread;  // The source's elements stand this far apart, with zeros between them.

  // The depth is shared out among parts, each with a target of its own.
  int64_t parts;
  int64_t part_depth;
  int64_t part_stride;
  int32_t tile_height;
  int32_t tile_width;
};

// Where an index of a walk stands in the source.
struct Site {
  int64_t offset;
  int32_t row;
  int32_t column;
};

// The same, and where it stands in a matrix.
struct Stop {
  Site site;
  int64_t offset;
};

HF_FUNCTION Stop stop_at(HF_CONSTANT FlatIndex& flat, HF_CONSTANT Matrix& matrix, int64_t index) {
  const int64_t line = index / flat.size.columns;
  const int64_t layer = line / flat.size.rows;
  const int row = int(line - layer * flat.size.rows);
  const int column = int(index - line * flat.size.columns);
  return {{layer * flat.source_layer, flat.start.rows + row * flat.step.rows,
           flat.start.columns + column * flat.step.columns},
          layer * matrix.layer + row * matrix.row + column * matrix.column};
}

template <class Real>
HF_FUNCTION Real source_at(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                           int64_t group, Site a, Site d) {
  if (product.source_type == kAbsent) return 1;
  int row = a.row + d.row;
  int column = a.column + d.column;
  if (product.spread.rows != 1 || product.spread.columns != 1) {
    if (row % product.spread.rows != 0 || column % product.spread.columns != 0) return 0;
    row /= product.spread.rows;
    column /= product.spread.columns;
  }
  if (!within(row, product.source_size.rows) || !within(column, product.source_size.columns)) {
    return 0;
  }
  return load<Real>(buffers.at[kSource], product.source_type,
                    group * product.source_group + a.offset + d.offset + row * product.source_row +
                        column * product.source_column);
}

// The work of one GPU group or CPU task: a tile of the target, over one part of the depth.
struct ProductTile {
  int64_t group;
  int64_t part;
  int64_t m;
  int64_t a;
  int64_t depth_begin;
  int64_t depth_end;
  int height;
};

HF_FUNCTION int64_t tile_count(HF_CONSTANT Product& product) {
  return product.groups * product.parts * ceil_div<int64_t>(product.height, product.tile_height) *
         ceil_div<int64_t>(product.across.count, product.tile_width);
}

HF_FUNCTION ProductTile product_tile(HF_CONSTANT Product& product, int64_t index) {
  const int64_t down = ceil_div<int64_t>(product.height, product.tile_height);
  const int64_t across = ceil_div<int64_t>(product.across.count, product.tile_width);
  ProductTile tile;
  tile.m = index % down * product.tile_height;
  index /= down;
  tile.group = index % product.groups;
  index /= product.groups;
  tile.a = index % across * product.tile_width;
  tile.part = index / across;
  tile.depth_begin = tile.part * product.part_depth;
  tile.depth_end = min<int64_t>(tile.depth_begin + product.part_depth, product.depth.count);
  tile.height = int(min<int64_t>(product.tile_height, product.height - tile.m));
  return tile;
}

// `m` counts from the tile's first, and `offset` is a stop's.
template <class Real>
HF_FUNCTION Real factor_at(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                           HF_THREAD const ProductTile& tile, int m, int64_t offset) {
  return load<Real>(buffers.at[kFactors], product.factors.type,
                    tile.group * product.factors.group + (tile.m + m) * product.factors.m + offset);
}

template <class Real>
HF_FUNCTION void store_target(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                              HF_THREAD const ProductTile& tile, int m, int64_t offset, Real sum) {
  if (present(product.biases)) {
    sum += load<Real>(buffers.at[kTargetBiases], product.biases.type,
                      (tile.group * product.height + tile.m + m) * product.biases.channel);
  }
  store(buffers.at[kTarget], product.target.type,
        tile.part * product.part_stride + tile.group * product.target.group +
            (tile.m + m) * product.target.m + offset,
        sum);
}

}  // namespace conv
}  // namespace halofuse
