// Row-major tensors of doubles: what the references compute with, and what results are read into.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "halofuse/tensor.h"

namespace halofuse::test {

struct Values {
  Dims shape;
  std::vector<double> data;

  explicit Values(const Dims& shape, double fill = 0) : shape(shape), data(shape.product(), fill) {}

  std::int64_t size() const { return static_cast<std::int64_t>(data.size()); }

  // The number of elements from one index of `axis` to the next.
  std::int64_t step(int axis) const {
    std::int64_t step = 1;
    while (++axis < shape.rank()) step *= shape[axis];
    return step;
  }
};

// A function of the corresponding elements of tensors of one shape.
template <class Function, class... Others>
Values each(const Function& function, const Values& first, const Others&... others) {
  Values result(first.shape);
  for (std::int64_t i = 0; i < first.size(); ++i) {
    result.data[i] = function(first.data[i], others.data[i]...);
  }
  return result;
}

inline Values operator*(const Values& a, const Values& b) { return each(std::multiplies(), a, b); }

// The sums of consecutive, equal runs of `values`: one for each element of `shape`.
inline Values sums(const Values& values, const Dims& shape) {
  Values result(shape);
  const std::int64_t run = values.size() / result.size();
  for (std::int64_t i = 0; i < values.size(); ++i) result.data[i / run] += values.data[i];
  return result;
}

inline double dot(const Values& a, const Values& b) { return sums(a * b, {}).data[0]; }

}  // namespace halofuse::test
