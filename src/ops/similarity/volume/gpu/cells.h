// Lines of anchored moments or slopes in shared memory.
#pragma once

#include "ops/similarity/volume/adjoints.h"
#include "ops/similarity/volume/gpu/shape.h"
#include "portable/cell.h"

namespace halofuse {
namespace similarity {
namespace volume {

template <class Real, int LaterFields, int Count>
struct Cells {
  Cell<Real, 4> first[Count];
  Cell<Real, LaterFields> later[Count];
};

// How an element lies in a pair of cells.
template <class Shape, class Element>
struct Packing;

template <class Shape, class Real>
struct Packing<Shape, AnchoredMoments<Real>> {
  enum : int32_t { kLater = Shape::kLaterMoments };

  static HF_FUNCTION void pack(AnchoredMoments<Real> element, HF_THREAD Real (&first)[4],
                               HF_THREAD Real (&later)[kLater]) {
    const Moments<Real> moments = element.moments;
    const Real third = Shape::kCorrelates ? moments.other_variance
                                          : (Shape::Calls::kExtras ? moments.adjusted : 0);
    const Real fields[8] = {element.anchor.other,
                            element.anchor.own,
                            moments.offset.other,
                            moments.offset.own,
                            moments.covariance,
                            moments.variance,
                            third,
                            Shape::kSearches ? moments.coverage : 0};
    HF_UNROLL
    for (int f = 0; f < 4; ++f) first[f] = fields[f];
    HF_UNROLL
    for (int f = 0; f < kLater; ++f) later[f] = fields[4 + f];
  }

  static HF_FUNCTION AnchoredMoments<Real> unpack(HF_THREAD const Real (&first)[4],
                                                  HF_THREAD const Real (&later)[kLater]) {
    const Real third = later[kLater - 2];  // A field that the call lacks is never read.
    return {{first[0], first[1]},
            {{first[2], first[3]}, later[0], later[1], later[kLater - 1], third, third}};
  }
};

template <class Shape, class Real>
struct Packing<Shape, AnchoredSlopes<Real>> {
  enum : int32_t { kLater = kLaterSlopes };

  static HF_FUNCTION void pack(AnchoredSlopes<Real> element, HF_THREAD Real (&first)[4],
                               HF_THREAD Real (&later)[kLater]) {
    first[0] = element.anchor.other;
    first[1] = element.anchor.own;
    first[2] = element.slopes.by_other;
    first[3] = element.slopes.by_own;
    later[0] = element.slopes.at_anchor;
  }

  static HF_FUNCTION AnchoredSlopes<Real> unpack(HF_THREAD const Real (&first)[4],
                                                 HF_THREAD const Real (&later)[kLater]) {
    return {{first[0], first[1]}, {later[0], first[2], first[3]}};
  }
};

// The cells from one on, as a filter's inputs or outputs.
template <class Shape, class Element>
struct CellLine {
  using Real = typename Shape::Real;
  using Packed = Packing<Shape, Element>;

  HF_SHARED Cell<Real, 4>* first;
  HF_SHARED Cell<Real, Packed::kLater>* later;

  // Moments' cells have room for slopes too.
  template <class AnyCells>
  static HF_FUNCTION CellLine at(HF_SHARED AnyCells& cells, int index) {
    return {&cells.first[index],
            reinterpret_cast<HF_SHARED Cell<Real, Packed::kLater>*>(cells.later) + index};
  }

  HF_FUNCTION Element operator[](int index) const {
    Real head[4];
    Real tail[Packed::kLater];
    read_cell(first[index], head);
    read_cell(later[index], tail);
    return Packed::unpack(head, tail);
  }

  template <int N>
  HF_FUNCTION void put(int stride, HF_THREAD const Element (&elements)[N]) const {
    HF_UNROLL
    for (int i = 0, index = 0; i < N; ++i, index += stride) {
      Real head[4];
      Real tail[Packed::kLater];
      Packed::pack(elements[i], head, tail);
      write_cell(first[index], head);
      write_cell(later[index], tail);
    }
  }
};

// A column's rows as a filter's inputs: those that it holds in registers, and then a batch of
// cells.
template <class Shape, class Element, int Stride>
struct HeldColumn {
  enum : int32_t { kHeld = Shape::kHeldRows };

  Element held[max<int>(kHeld, 1)];
  CellLine<Shape, Element> batch;

  HF_FUNCTION Element operator[](int row) const {
    if (row < kHeld) return held[row];
    return batch[(row - kHeld) * Stride];
  }

  // On to the next batch. It reads the cells again, since keeping them would overfill the
  // registers.
  HF_FUNCTION void advance() {
    const int zero = compiler_no_hoist(0);
    batch.first += zero;
    batch.later += zero;
    HF_UNROLL
    for (int j = 0; j < kHeld; ++j) held[j] = (*this)[j + Shape::kBatch];
  }
};

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
