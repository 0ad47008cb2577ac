// A product: one pass of any convolution, as every back end receives it.
//
// For each group, `target[m, a] = bias[m] + sum over d of factors[m, d] * source[a + d]`. It is a
// matrix product whose second matrix is never stored: `a` and `d` each move over the source, and
// where they land together is read if it is inside the image.
//
//                      factors     across (a)             depth (d)            source
//   output             weight      output positions       taps                 input
//   input's gradient   weight      a phase's positions    the phase's taps     upstream
//   weight's gradient  upstream    taps                   output positions     input
#pragma once

#include "ops/conv/channelwise.h"

namespace halofuse {
namespace conv {

// A flat index over (layer, row, column), or over (row, column, layer). A layer is an image or a
// channel.
struct FlatIndex {
  int64_t count;
  int64_t layers;
  int64_t source_layer;  // the source's stride along the layers
  Size size;
  Size step;  // in the source, from one row or column to the next
  Size start;
  int32_t has_layers_last;
};

// The factors or the target: strides in elements along the group, `m`, and the axes of an index.
struct Matrix {
  int64_t first;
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
  Layout source;
  int64_t source_group;
  Size source_size;
  int32_t reads_along_depth;  // whether the depth, or else across, follows the source's memory

  // The depth is shared out among parts, each with a target of its own.
  int32_t tile_height;
  int32_t tile_width;
  int64_t parts;
  int64_t part_depth;
  int64_t part_stride;
};

// Where an index stands in the source. The sites of `a` and `d` add up to the element that is read.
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

HF_FUNCTION Stop stop_at(HF_CONSTANT Layout& source, HF_CONSTANT FlatIndex& flat,
                         HF_CONSTANT Matrix& matrix, int64_t index) {
  const bool layers_last = flat.has_layers_last != 0;
  const int64_t period = layers_last ? flat.layers : int64_t(flat.size.rows) * flat.size.columns;
  const int64_t layer = layers_last ? index % period : index / period;
  const int64_t pixel = layers_last ? index / period : index % period;
  const int i = int(pixel / flat.size.columns);
  const int j = int(pixel % flat.size.columns);
  const int row = flat.start.rows + i * flat.step.rows;
  const int column = flat.start.columns + j * flat.step.columns;
  return {{layer * flat.source_layer + row * source.row + column * source.column, row, column},
          layer * matrix.layer + i * matrix.row + j * matrix.column};
}

// The work of one GPU group or CPU task: a tile of the target, over one part of the depth.
struct ProductTile {
  int64_t a;
  int64_t depth_begin;
  int64_t depth_end;
  int height;
  int width;

  // Where its group, or its first row, starts in each buffer.
  int64_t source;
  int64_t factors;
  int64_t biases;
  int64_t target;
};

HF_FUNCTION int64_t tile_count(HF_CONSTANT Product& product) {
  return product.groups * product.parts * ceil_div<int64_t>(product.height, product.tile_height) *
         ceil_div<int64_t>(product.across.count, product.tile_width);
}

// Tiles that read the same piece of the source have neighbouring indices.
HF_FUNCTION ProductTile product_tile(HF_CONSTANT Product& product, int64_t index) {
  const int64_t down = ceil_div<int64_t>(product.height, product.tile_height);
  const int64_t across = ceil_div<int64_t>(product.across.count, product.tile_width);
  const int64_t m = index % down * product.tile_height;
  index /= down;
  const int64_t group = index % product.groups;
  index /= product.groups;
  const int64_t part = index / across;

  ProductTile tile;
  tile.a = index % across * product.tile_width;
  tile.depth_begin = part * product.part_depth;
  tile.depth_end = min<int64_t>(tile.depth_begin + product.part_depth, product.depth.count);
  tile.height = int(min<int64_t>(product.tile_height, product.height - m));
  tile.width = int(min<int64_t>(product.tile_width, product.across.count - tile.a));
  tile.source = group * product.source_group;
  tile.factors = product.factors.first + group * product.factors.group + m * product.factors.m;
  tile.biases = (group * product.height + m) * product.biases.channel;
  tile.target = product.target.first + part * product.part_stride + group * product.target.group +
                m * product.target.m;
  return tile;
}

// `m` counts from the tile's first row, and may overhang its last.
template <class Real>
HF_FUNCTION Real bias_at(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                         HF_THREAD const ProductTile& tile, int m) {
  if (!present(product.biases) || m >= tile.height) return 0;
  return load<Real>(buffers.at[kTargetBiases], product.biases.type,
                    tile.biases + m * product.biases.channel);
}

}  // namespace conv
}  // namespace halofuse
