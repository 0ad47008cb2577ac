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
  const int first = greater(0, -block.column);
  const int count = lesser(block.size.columns, image.columns - block.column) - first;
  const int end = lesser(block.size.rows, image.rows - block.row);
  const auto as = [&]<class Format>(Format format) {
    for (int row = greater(0, -block.row); count > 0 && row < end; ++row) {
      for_each_in_row(reinterpret_cast<typename Format::Stored*>(buffer) +
                          offset_in(field, block.plane, block.row + row, block.column + first),
                      block.cells + row * block.pitch + first * block.planes, count, block,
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
  std::memset(block.cells, 0, sizeof(Real) * block.size.rows * block.pitch);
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
