// Borrowed views of the caller's tensors. Nothing here owns memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace halofuse {

enum class DType : std::int32_t {
  float32,
  float16,
  bfloat16,
  float64,
  uint8,
  uint16,
  boolean,
  int16,
  int32
};

std::size_t size_of(DType dtype);
std::string_view name_of(DType dtype);
bool is_floating(DType dtype);

/// A shape or a set of strides, stored inline.
class Dims {
 public:
  static constexpr int kMaxRank = 8;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values);

  /// Throws ValueError past kMaxRank.
  void push_back(std::int64_t value);

  int rank() const { return rank_; }
  std::int64_t product() const;
  std::int64_t& operator[](int axis) { return values_[axis]; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + rank_; }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
  friend bool operator!=(const Dims& a, const Dims& b) { return !(a == b); }

 private:
  std::array<std::int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

/// The strides of a row-major tensor without gaps.
Dims contiguous_strides(const Dims& shape);

/// All that a plan needs to know of a tensor.
struct TensorSpec {
  DType dtype = DType::float32;
  Dims shape;
};

/// A tensor in the memory of the context's device. Strides count elements, and may be zero or
/// negative in a tensor that is only read. On Metal, `data` is any non-null handle of the caller's
/// choosing: it is never dereferenced, and comes back in `MetalLaunch::buffers`.
template <class Void>
struct BasicView : TensorSpec {
  Void* data = nullptr;
  Dims strides;

  BasicView(Void* data, DType dtype, const Dims& shape, const Dims& strides)
      : TensorSpec{dtype, shape}, data(data), strides(strides) {}

  BasicView(Void* data, DType dtype, const Dims& shape)
      : BasicView(data, dtype, shape, contiguous_strides(shape)) {}

  /// A writable view serves wherever a read-only one is asked for.
  template <class Other>
  BasicView(const BasicView<Other>& other)
      : BasicView(other.data, other.dtype, other.shape, other.strides) {}
};

using InputView = BasicView<const void>;
using OutputView = BasicView<void>;

}  // namespace halofuse
