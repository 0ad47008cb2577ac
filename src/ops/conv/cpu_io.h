// Moves the CPU's tiles (see CpuTiling) between tensors and scratch memory.
#pragma once

#include <type_traits>

#include "backends/cpu/vec.h"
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
      : first_column(greater(0, -block.column)),
        columns(lesser(block.size.columns, image.columns - block.column) - first_column),
        first_row(greater(0, -block.row)),
        end_row(columns > 0 ? lesser(block.size.rows, image.rows - block.row) : 0) {}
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

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET::conv_io
