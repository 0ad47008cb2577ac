// Moves the CPU's tiles (see CpuTiling) between tensors and scratch memory.
#pragma once

#include <type_traits>

#include "backends/cpu/vec.h"
#include "halofuse/tensor.h"
#include "ops/conv/stencil.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET::conv_io {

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

// Calls visit(element, cell), in the loop that vectorises for the layout.
template <class Stored, class Real, class Visit>
HF_FUNCTION void for_each_in_row(Stored* __restrict elements, Real* __restrict cells, int count,
                                 const Block<Real>& block, const Layout& layout,
                                 const Visit& visit) {
  constexpr int kLanes = Vec<Real>::kLanes;
  const int64_t step = layout.column;
  if (block.planes == 1 && step == 1) {
    for (int i = 0; i < count; ++i) visit(elements[i], cells[i]);
  } else if (block.channels == kLanes && layout.channel == 1) {
    for (int i = 0; i < count; ++i, elements += step, cells += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) visit(elements[lane], cells[lane]);
    }
  } else {
    for (int lane = 0; lane < block.channels; ++lane, elements += layout.channel) {
      for (int i = 0; i < count; ++i) visit(elements[i * step], cells[i * block.planes + lane]);
    }
  }
}

// Calls visit(Format{}, element, cell) for the part of the block that is inside the image.
template <class Real, class Visit>
HF_FUNCTION void for_each_inside(const Block<Real>& block, const conv::Field& field,
                                 uint8_t* buffer, conv::Size image, const Visit& visit) {
  const Inside inside(block, image);
  const auto as = [&]<class Format>(Format format) {
    const int first = inside.first_column;
    for (int row = inside.first_row; row < inside.end_row; ++row) {
      for_each_in_row(reinterpret_cast<typename Format::Stored*>(buffer) +
                          offset_in(field, block.plane, block.row + row, block.column + first),
                      block.cells + row * block.pitch + first * block.planes, inside.columns, block,
                      field.layout,
                      [&](auto& element, Real& cell) { visit(format, element, cell); });
    }
  };
  if constexpr (std::is_same_v<Real, float>) {
    if (field.layout.type == kFloat16) return as(Float16{});
    if (field.layout.type == kBFloat16) return as(BFloat16{});
  }
  as(Plain<Real>{});
}

template <class Real>
void load_block(const Block<Real>& block, const conv::Field& field, uint8_t* buffer,
                conv::Size image) {
  // Zeros go wherever the image will not: in one stretch from the end of each row to the next.
  const Inside inside(block, image);
  Real* done = block.cells;
  for (int row = inside.first_row; block.channels == block.planes && row < inside.end_row; ++row) {
    Real* next = block.cells + row * block.pitch + inside.first_column * block.planes;
    if (next != done) std::memset(done, 0, sizeof(Real) * (next - done));
    done = next + inside.columns * block.planes;
  }
  std::memset(done, 0, sizeof(Real) * (block.cells + block.size.rows * block.pitch - done));

  for_each_inside(block, field, buffer, image, []<class Format>(Format, auto element, Real& cell) {
    cell = Format::template decode<Real>(element);
  });
}

template <class Real>
void store_block(const Block<Real>& block, const conv::Field& field, uint8_t* buffer,
                 conv::Size image) {
  for_each_inside(block, field, buffer, image, []<class Format>(Format, auto& element, Real cell) {
    element = Format::encode(cell);
  });
}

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
    total_ += box.rows * box.lines;
  }

  void spread_over(int steps) { each_step_ = ceil_div(total_, max(steps, 1)); }

  HF_FUNCTION void step() {
    for (int i = 0; i < each_step_ && count_ > 0; ++i) {
      Box& box = boxes_[count_ - 1];
      prefetch(box.row + line_ * box.line_bytes);
      if (++line_ < box.lines) continue;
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
