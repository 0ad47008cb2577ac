// How the steps of compositing reach a CPU's tensors: a stretch of a row at a time, in loops that
// the compiler vectorises.
#pragma once

#include <cstring>

#include "backends/cpu/rows.h"
#include "ops/ssim/compositing/layers.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

constexpr int kStretch = 128;

// As ColumnAccess. What lies beyond `count` reads as 0.
template <class Real>
struct RowAccess {
  int slice;
  int row;
  int column;
  int count;

  void read(uint8_t* buffer, Element /*type*/, const Layout& layout, Plane plane,
            Real (&values)[kStretch]) const {
    Rows<Real>(buffer, layout, plane, slice, column, count, 1).convert(row, values);
    if (count < kStretch) std::memset(values + count, 0, (kStretch - count) * sizeof(Real));
  }

  void write(uint8_t* buffer, Element /*type*/, const Layout& layout, Plane plane,
             const Real (&values)[kStretch]) const {
    Rows<Real>(buffer, layout, plane, slice, column, count, 1).store(row, values);
  }
};

// Calls visit(first, count, pixels) for each stretch of `row`, which may be of any length.
template <class T, class Real, class Visit>
void for_each_composited(const ssim::Problem<Real>& problem, const Buffers& buffers, Plane plane,
                         RowAccess<Real> row, bool adjusted, const Visit& visit) {
  const Real range = range_of(problem, buffers, plane);
  for (int first = 0; first < row.count; first += kStretch) {
    const RowAccess<Real> stretch = {row.slice, row.row, row.column + first,
                                     min(kStretch, row.count - first)};
    ssim::Composited<T, Real, kStretch> pixels;
    ssim::composite<ssim::Serves<>>(problem, buffers, range, plane, stretch, adjusted, pixels);
    visit(first, stretch.count, pixels);
  }
}

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
