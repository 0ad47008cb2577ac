// One call, as every back end receives it. The pass has four stages:
//
//   list      the mask becomes a table of the active rows
//   gather    their columns of grad_y and rows of weight are packed; the bias gradient is begun
//   products  two dense matrix products of the packed operands, ours or the caller's
//   scatter   packed rows of the weight's gradient go home, among zeros; the bias is finished
//
// Only the table knows how many rows are active, so kernels work out their own chunks from it.
#pragma once

#include "portable/element.h"
#include "portable/group.h"

namespace halofuse {
namespace active_row {

enum Slot : int32_t {
  kMask,
  kTable,
  kX,
  kGradY,
  kWeight,
  kGradX,
  kGradWeight,
  kGradBias,
  kPackedGradY,       // (samples, width), of grad_y's type
  kPackedWeight,      // (width, inputs), of grad_y's type
  kPackedGradWeight,  // (splits, width, inputs): the caller's product, or our partial sums
  kBiasSums,          // (parts, width), of the arithmetic's type
};

// A GPU's thread moves runs of so many neighbours. Our partial sums' rows are padded to whole runs.
HF_CONSTEXPR int kRun = 4;

// A tensor as rows. Leading axes are merged where their strides allow, which nearly always leaves
// only the outermost; the others are listed from the innermost out.
struct Matrix {
  int64_t row_stride;
  int64_t column_stride;
  int64_t inner_sizes[6];
  int64_t inner_strides[6];
  int32_t inner_axes;
  int32_t aligned;  // whether each row is a whole number of aligned 16-byte vectors
  Element type;
};

struct Problem {
  int64_t samples;
  int64_t part_rows;  // the samples in each partial sum of the bias gradient
  int64_t mask_stride;
  int32_t inputs;
  int32_t outputs;
  int32_t parts;
  int32_t capacity;  // the width that the packed buffers have room for
  int32_t granule;   // the width is the count rounded up to a multiple of this
  int32_t tile;      // the side of our products' tiles; 0 if the products are the caller's
  int32_t budget;    // the weight's product is split along the samples into at most so many chunks
  int32_t groups;    // of this launch, where a kernel strides over its work
  int32_t sums_bias;
  Matrix x;
  Matrix grad_y;
  Matrix weight;
  Matrix grad_x;
  Matrix grad_weight;
  Matrix grad_bias;
  Matrix packed_weight;
  Matrix packed_grad_weight;
};

HF_FUNCTION bool present(HF_CONSTANT Matrix& matrix) { return matrix.type != kAbsent; }

HF_FUNCTION int64_t stride_to_next_row(HF_CONSTANT Matrix& matrix) {
  return matrix.inner_axes > 0 ? matrix.inner_strides[0] : matrix.row_stride;
}

// One row of a matrix.
struct Line {
  HF_DEVICE uint8_t* buffer;
  int64_t first;
  int64_t stride;
  Element type;
  bool aligned;
};

HF_FUNCTION int64_t row_offset(HF_CONSTANT Matrix& matrix, int64_t row) {
  int64_t offset = 0;
  HF_NO_UNROLL
  for (int axis = 0; axis < matrix.inner_axes; ++axis) {
    const int64_t outer = row / matrix.inner_sizes[axis];
    offset += (row - outer * matrix.inner_sizes[axis]) * matrix.inner_strides[axis];
    row = outer;
  }
  return offset + row * matrix.row_stride;
}

HF_FUNCTION Line line_of(HF_CONSTANT Matrix& matrix, HF_DEVICE uint8_t* buffer, int64_t row) {
  return {buffer, row_offset(matrix, row), matrix.column_stride, matrix.type, matrix.aligned != 0};
}

// The table is int32: the count; the active rows in order, with room for all; and for each row its
// position among them, or -1.
HF_FUNCTION int64_t table_length(int64_t outputs) { return 1 + 2 * outputs; }

struct Table {
  HF_DEVICE int32_t* rows;
  HF_DEVICE int32_t* positions;
};

HF_FUNCTION Table table_of(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers) {
  HF_DEVICE int32_t* rows = buffer_of<int32_t>(buffers, kTable) + 1;
  return {rows, rows + problem.outputs};
}

// A caller who understates the count gets a wrong answer, but no write out of bounds.
HF_FUNCTION int count_of(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers) {
  return min<int>(buffer_of<int32_t>(buffers, kTable)[0], problem.capacity);
}

HF_FUNCTION int width_of(HF_CONSTANT Problem& problem, int count) {
  return (count + problem.granule - 1) & -problem.granule;
}

// For the rows [first, end) of the mask: how many are set, and their entries in the table.
HF_FUNCTION int count_rows(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                           int first, int end) {
  int count = 0;
  for (int row = first; row < end; ++row) {
    count += buffers.at[kMask][row * problem.mask_stride] != 0 ? 1 : 0;
  }
  return count;
}

HF_FUNCTION int enter_rows(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                           int first, int end, int position) {
  const Table table = table_of(problem, buffers);
  for (int row = first; row < end; ++row) {
    const bool active = buffers.at[kMask][row * problem.mask_stride] != 0;
    table.positions[row] = active ? position : -1;
    if (active) table.rows[position++] = row;
  }
  return position;
}

}  // namespace active_row
}  // namespace halofuse
