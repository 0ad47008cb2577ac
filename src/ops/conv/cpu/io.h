// Moves the CPU's tiles (see CpuTiling and ChannelwiseTiling) between tensors and scratch memory.
#pragma once

#include <type_traits>

#include "backends/cpu/vec.h"
#include "halofuse/tensor.h"
#include "ops/conv/stencil.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET::conv_io {

// Calls body(Format{}) with the format of a tensor whose arithmetic is in Real.
template <class Real, class Body>
HF_FUNCTION void with_float_format(Element type, const Body& body) {
  if constexpr (std::is_same_v<Real, float>) {
    if (type == kFloat16) return body(Float16{});
    if (type == kBFloat16) return body(BFloat16{});
  }
  body(Plain<Real>{});
}

// A rectangle of some channels of an image, which it may overhang, and its cells.
template <class Real>
struct Block {
  Plane plane;
  int channels;
  int row;
  int column;
  conv::Size size;
  Real* cells;
  int pitch;
  int planes;  // cells from one column to the next
};

// The part of a block that is inside its image, counted from the block's corner.
struct Inside {
  int first_column;
  int columns;
  int first_row;
  int end_row;

  template <class Real>
  HF_FUNCTION Inside(const Block<Real>& block, conv::Size image)
      : first_column(max(0, -block.column)),
        columns(min(block.size.columns, image.columns - block.column) - first_column),
        first_row(max(0, -block.row)),
        end_row(columns > 0 ? min(block.size.rows, image.rows - block.row) : 0) {}
};

// Cells outside the image become zeros.
template <class Real>
void load_block(const Block<Real>& block, const conv::Field& field, uint8_t* buffer,
                conv::Size image);

template <class Real>
void store_block(const Block<Real>& block, const conv::Field& field, uint8_t* buffer,
                 conv::Size image);

// Asks for the cache lines of some blocks a few at a time, while the arithmetic goes on. Their rows
// are too short, or their pixels too far apart, for the hardware's prefetcher.
class Lookahead {
 public:
  template <class Real>
  void add(const Block<Real>& block, const conv::Field& field, const uint8_t* buffer,
           conv::Size image) {
    const Inside inside(block, image);
    if (inside.first_row >= inside.end_row) return;
    const auto size = static_cast<int64_t>(size_of(static_cast<DType>(field.layout.type)));
    const int64_t column_bytes = field.layout.column * size;
    const bool is_packed = within(int(min<int64_t>(column_bytes, kLineBytes)), kLineBytes);
    Box& box = boxes_[count_++];
    box.row = buffer + size * offset_in(field, block.plane, block.row + inside.first_row,
                                        block.column + inside.first_column);
    box.row_bytes = field.layout.row * size;
    box.line_bytes = is_packed ? kLineBytes : column_bytes;
    box.lines = is_packed ? int(inside.columns * column_bytes / kLineBytes) + 1 : inside.columns;
    box.rows = inside.end_row - inside.first_row;
    if (is_packed && box.row_bytes == inside.columns * column_bytes) {  // one run
      box.lines = int(box.rows * box.row_bytes / kLineBytes) + 1;
      box.rows = 1;
    }
    total_ += box.rows * box.lines;
  }

  void spread_over(int steps) { each_step_ = ceil_div(total_, max(steps, 1)); }

  HF_FUNCTION void step() {
    for (int left = each_step_; left > 0 && count_ > 0;) {
      Box& box = boxes_[count_ - 1];
      const int lines = min(left, box.lines - line_);
      for (int i = line_; i < line_ + lines; ++i) prefetch(box.row + i * box.line_bytes);
      left -= lines;
      line_ += lines;
      if (line_ < box.lines) return;
      line_ = 0;
      box.row += box.row_bytes;
      if (--box.rows == 0) --count_;
    }
  }

 private:
  static constexpr int kLineBytes = 64;

  struct Box {
    const uint8_t* row;
    int64_t row_bytes;
    int64_t line_bytes;
    int lines;
    int rows;
  };

  Box boxes_[4];
  int count_ = 0;
  int total_ = 0;
  int each_step_ = 0;
  int line_ = 0;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET::conv_io
