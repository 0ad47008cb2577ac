// A tensor in a heap block of exactly its size, so that AddressSanitizer sees any overrun.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "halofuse/tensor.h"
#include "values.h"

namespace halofuse::test {

enum class Order {
  planar,
  interleaved,  // axis 1 varies fastest
  transposed,   // axis 0 varies fastest, and the last slowest
  sliced,       // planar, with gaps between elements and between rows
  mirrored,     // planar, with a negative stride along the last axis; only for inputs
};

class Array {
 public:
  // Every byte starts as 0xff, which is NaN in each floating-point dtype.
  Array(const TensorSpec& spec, Order order);

  // The dtype must hold the values exactly. An integer dtype stores them times its maximum.
  void write(const Values& values);
  Values read() const;
  bool gaps_are_untouched() const;

  DType dtype() const { return spec_.dtype; }
  OutputView view() { return {bytes_.data() + first_, spec_.dtype, spec_.shape, strides_}; }

 private:
  // In bytes, of each element in row-major order.
  std::vector<std::int64_t> offsets() const;

  TensorSpec spec_;
  Dims strides_;
  std::int64_t first_ = 0;
  std::vector<std::byte> bytes_;
};

}  // namespace halofuse::test
