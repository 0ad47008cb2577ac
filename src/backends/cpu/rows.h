// Moves a piece of an image row, of any dtype and strides, to and from a flat array of numbers.
//
// A piece may span several channels. It is then flat in the order of an interleaved image,
// pixel by pixel, so that such an image is read and written in order with no shuffling.
#pragma once

#include <cstddef>
#include <type_traits>

#include "backends/cpu/vec.h"
#include "portable/layout.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// Each calls body(Format{}) with the format of portable/element.h that the type names.
template <class Body>
HF_FUNCTION void with_floating_format(Element type, const Body& body) {
  switch (type) {
    case kFloat32: return body(Plain<float>{});
    case kFloat16: return body(Float16{});
    case kBFloat16: return body(BFloat16{});
    default: return body(Float64{});
  }
}

// The scalar end of a loop would otherwise branch on each value.
struct BranchlessBoolean : Boolean {
  template <class Real>
  static HF_FUNCTION Real decode(uint8_t stored) {
    return static_cast<Real>((stored + 255) >> 8);
  }
};

template <class Body>
HF_FUNCTION void with_format(Element type, const Body& body) {
  switch (type) {
    case kUint8: return body(Plain<uint8_t>{});
    case kUint16: return body(Plain<uint16_t>{});
    case kInt16: return body(Plain<int16_t>{});
    case kInt32: return body(Plain<int32_t>{});
    case kBool: return body(BranchlessBoolean{});
    default: return with_floating_format(type, body);
  }
}

// A row that will be needed soon, for an arithmetic loop to request a cache line at a time. Asked
// for all at once, the lines would fill the miss queue and stall the loop that asked.
struct Upcoming {
  const uint8_t* first = nullptr;
  std::ptrdiff_t element_bytes = 0;

  HF_FUNCTION void prefetch(int element) const { prefetch_far(first + element * element_bytes); }
};

// The same columns and channels of every row of one slice.
template <class Real>
class Rows {
 public:
  Rows(uint8_t* buffer, const Layout& layout, Plane plane, int slice, int column, int pixels,
       int channels)
      : buffer_(buffer),
        layout_(layout),
        origin_(offset_of(layout, plane, slice, 0, column)),
        pixels_(pixels),
        channels_(channels),
        flat_(layout.column == channels && (channels == 1 || layout.channel == 1)) {}

  // The row's values: in place if they are stored so, and otherwise converted into `spare`.
  const Real* read(int row, Real* spare) const {
    if (in_place()) return at<Real>(row);
    convert(row, spare);
    return spare;
  }

  // Where to compute a row that will be written; pass it to `commit` afterwards.
  Real* destination(int row, Real* spare) const { return in_place() ? at<Real>(row) : spare; }

  void commit(int row, const Real* values) const {
    if (!in_place()) store(row, values);
  }

  // These two always copy.
  void convert(int row, Real* __restrict values) const;
  void store(int row, const Real* values) const;

  // A tile's rows are too short for the hardware's prefetcher, which starts anew on each.
  Upcoming upcoming(int row) const {
    const bool is_dense = layout_.column > 0 && layout_.column <= channels_ + 1;
    Upcoming found = {buffer_, 0};
    with_format(layout_.type, [&]<class Format>(Format) {
      const auto* line = at<typename Format::Stored>(row);
      found = {reinterpret_cast<const uint8_t*>(line),
               is_dense ? std::ptrdiff_t{sizeof(*line)} : 0};
    });
    return found;
  }

 private:
  bool in_place() const {
    return flat_ && layout_.type == (std::is_same_v<Real, float> ? kFloat32 : kFloat64);
  }

  template <class Stored>
  Stored* at(int row) const {
    return reinterpret_cast<Stored*>(buffer_) + origin_ + row * layout_.row;
  }

  template <class Stored, class Visit>
  HF_FUNCTION void for_each(Stored* __restrict line, const Visit& visit) const;

  template <int Stride, int Channels, int Apart, class Stored, class Visit>
  HF_FUNCTION bool for_each_if(Stored* __restrict line, const Visit& visit) const;

  uint8_t* buffer_;
  const Layout& layout_;
  int64_t origin_;
  int pixels_;
  int channels_;
  bool flat_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
