#include "ops/active_row/cpu/kernels.h"

#include <cstring>

#include "backends/cpu/vec.h"
#include "ops/active_row/cpu/lines.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using namespace active_row;

// Rows are converted in stretches that fit the first-level cache.
constexpr int kStretch = 1024;

// to = the sum of source(0) to source(terms - 1).
template <class Real, class Source>
void write_sum(const Line& to, int columns, int terms, const Source& source) {
  if (to.stride == 1 &&
      (terms == 0 || (terms == 1 && source(0).stride == 1 && source(0).type == to.type))) {
    const int64_t size = to.type == kFloat64 ? 8 : to.type == kFloat32 ? 4 : 2;
    if (terms == 0) {
      std::memset(to.buffer + to.first * size, 0, columns * size);
    } else {
      std::memcpy(to.buffer + to.first * size, source(0).buffer + source(0).first * size,
                  columns * size);
    }
    return;
  }
  for (int column = 0; column < columns; column += kStretch) {
    const int count = min(columns - column, kStretch);
    Real sums[kStretch];
    Real values[kStretch];
    for (int i = 0; i < count; ++i) sums[i] = 0;
    for (int term = 0; term < terms; ++term) {
      read(source(term), column, count, values);
      for (int i = 0; i < count; ++i) sums[i] += values[i];
    }
    write(to, column, count, sums);
  }
}

// On the CPU nothing is padded: the width is the count.
template <class Real>
void pack_columns(const Problem& problem, const Buffers& buffers, int part) {
  const int count = count_of(problem, buffers);
  const int32_t* __restrict columns = table_of(problem, buffers).rows;
  const int64_t stride = problem.grad_y.column_stride;
  const int64_t end = min((part + 1) * problem.part_rows, problem.samples);
  Real* __restrict sums = nullptr;
  if (problem.sums_bias != 0) {
    sums = buffer_of<Real>(buffers, kBiasSums) + int64_t{part} * count;
    for (int i = 0; i < count; ++i) sums[i] = 0;
  }
  with_floating_format(problem.grad_y.type, [&]<class Format>(Format) {
    using Stored = typename Format::Stored;
    for (int64_t sample = part * problem.part_rows; sample < end; ++sample) {
      const Stored* from = buffer_of<Stored>(buffers, kGradY) + row_offset(problem.grad_y, sample);
      Stored* __restrict to = buffer_of<Stored>(buffers, kPackedGradY) + sample * count;
      for (int i = 0; i < count; ++i) to[i] = from[columns[i] * stride];
      if (sums == nullptr) continue;
      for (int i = 0; i < count; ++i) sums[i] += Format::template decode<Real>(to[i]);
    }
  });
}

template <class Real>
void pack_rows(const Problem& problem, const Buffers& buffers, int first, int end) {
  const int32_t* rows = table_of(problem, buffers).rows;
  end = min(end, count_of(problem, buffers));
  for (int position = first; position < end; ++position) {
    write_sum<Real>(right_line<false>(problem, buffers, position), problem.inputs, 1, [&](int) {
      return line_of(problem.weight, buffers.at[kWeight], rows[position]);
    });
  }
}

template <class Real>
void unpack_rows(const Problem& problem, const Buffers& buffers, int first, int end) {
  const int count = count_of(problem, buffers);
  const int splits = splits_of(problem, count);
  for (int row = first; row < end; ++row) {
    const int position = table_of(problem, buffers).positions[row];
    const bool active = within(position, count);
    if (present(problem.grad_bias)) {
      double sum = 0;
      for (int64_t part = 0; active && part < problem.parts; ++part) {
        sum += buffer_of<Real>(buffers, kBiasSums)[part * count + position];
      }
      store(buffers.at[kGradBias], problem.grad_bias.type, row * problem.grad_bias.column_stride,
            sum);
    }
    if (!present(problem.grad_weight) || (active && skips_scatter(problem, splits))) continue;
    write_sum<Real>(line_of(problem.grad_weight, buffers.at[kGradWeight], row), problem.inputs,
                    active ? splits : 0, [&](int split) {
                      return split_line(problem, buffers, count, split, position);
                    });
  }
}

// A block of sums fills three quarters of the registers: 24 of AVX-512's 32, otherwise 12 of 16.
constexpr int kBlockRows = 6;
constexpr int kBlockVectors = kVectorBytes == 64 ? 4 : 2;

// sums += left * right, for one block. `right` is a strip of the block's width.
template <class Real, int RowStride, int DepthStride>
void multiply_block(const Real* left, const Real* right, int depth, Real* sums) {
  using V = Vec<Real>;
  V block[kBlockRows][kBlockVectors];
  HF_UNROLL
  for (int i = 0; i < kBlockRows * kBlockVectors; ++i) {
    block[i / kBlockVectors][i % kBlockVectors] = Real(0);
  }
  for (int k = 0; k < depth; ++k, left += DepthStride, right += kCpuTile) {
    V strip[kBlockVectors];
    HF_UNROLL
    for (int j = 0; j < kBlockVectors; ++j) strip[j] = V::load(right + j * V::kLanes);
    HF_UNROLL
    for (int i = 0; i < kBlockRows; ++i) {
      HF_UNROLL
      for (int j = 0; j < kBlockVectors; ++j)
        block[i][j] += V(left[int64_t{i} * RowStride]) * strip[j];
    }
  }
  HF_UNROLL
  for (int i = 0; i < kBlockRows; ++i) {
    HF_UNROLL
    for (int j = 0; j < kBlockVectors; ++j) {
      Real* sum = sums + i * kCpuTile + j * V::kLanes;
      (V::load(sum) + block[i][j]).store(sum);
    }
  }
}

// Blocks at the tile's edges also multiply what an earlier chunk left in the panels, but only into
// sums that are not stored.
template <class Real, bool ForWeight>
void product(const Problem& problem, const Buffers& buffers, int64_t index,
             CpuPanels<Real>& panels) {
  constexpr int kRowStride = ForWeight ? 1 : kCpuDepth;
  constexpr int kDepthStride = ForWeight ? kCpuTile : 1;
  const Chunk chunk = chunk_of<ForWeight>(problem, buffers, index);
  const int columns = min(problem.inputs - chunk.column, kCpuTile);
  std::memset(panels.sums, 0, sizeof(Real) * kCpuTile * chunk.rows);
  for (int64_t begin = chunk.begin; begin < chunk.end; begin += kCpuDepth) {
    const int depth = static_cast<int>(min<int64_t>(chunk.end - begin, kCpuDepth));
    for (int k = 0; k < depth; ++k) {
      read(right_line<ForWeight>(problem, buffers, begin + k), chunk.column, columns,
           panels.right + k * kCpuTile);
      if (!ForWeight) continue;
      read(packed_line(problem, buffers, chunk.width, begin + k), chunk.row, chunk.rows,
           panels.left + k * kDepthStride);
    }
    for (int row = 0; !ForWeight && row < chunk.rows; ++row) {
      read(packed_line(problem, buffers, chunk.width, chunk.row + row), begin, depth,
           panels.left + row * kRowStride);
    }
    for (int column = 0; column < columns; column += kBlockVectors * Vec<Real>::kLanes) {
      for (int row = 0; row < chunk.rows; row += kBlockRows) {
        multiply_block<Real, kRowStride, kDepthStride>(panels.left + row * kRowStride,
                                                       panels.right + column, depth,
                                                       panels.sums + row * kCpuTile + column);
      }
    }
  }
  for (int row = 0; row < chunk.rows; ++row) {
    write(result_line<ForWeight>(problem, buffers, chunk, row), chunk.column, columns,
          panels.sums + row * kCpuTile);
  }
}

}  // namespace

template <class Real>
CpuKernels<Real> active_row_kernels() {
  return {pack_columns<Real>, pack_rows<Real>, product<Real, false>, product<Real, true>,
          unpack_rows<Real>};
}

template CpuKernels<float> active_row_kernels();
template CpuKernels<double> active_row_kernels();

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
