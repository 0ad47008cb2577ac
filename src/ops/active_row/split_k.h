// How our two products are cut into chunks of work, on every back end. Both have `inputs` columns:
//
//                 rows      depth     left operand             right operand
//   grad_x        samples   width     packed_grad_y            packed_weight
//   grad_weight   width     samples   packed_grad_y, turned    x
//
// Few active rows make few tiles of the second, so its depth is then split as well (split-K). The
// scatter adds the splits in order, which keeps the result repeatable.
#pragma once

#include "ops/active_row/problem.h"

namespace halofuse {
namespace active_row {

HF_CONSTEXPR int kLeastSplitDepth = 256;

HF_FUNCTION int64_t tiles_of(HF_CONSTANT Problem& problem, int64_t rows) {
  return ceil_div<int64_t>(rows, problem.tile) * ceil_div<int>(problem.inputs, problem.tile);
}

HF_FUNCTION int most_splits(HF_CONSTANT Problem& problem) {
  return int(max<int64_t>(min<int64_t>(problem.samples / kLeastSplitDepth, problem.budget), 1));
}

HF_FUNCTION int splits_of(HF_CONSTANT Problem& problem, int width) {
  if (problem.tile == 0) return 1;
  const int64_t tiles = tiles_of(problem, width);
  if (tiles == 0 || tiles > problem.budget) return 1;
  return min<int>(problem.budget / int(tiles), most_splits(problem));
}

// Unsplit, our product writes its rows straight into the gradient.
HF_FUNCTION bool skips_scatter(HF_CONSTANT Problem& problem, int splits) {
  return problem.tile != 0 && splits == 1;
}

// One tile of a product, over the depths [begin, end).
struct Chunk {
  int64_t row;
  int64_t begin;
  int64_t end;
  int rows;  // that are to be stored; 0 if the launch has more groups than there are chunks
  int column;
  int width;
  int split;
  int splits;
};

template <bool ForWeight>
HF_FUNCTION Chunk chunk_of(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                           int64_t index) {
  const int count = count_of(problem, buffers);
  const int across = ceil_div<int>(problem.inputs, problem.tile);
  Chunk chunk = {0, 0, 0, 0, 0, width_of(problem, count), 0, 1};
  if (!ForWeight) {
    chunk.row = index / across * problem.tile;
    chunk.rows = int(min<int64_t>(problem.samples - chunk.row, problem.tile));
    chunk.column = int(index % across) * problem.tile;
    chunk.end = chunk.width;
    return chunk;
  }
  const int down = ceil_div<int>(chunk.width, problem.tile);
  chunk.splits = splits_of(problem, chunk.width);
  if (index >= int64_t(down) * across * chunk.splits) return chunk;
  // Neighbours read the same columns of x, the larger operand.
  chunk.row = index % down * problem.tile;
  chunk.rows = min<int>(count - int(chunk.row), problem.tile);
  chunk.column = int(index / down % across) * problem.tile;
  chunk.split = int(index / down / across);
  const int64_t depth = ceil_div<int64_t>(problem.samples, int64_t(32) * chunk.splits) * 32;
  chunk.begin = min<int64_t>(chunk.split * depth, problem.samples);
  chunk.end = min<int64_t>(chunk.begin + depth, problem.samples);
  return chunk;
}

HF_FUNCTION Line packed_line(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                             int width, int64_t sample) {
  return {buffers.at[kPackedGradY], sample * width, 1, problem.grad_y.type, false};
}

template <bool ForWeight>
HF_FUNCTION Line right_line(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                            int64_t depth) {
  if (ForWeight) return line_of(problem.x, buffers.at[kX], depth);
  return line_of(problem.packed_weight, buffers.at[kPackedWeight], depth);
}

HF_FUNCTION Line split_line(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                            int width, int split, int64_t position) {
  return line_of(problem.packed_grad_weight, buffers.at[kPackedGradWeight],
                 int64_t(split) * width + position);
}

// Where a row of the chunk's tile goes.
template <bool ForWeight>
HF_FUNCTION Line result_line(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                             HF_THREAD const Chunk& chunk, int row_in_tile) {
  const int64_t row = chunk.row + row_in_tile;
  if (!ForWeight) return line_of(problem.grad_x, buffers.at[kGradX], row);
  if (chunk.splits > 1) return split_line(problem, buffers, chunk.width, chunk.split, row);
  return line_of(problem.grad_weight, buffers.at[kGradWeight],
                 table_of(problem, buffers).rows[row]);
}

}  // namespace active_row
}  // namespace halofuse
