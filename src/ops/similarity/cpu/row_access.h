// How the steps of compositing reach a CPU's tensors: a stretch of a row at a time, in loops that
// the compiler vectorises.
#pragma once

#include "backends/cpu/rows.h"
#include "ops/similarity/compositing/layers.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

constexpr int kPeriod = 48;  // whole vectors, and whole pixels of RGB or RGBA
constexpr int kStretch = 4 * kPeriod;

// As ColumnAccess. What lies beyond `count` pixels reads as 0.
template <class Real>
struct RowAccess {
  int slice;
  int row;
  int column;
  int count;
  int channels = 1;

  int planes() const { return channels; }

  // The planes come in order. Where they can, they fill only one period, which the last repeats.
  void fill(int plane, Real value, Real (&values)[kStretch]) const {
    if (channels == 1) {
      for (Real& each : values) each = value;
      return;
    }
    const int period = kPeriod % channels == 0 ? kPeriod : kStretch;
    for (int i = plane, step = channels; i < period; i += step) values[i] = value;
    if (plane + 1 < channels || period == kStretch) return;
    for (int i = kPeriod; i < kStretch; ++i) values[i] = values[i - kPeriod];
  }

  void read(uint8_t* buffer, Element /*type*/, const Layout& layout, Plane plane,
            Real (&values)[kStretch]) const {
    Rows<Real>(buffer, layout, plane, slice, column, count, channels).convert(row, values);
    for (int i = count * channels; i < kStretch; ++i) values[i] = 0;
  }

  void write(uint8_t* buffer, Element /*type*/, const Layout& layout, Plane plane,
             const Real (&values)[kStretch]) const {
    Rows<Real>(buffer, layout, plane, slice, column, count, channels).store(row, values);
  }

  // For a row of any length.
  template <class Visit>
  HF_FUNCTION void for_each_stretch(const Visit& visit) const {
    const int most = kStretch / channels;
    for (int first = 0; first < count; first += most)
      visit(RowAccess{slice, row, column + first, min(most, count - first), channels});
  }
};

// Calls visit(first, count, pixels) for the elements of each stretch of a row.
template <class T, class Real, class Visit>
HF_FUNCTION void for_each_composited(const similarity::Problem<Real>& problem,
                                     const Buffers& buffers, Plane plane,
                                     const RowAccess<Real>& row, bool adjusted,
                                     const Visit& visit) {
  const Real range = range_of(problem, buffers, plane);
  row.for_each_stretch([&](const RowAccess<Real>& stretch) {
    alignas(64) similarity::Composited<T, Real, kStretch> pixels;
    similarity::composite<similarity::Serves<>>(problem, buffers, range, plane, stretch, adjusted,
                                                pixels);
    visit((stretch.column - row.column) * row.channels, stretch.count * row.channels, pixels);
  });
}

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
