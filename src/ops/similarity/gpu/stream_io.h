// How a thread of the streaming kernel moves a few rows of its column to and from device memory.
//
// Loading is split from decoding, so that pixels can be in flight while other work goes on.
#pragma once

#include "ops/similarity/gpu/stream_shape.h"
#include "portable/traits.h"

namespace halofuse {
namespace similarity {

// Some positions of one column. Only those with a bit in `live` are touched; the rest read as 0.
template <int N>
struct Positions {
  int rows[N];
  int column;
  uint32_t live;
};

template <int N>
HF_FUNCTION Positions<N> positions_from(int row, int column, uint32_t live) {
  Positions<N> at;
  HF_UNROLL
  for (int i = 0; i < N; ++i) at.rows[i] = row + i;
  at.column = column;
  at.live = live;
  return at;
}

// The pixels of a column that stand in these rows of the padded image.
template <int N>
HF_FUNCTION Positions<N> sources_from(int row, int height, Border border, int column,
                                      bool column_exists) {
  Positions<N> at = positions_from<N>(row, column, column_exists ? ~0U : 0);
  if (row >= 0 && row + N <= height) return at;
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    at.rows[i] = source_of(row + i, height, border);
    if (at.rows[i] < 0) at.live &= ~(1U << i);
  }
  return at;
}

// One plane of a tensor.
struct PlaneView {
  HF_DEVICE uint8_t* origin;
  int row;  // these two are strides in bytes
  int column;
  Element type;
};

template <class Stored, int N>
HF_FUNCTION HF_DEVICE Stored* address_of(PlaneView view, Positions<N> at, int i) {
  HF_DEVICE uint8_t* line = advanced(view.origin, at.column, view.column);
  HF_DEVICE uint8_t* address = advanced(line, at.rows[i], view.row);
#if defined(__CUDA_ARCH__)
  __builtin_assume(__isGlobal(address));
#endif
  return reinterpret_cast<HF_DEVICE Stored*>(address);
}

// What holds an element between its load and its decoding.
template <class Real>
using Bits = Conditional<sizeof(Real) == 4, uint32_t, uint64_t>;

template <class Stored, class Word, int N>
HF_FUNCTION void fetch_as(PlaneView view, Positions<N> at, HF_THREAD Word (&bits)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    HF_DEVICE const Stored* from = address_of<Stored>(view, at, i);
    bits[i] = has_bit(at.live, i) ? Word(*from) : 0;
  }
}

// Beside float32 images, a float64 mask or weight is narrowed as it arrives.
template <class Word, int N>
HF_FUNCTION void fetch(PlaneView view, Positions<N> at, HF_THREAD Word (&bits)[N]) {
  if (view.type == kFloat32 || view.type == kInt32) return fetch_as<uint32_t>(view, at, bits);
  if (view.type == kUint8 || view.type == kBool) return fetch_as<uint8_t>(view, at, bits);
  if (view.type != kFloat64) return fetch_as<uint16_t>(view, at, bits);
  if (sizeof(Word) == 8) return fetch_as<Word>(view, at, bits);
  float narrowed[N];
  fetch_as<Float64::Stored>(view, at, narrowed);
  HF_UNROLL
  for (int i = 0; i < N; ++i) bits[i] = bits_as<uint32_t>(narrowed[i]);
}

template <class Format, class Real, int N>
HF_FUNCTION void decode_as(HF_THREAD const Bits<Real> (&bits)[N], HF_THREAD Real (&values)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i)
    values[i] = Format::template decode<Real>(typename Format::Stored(bits[i]));
}

template <class Real, int N>
HF_FUNCTION void decode(Element type, HF_THREAD const Bits<Real> (&bits)[N],
                        HF_THREAD Real (&values)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i)
    values[i] = type == kFloat64 ? bits_as<Real>(bits[i]) : bits_as<float>(uint32_t(bits[i]));
  if (type == kFloat32 || type == kFloat64) return;
  if (type == kFloat16) return decode_as<Float16>(bits, values);
  if (type == kBFloat16) return decode_as<BFloat16>(bits, values);
  if (type == kInt16) return decode_as<Plain<int16_t>>(bits, values);
  decode_as<Plain<int32_t>>(bits, values);
}

template <class Real, int N>
HF_FUNCTION void decode_mask(Element type, HF_THREAD const Bits<Real> (&bits)[N],
                             HF_THREAD Real (&weights)[N]) {
  if (type == kBool) return decode_as<Boolean>(bits, weights);
  decode(type, bits, weights);
  HF_UNROLL
  for (int i = 0; i < N; ++i) weights[i] = mask_weight(weights[i]);
}

template <class Format, class Value, int N>
HF_FUNCTION void store_as(PlaneView view, Positions<N> at, HF_THREAD const Value (&values)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    HF_DEVICE typename Format::Stored* to = address_of<typename Format::Stored>(view, at, i);
    if (has_bit(at.live, i)) *to = Format::encode(values[i]);
  }
}

// The tensors of one group.
template <class Shape>
struct StreamIo {
  using Real = typename Shape::Real;
  HF_CONSTANT StreamPass<Real>* pass;
  HF_THREAD const Buffers* buffers;
  HF_SHARED typename Shape::Shared* shared;
  Plane plane;

  template <int N>
  struct Fetched {
    Bits<Real> x[N];
    Bits<Real> y[N];
    Bits<Real> mask[N];  // which hides or multiplies
    Bits<Real> adjusted[N];
    Real slopes[2][N];  // of x and of the adjusted image, if the three have been composited
    uint32_t live;
  };

  HF_FUNCTION PlaneView view(Slot slot) const {
    HF_SHARED const PlaneStrides& strides = shared->planes[slot];
    return {buffers->at[slot] + strides.origin, strides.row, strides.column, Shape::type_of(slot)};
  }

  static HF_FUNCTION bool has(Slot slot) { return Shape::type_of(slot) != kAbsent; }
  static HF_FUNCTION Element fetched_type(Slot image) {
    return Shape::kComposites ? element_for<Real>() : Shape::type_of(image);
  }
  static HF_FUNCTION bool multiplies() {
    return Shape::kHasExtras && !Shape::kMasked && has(kMask);
  }

  template <int N>
  HF_FUNCTION Fetched<N> fetch_pixels(Positions<N> at, bool with_adjusted = false) const {
    Fetched<N> fetched = {};
    if (has(kMask)) fetch(view(kMask), at, fetched.mask);
    if (Shape::kComposites) {
      fetch_composited(at, false, fetched);
      if (with_adjusted) fetch_composited(at, true, fetched);
    } else {
      fetch(view(kX), at, fetched.x);
      fetch(view(kY), at, fetched.y);
      if (with_adjusted) fetch(view(kAdjusted), at, fetched.adjusted);
    }
    fetched.live = at.live;
    return fetched;
  }

  // This waits for its loads: so many layers in flight would take more registers than there are.
  template <int N>
  HF_FUNCTION void fetch_composited(Positions<N> at, bool adjusted,
                                    HF_THREAD Fetched<N>& fetched) const {
    HF_UNROLL
    for (int i = 0; i < N; ++i) at.rows[i] = has_bit(at.live, i) ? at.rows[i] : 0;
    Composited<Real, Real, N> pixels;
    composite<typename Shape::Calls>(pass->problem, *buffers, shared->range, plane,
                                     column_of(0, at.rows, at.live != 0 ? max(at.column, 0) : 0),
                                     adjusted, pixels);
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      const bool is_live = has_bit(at.live, i);
      (adjusted ? fetched.adjusted : fetched.x)[i] = is_live ? bits_as<Bits<Real>>(pixels.x[i]) : 0;
      fetched.y[i] = is_live ? bits_as<Bits<Real>>(pixels.y[i]) : 0;
      fetched.slopes[adjusted ? 1 : 0][i] = pixels.slope[i];
    }
  }

  template <int N>
  HF_FUNCTION void rescale(Slot slot, int32_t rescales, HF_THREAD Real (&values)[N]) const {
    const Element type = fetched_type(slot);
    if (type >= kUint8 && rescales != 0) to_range(type, shared->range, values);
  }

  // Hidden pixels come out black. `mask` is 1 where there is none of either kind.
  template <int N>
  HF_FUNCTION Pixels<Real, N> pixels_of(Fetched<N> fetched, HF_THREAD Real (&mask)[N],
                                        Slot first = kX) const {
    HF_CONSTANT Problem<Real>& problem = pass->problem;
    Pixels<Real, N> pixels = {};
    decode(fetched_type(first), first == kX ? fetched.x : fetched.adjusted, pixels.x);
    decode(fetched_type(kY), fetched.y, pixels.y);
    rescale(kX, problem.rescales_x, pixels.x);
    rescale(kY, problem.rescales_y, pixels.y);
    subtract(problem.mixing, pixels);
    if (has(kMask)) decode_mask(Shape::type_of(kMask), fetched.mask, mask);
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      if (!has(kMask) || (Shape::kMasked && !has_bit(fetched.live, i))) mask[i] = 1;
    }
    if (Shape::kMasked) hide(mask, problem.mixing, pixels);
    if (multiplies()) multiply(mask, pixels);
    return pixels;
  }

  // The adjusted image less y, under the mask likewise.
  template <int N>
  HF_FUNCTION void adjusted_differences(Fetched<N> fetched,
                                        HF_THREAD Real (&differences)[N]) const {
    Real mask[N];
    const Pixels<Real, N> pixels = pixels_of(fetched, mask, kAdjusted);
    HF_UNROLL
    for (int i = 0; i < N; ++i) differences[i] = pixels.difference[i];
  }

  // The upstream map, or ones where there is none.
  template <int N>
  HF_FUNCTION void read_upstream(Positions<N> at, HF_THREAD Real (&values)[N]) const {
    if (has(kUpstream)) return fetch_as<Real>(view(kUpstream), at, values);
    HF_UNROLL
    for (int i = 0; i < N; ++i) values[i] = 1;
  }

  // From half of each window's 1 - ssim, and each pixel's |x - y| in the images' own units.
  template <int N>
  HF_FUNCTION void store_map(Slot slot, Formula<Real> formula, Positions<N> at,
                             HF_THREAD const Real (&halves)[N],
                             HF_THREAD const Real (&distances)[N]) const {
    formula.dissimilarity *= 2;
    if (formula.l1 != 0) formula.l1 *= shared->inverse_range;
    Real values[N];
    HF_UNROLL
    for (int i = 0; i < N; ++i) values[i] = combined(formula, halves[i], distances[i]);
    store_as<Plain<Real>>(view(slot), at, values);
  }

  // The map and any terms, likewise.
  template <int N>
  HF_FUNCTION void store_maps(Positions<N> at, HF_THREAD const Real (&halves)[N],
                              HF_THREAD const Real (&distances)[N]) const {
    HF_UNROLL
    for (int slot = kResult; slot <= kSsimTerm; ++slot) {
      Formula<Real> formula = formula_of(pass->problem, slot);
      if (Shape::result() == kPlainMap) formula.l1 = 0;
      if (has(Slot(slot))) store_map(Slot(slot), formula, at, halves, distances);
    }
  }

  template <int N>
  HF_FUNCTION void store_gradient(Slot slot, Positions<N> at,
                                  HF_THREAD const Real (&values)[N]) const {
    const PlaneView to = view(slot);
    if (to.type == kFloat64) return store_as<Plain<Real>>(to, at, values);
    if (to.type == kFloat32) return store_as<Plain<float>>(to, at, values);
    if (to.type == kFloat16) return store_as<Float16>(to, at, values);
    store_as<BFloat16>(to, at, values);
  }
};

}  // namespace similarity
}  // namespace halofuse
