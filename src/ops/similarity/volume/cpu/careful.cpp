#include "ops/similarity/volume/cpu/careful.h"

#include <algorithm>

#include "ops/similarity/exact/reader.h"

namespace halofuse::similarity::volume {
namespace {

// As ColumnAccess, but along a row. Its last column repeats.
struct RowGather {
  static constexpr int kPositions = 16;

  int slice;
  int row;
  int column;
  int count;

  static int planes() { return 1; }

  template <class Real>
  static void fill(int /*plane*/, Real value, Real (&values)[kPositions]) {
    std::fill_n(values, kPositions, value);
  }

  template <class Real>
  void read(uint8_t* buffer, Element type, const Layout& layout, Plane plane,
            Real (&values)[kPositions]) const {
    int index[kPositions];
    for (int i = 0; i < kPositions; ++i) index[i] = min(i, count - 1);
    gather(buffer, type, offset_of(layout, plane, slice, row, column), layout.column, index,
           values);
  }
};

// Calls visit(first, access) for the columns from `first` on.
template <class Visit>
void for_each_gather(int slice, int row, Span columns, const Visit& visit) {
  for (int first = 0; first < columns.count; first += RowGather::kPositions) {
    visit(first, RowGather{slice, row, columns.first + first,
                           min(RowGather::kPositions, columns.count - first)});
  }
}

template <bool Subtracts, class Real>
exact::Reader<Real, Serves<>, true, Subtracts> exact_reader(const CarefulReader<Real>& of) {
  return {&of.problem, &of.buffers, of.plane, of.range, of.image};
}

}  // namespace

template <class Real>
void CarefulReader<Real>::read(int slice, int row, Span columns, const Voxels& out) const {
  constexpr Span kAll = {0, RowGather::kPositions};
  for_each_gather(slice, row, columns, [&](int first, RowGather access) {
    const auto inputs = problem.correlates != 0 ? exact_reader<false>(*this).read_at(access, kAll)
                                                : exact_reader<true>(*this).read_at(access, kAll);
    for (int i = 0; i < access.count; ++i) {
      out.other[first + i] = inputs.anchors[i].other;
      out.own[first + i] = inputs.anchors[i].own;
      out.low_other[first + i] = inputs.moments[i].offset.other;
      out.low_own[first + i] = inputs.moments[i].offset.own;
      out.coverage[first + i] = inputs.moments[i].coverage;
      out.adjusted[first + i] = inputs.moments[i].adjusted;
    }
  });
}

template <class Real>
void CarefulReader<Real>::compare(int slice, int row, Span columns, bool adjusted,
                                  Real* differences, Real* slopes) const {
  for_each_gather(slice, row, columns, [&](int first, RowGather access) {
    const auto pixels =
        read_pixels<Serves<>, true>(problem, buffers, range, plane, access, adjusted);
    std::copy_n(pixels.difference, access.count, differences + first);
    std::copy_n(pixels.slope, access.count, slopes + first);
  });
}

template <class Real>
exact::Means<Real> CarefulReader<Real>::means(int slice, int row, int column) const {
  return exact_reader<true>(*this).careful_means(slice, row, column);
}

template struct CarefulReader<float>;
template struct CarefulReader<double>;

}  // namespace halofuse::similarity::volume
