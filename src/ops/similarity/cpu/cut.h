// What the CPU's plans share.
#pragma once

#include "ops/similarity/problem.h"

namespace halofuse::similarity {

// Near-equal pieces of an axis. All but the last are a multiple of `unit`, as `longest` must be.
struct Cut {
  int size;
  int count;
  int length;

  Cut(int size, int longest, int unit = 1)
      : size(size),
        count(ceil_div(size, longest)),
        length(ceil_div(ceil_div(size, count), unit) * unit) {
    count = ceil_div(size, length);
  }

  Span operator[](int64_t index) const {
    const auto first = static_cast<int>(index * length);
    return {first, min(length, size - first)};
  }
};

inline double elements_of(const Extents& size) {
  return static_cast<double>(size.images * size.channels) * size.slices * size.rows * size.columns;
}

}  // namespace halofuse::similarity
