#include "ops/conv/cpu/io.h"

#include <bit>

namespace halofuse::HALOFUSE_INSTRUCTION_SET::conv_io {
namespace {

// Which way a block moves.
enum class Way { kIn, kOut };

template <Way way, class Format, class Real>
HF_FUNCTION void move(typename Format::Stored& element, Real& cell) {
  if constexpr (way == Way::kIn) {
    cell = Format::template decode<Real>(element);
  } else {
    element = Format::encode(cell);
  }
}

// Transposes a square as wide as a register. Each round interleaves the two halves, which compilers
// vectorise. That turns the bits of an index by one place, so in the end its row and its column
// have changed places.
template <class Real, int Rounds = std::countr_zero(unsigned{Vec<Real>::kLanes})>
HF_FUNCTION void transpose(const Real* __restrict from, Real* __restrict to) {
  constexpr int kHalf = Vec<Real>::kLanes * Vec<Real>::kLanes / 2;
  alignas(kVectorBytes) Real mixed[2 * kHalf];
  Real* out = Rounds == 1 ? to : mixed;
  for (int64_t i = 0; i < kHalf; ++i) {
    out[2 * i] = from[i];
    out[2 * i + 1] = from[kHalf + i];
  }
  if constexpr (Rounds > 1) transpose<Real, Rounds - 1>(mixed, to);
}

// Moves a register's width of as many planes, `stride` apart, to or from a register for each pixel.
template <Way way, class Format, class Real>
void move_square(typename Format::Stored* __restrict elements, int64_t stride,
                 Real* __restrict cells) {
  constexpr int kLanes = Vec<Real>::kLanes;
  alignas(kVectorBytes) Real square[kLanes * kLanes];
  if constexpr (way == Way::kOut) transpose(cells, square);
  for (int lane = 0; lane < kLanes; ++lane, elements += stride) {
    for (int i = 0; i < kLanes; ++i) move<way, Format>(elements[i], square[lane * kLanes + i]);
  }
  if constexpr (way == Way::kIn) transpose(square, cells);
}

// Moves `count` pixels of a row, in the loop that vectorises for the layout.
template <Way way, class Format, class Real>
HF_FUNCTION void move_row(typename Format::Stored* __restrict elements, Real* __restrict cells,
                          int count, const Block<Real>& block, const Layout& layout) {
  constexpr int kLanes = Vec<Real>::kLanes;
  const int64_t step = layout.column;
  if (block.planes == 1 && step == 1 && count >= kLanes) {
    for (int next = 0; next < count; next += kLanes) {
      const int64_t first = min(next, count - kLanes);  // The last overlaps the one before.
      for (int i = 0; i < kLanes; ++i) move<way, Format>(elements[first + i], cells[first + i]);
    }
  } else if (block.channels == kLanes && layout.channel == 1) {
    for (int i = 0; i < count; ++i, elements += step, cells += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) move<way, Format>(elements[lane], cells[lane]);
    }
  } else if (block.channels == kLanes && step == 1 && count >= kLanes) {
    for (int next = 0; next < count; next += kLanes) {
      const int first = min(next, count - kLanes);  // The last square overlaps the one before.
      move_square<way, Format>(elements + first, layout.channel, cells + first * kLanes);
    }
  } else {
    for (int lane = 0; lane < block.channels; ++lane, elements += layout.channel) {
      for (int i = 0; i < count; ++i) {
        move<way, Format>(elements[i * step], cells[i * block.planes + lane]);
      }
    }
  }
}

// Moves the part of the block that is inside the image.
template <Way way, class Real>
HF_FUNCTION void move_inside(const Block<Real>& block, const conv::Field& field, uint8_t* buffer,
                             conv::Size image) {
  const Inside inside(block, image);
  with_float_format<Real>(field.layout.type, [&]<class Format>(Format) {
    const int first = inside.first_column;
    for (int row = inside.first_row; row < inside.end_row; ++row) {
      move_row<way, Format>(
          reinterpret_cast<typename Format::Stored*>(buffer) +
              offset_in(field, block.plane, block.row + row, block.column + first),
          block.cells + row * block.pitch + first * block.planes, inside.columns, block,
          field.layout);
    }
  });
}

}  // namespace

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

  move_inside<Way::kIn>(block, field, buffer, image);
}

template <class Real>
void store_block(const Block<Real>& block, const conv::Field& field, uint8_t* buffer,
                 conv::Size image) {
  move_inside<Way::kOut>(block, field, buffer, image);
}

template void load_block(const Block<float>&, const conv::Field&, uint8_t*, conv::Size);
template void load_block(const Block<double>&, const conv::Field&, uint8_t*, conv::Size);
template void store_block(const Block<float>&, const conv::Field&, uint8_t*, conv::Size);
template void store_block(const Block<double>&, const conv::Field&, uint8_t*, conv::Size);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET::conv_io
