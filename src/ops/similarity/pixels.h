// Reading pixels.
#pragma once

#include "ops/similarity/compositing/layers.h"

namespace halofuse {
namespace similarity {

// Some pixels of one column, in the units of data_range.
template <class Real, int N>
struct Pixels {
  Real x[N];
  Real y[N];
  Real difference[N];  // see difference_of
  Real slope[N];       // if they are Composited
};

template <class T, class Real, int N>
HF_FUNCTION Pixels<Real, N> pixels_of(HF_THREAD const Composited<T, Real, N>& composited) {
  Pixels<Real, N> pixels;
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    pixels.x[i] = Real(composited.x[i]);
    pixels.y[i] = Real(composited.y[i]);
    pixels.difference[i] = Real(composited.x[i] - composited.y[i]);
    pixels.slope[i] = composited.slope[i];
  }
  return pixels;
}

// Under a multiplying mask. The products' own difference would be mostly their rounding wherever
// the images are close, and might even lose its sign.
template <class Real, int N>
HF_FUNCTION void multiply(HF_THREAD const Real (&mask)[N], HF_THREAD Pixels<Real, N>& pixels) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    pixels.x[i] *= mask[i];
    pixels.y[i] *= mask[i];
    pixels.difference[i] *= mask[i];
  }
}

template <class Real, int N>
HF_FUNCTION void subtract(Real mixing, HF_THREAD Pixels<Real, N>& pixels) {
  HF_UNROLL
  for (int i = 0; i < N; ++i)
    pixels.difference[i] = difference_of(pixels.x[i], pixels.y[i], mixing);
}

// Under a hiding mask, whose hidden pixels are black.
template <class Real, int N>
HF_FUNCTION void hide(HF_THREAD const Real (&mask)[N], Real mixing,
                      HF_THREAD Pixels<Real, N>& pixels) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    if (mask[i] == 0) pixels.x[i] = pixels.y[i] = 0;
  }
  subtract(mixing, pixels);
}

// Reads a mask or some weights, or gives ones if the type is kAbsent.
template <class Access, class Real, int N>
HF_FUNCTION void read_factors(HF_THREAD const Buffers& buffers, Slot slot, Element type,
                              HF_CONSTANT Layout& layout, Plane plane, Access access,
                              HF_THREAD Real (&values)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = 1;
  if (type == kAbsent) return;
  access.read(buffers.at[slot], type, layout, plane, values);
  if (slot != kMask) return;
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = mask_weight(values[i]);
}

// As stored, but for the units. With `adjusted`, any adjusted image stands in for x.
template <class Calls, class Real, class Access, int N = Access::kPositions>
HF_FUNCTION Pixels<Real, N> read_stored_pixels(HF_CONSTANT Problem<Real>& problem,
                                               HF_THREAD const Buffers& buffers, Real range,
                                               Plane plane, Access access, bool adjusted = false) {
  Pixels<Real, N> pixels = {};
  const Image first = adjusted && Calls::has(problem.adjusted) ? kImageAdjusted : kImageX;
  read_image<Calls>(problem, buffers, range, plane, access, first, pixels.x);
  read_image<Calls>(problem, buffers, range, plane, access, kImageY, pixels.y);
  subtract(problem.mixing, pixels);
  return pixels;
}

// Likewise, but composited, and times any multiplying mask. Unless it `IsCareful`, bright pixels'
// roundings may be much of their difference.
template <class Calls, bool IsCareful = false, class Real, class Access, int N = Access::kPositions>
HF_FUNCTION Pixels<Real, N> read_pixels(HF_CONSTANT Problem<Real>& problem,
                                        HF_THREAD const Buffers& buffers, Real range, Plane plane,
                                        Access access, bool adjusted = false) {
  Pixels<Real, N> pixels;
  if (Calls::kComposites && Calls::composites(problem)) {
    Composited<Conditional<IsCareful, Twofold<Real>, Real>, Real, N> composited;
    composite<Calls>(problem, buffers, range, plane, access, adjusted, composited);
    pixels = pixels_of(composited);
  } else {
    pixels = read_stored_pixels<Calls>(problem, buffers, range, plane, access, adjusted);
  }
  const Element type = Calls::multiplier_type(problem.multiplier);
  if (type == kAbsent) return pixels;
  Real multipliers[N];
  read_factors(buffers, kMask, type, problem.multiplier, plane, access, multipliers);
  multiply(multipliers, pixels);
  return pixels;
}

// MS-SSIM's coarser scales hold d and s as x and y. A uint16 beside each pair, in the slot
// kResidues, has a byte for what rounding took from each: so many 127ths of the most that it can.
HF_CONSTEXPR int kResidues = kAdjusted;

template <class Real>
HF_FUNCTION Real residue_unit(Real stored) {
  return magnitude(stored) * Real((sizeof(Real) == 4 ? 5.96e-8F : 1.11e-16F) / 127);
}

template <class Real>
HF_FUNCTION int residue_byte(Total<Real> value) {
  const Real units = value.low * reciprocal(residue_unit(value.high));
  return magnitude(units) < Real(127.5F) ? int(units + Real(128.5F)) : 128;
}

template <class Real>
HF_FUNCTION uint16_t residues_of(Total<Real> difference, Total<Real> sum) {
  return uint16_t(residue_byte(difference) << 8 | residue_byte(sum));
}

template <class Real>
HF_FUNCTION Pair<Real> residues_from(int bytes, Real difference, Real sum) {
  return {residue_unit(difference) * Real((bytes >> 8) - 128),
          residue_unit(sum) * Real((bytes & 255) - 128)};
}

template <class Real, class Access, int N>
HF_FUNCTION Pixels<Real, N> read_residues(HF_CONSTANT Problem<Real>& problem,
                                          HF_THREAD const Buffers& buffers, Plane plane,
                                          Access access, Pixels<Real, N> stored) {
  Real bytes[N];
  access.read(buffers.at[kResidues], kUint16, problem.x, plane, bytes);
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    const Pair<Real> residues = residues_from(int(bytes[i]), stored.x[i], stored.y[i]);
    stored.x[i] = residues.first;
    stored.y[i] = residues.second;
  }
  return stored;
}

}  // namespace similarity
}  // namespace halofuse
