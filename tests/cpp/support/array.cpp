#include "array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

namespace halofuse::test {
namespace {

constexpr std::byte kUnwritten{0xff};

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

template <class T, class From>
void store(std::byte* to, From value) {
  const auto converted = static_cast<T>(value);
  std::memcpy(to, &converted, sizeof(converted));
}

double decode_float16(int bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  if (exponent == 31) return NAN;
  const double size = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return (bits & 0x8000) != 0 ? -size : size;
}

// For zero and normal numbers that need no rounding.
std::uint32_t encode_float16(double value) {
  if (value == 0) return 0;
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(std::abs(value)));
  return (value < 0 ? 0x8000U : 0U) | ((bits >> 13) - (112U << 10));
}

double decode(const std::byte* from, DType dtype) {
  switch (dtype) {
    case DType::float32: return load<float>(from);
    case DType::float64: return load<double>(from);
    case DType::float16: return decode_float16(load<std::uint16_t>(from));
    case DType::bfloat16:
      return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(from)} << 16);
    case DType::uint8: return load<std::uint8_t>(from) / 255.0;
    case DType::uint16: return load<std::uint16_t>(from) / 65535.0;
    case DType::int16: return load<std::int16_t>(from);
    case DType::int32: return load<std::int32_t>(from);
    case DType::boolean: return load<std::uint8_t>(from);
  }
  return NAN;
}

void encode(std::byte* to, DType dtype, double value) {
  switch (dtype) {
    case DType::float32: return store<float>(to, value);
    case DType::float64: return store<double>(to, value);
    case DType::float16: return store<std::uint16_t>(to, encode_float16(value));
    case DType::bfloat16:
      return store<std::uint16_t>(to,
                                  std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 16);
    case DType::uint8: return store<std::uint8_t>(to, std::round(value * 255));
    case DType::uint16: return store<std::uint16_t>(to, std::round(value * 65535));
    case DType::int16: return store<std::int16_t>(to, std::round(value));
    case DType::int32: return store<std::int32_t>(to, std::round(value));
    case DType::boolean: return store<bool>(to, value != 0);
  }
}

std::vector<int> axes_fastest_first(int rank, Order order) {
  std::vector<int> axes(rank);
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (order == Order::transposed) std::reverse(axes.begin(), axes.end());
  if (order == Order::interleaved && rank > 2) {
    std::rotate(axes.begin(), axes.end() - 2, axes.end() - 1);
  }
  return axes;
}

}  // namespace

Array::Array(const TensorSpec& spec, Order order) : spec_(spec), strides_(spec.shape) {
  const int rank = spec.shape.rank();
  const auto width = static_cast<std::int64_t>(size_of(spec.dtype));
  const int gap = order == Order::sliced ? 1 : 0;
  std::int64_t stride = 1 + gap;
  std::int64_t last = 0;
  for (const int axis : axes_fastest_first(rank, order)) {
    strides_[axis] = stride;
    last += (spec.shape[axis] - 1) * stride;
    stride = stride * spec.shape[axis] + gap;
  }
  if (order == Order::mirrored && rank > 0) {
    strides_[rank - 1] = -1;
    first_ = (spec.shape[rank - 1] - 1) * width;
  }
  bytes_ = std::vector<std::byte>(spec.shape.product() == 0 ? 0 : (last + 1) * width, kUnwritten);
}

std::vector<std::int64_t> Array::offsets() const {
  std::vector<std::int64_t> offsets = {first_};
  for (int axis = 0; axis < spec_.shape.rank(); ++axis) {
    const std::int64_t step = strides_[axis] * static_cast<std::int64_t>(size_of(spec_.dtype));
    std::vector<std::int64_t> finer;
    for (const std::int64_t offset : offsets) {
      for (std::int64_t i = 0; i < spec_.shape[axis]; ++i) finer.push_back(offset + i * step);
    }
    offsets.swap(finer);
  }
  return offsets;
}

void Array::write(const Values& values) {
  auto value = values.data.begin();
  for (const std::int64_t offset : offsets()) encode(&bytes_[offset], spec_.dtype, *value++);
}

Values Array::read() const {
  Values values(spec_.shape);
  auto value = values.data.begin();
  for (const std::int64_t offset : offsets()) *value++ = decode(&bytes_[offset], spec_.dtype);
  return values;
}

bool Array::gaps_are_untouched() const {
  std::vector<std::byte> rest = bytes_;
  for (const std::int64_t offset : offsets()) {
    std::fill_n(&rest[offset], size_of(spec_.dtype), kUnwritten);
  }
  return std::all_of(rest.begin(), rest.end(), [](std::byte byte) { return byte == kUnwritten; });
}

}  // namespace halofuse::test
