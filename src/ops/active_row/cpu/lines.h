// Converts a stretch of a line, of any dtype and stride, to and from a flat array of numbers.
#pragma once

#include "backends/cpu/rows.h"
#include "ops/active_row/problem.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
void read(const active_row::Line& line, int column, int count, Real* __restrict values) {
  with_floating_format(line.type, [&]<class Format>(Format) {
    const int64_t stride = line.stride;
    const auto* from = reinterpret_cast<const typename Format::Stored*>(line.buffer) + line.first +
                       column * stride;
    if (stride == 1) {
      for (int i = 0; i < count; ++i) values[i] = Format::template decode<Real>(from[i]);
    } else {
      for (int i = 0; i < count; ++i) values[i] = Format::template decode<Real>(from[i * stride]);
    }
  });
}

template <class Real>
void write(const active_row::Line& line, int column, int count, const Real* __restrict values) {
  with_floating_format(line.type, [&]<class Format>(Format) {
    const int64_t stride = line.stride;
    auto* to =
        reinterpret_cast<typename Format::Stored*>(line.buffer) + line.first + column * stride;
    if (stride == 1) {
      for (int i = 0; i < count; ++i) to[i] = Format::encode(values[i]);
    } else {
      for (int i = 0; i < count; ++i) to[i * stride] = Format::encode(values[i]);
    }
  });
}

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
