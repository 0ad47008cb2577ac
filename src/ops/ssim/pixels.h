// Reading pixels.
#pragma once

#include "ops/ssim/problem.h"

namespace halofuse {
namespace ssim {

// What shared code may be told of a call: see knowing_images. This tells it nothing, so that it
// asks the problem.
HF_CONSTEXPR int kUnknown = -1;

struct NoFacts {
  HF_KNOWN(int, x, kUnknown)
  HF_KNOWN(int, y, kUnknown)
  HF_KNOWN(int, grad_x, kUnknown)
  HF_KNOWN(int, grad_y, kUnknown)
  HF_KNOWN(int, mask, kUnknown)
  HF_KNOWN(int, multiplier, kUnknown)
  HF_KNOWN(int, pixel_weight, kUnknown)
  HF_KNOWN(int, border, kUnknown)
  HF_KNOWN(bool, pooled, true)  // whether it may be one of MS-SSIM's coarser scales
};

// The calls that a kernel serves; shared code leaves the rest out of it. `Images` is how many can
// have a gradient. Without `Extras` it has no trainer's additions, but those that `Facts` tells of.
template <bool Masked = true, bool Extras = true, bool Maps = true, int Images = 3,
          class Facts = NoFacts>
struct Serves {
  enum : int32_t { kMasked = Masked, kExtras = Extras, kMaps = Maps, kImages = Images };

  static HF_FUNCTION bool has(HF_CONSTANT Layout& extra) { return Extras && present(extra); }
  static HF_FUNCTION bool may_be_pooled() { return Facts::pooled(); }
  static HF_FUNCTION bool may_rescale(Image image) {
    return known_or(image == kImageY ? Facts::y() : Facts::x(), kUint8) >= kUint8;
  }
  static HF_FUNCTION Border border(Border given) { return known_or(Facts::border(), given); }

  // Each of these is kAbsent if the call has no such tensor.
  static HF_FUNCTION Element mask_type(HF_CONSTANT Layout& mask) {
    return Masked ? known_or(Facts::mask(), mask.type) : kAbsent;
  }
  static HF_FUNCTION Element multiplier_type(HF_CONSTANT Layout& multiplier) {
    return known_or(Facts::multiplier(), Extras ? multiplier.type : kAbsent);
  }
  static HF_FUNCTION Element weight_type(HF_CONSTANT Layout& weights) {
    return known_or(Facts::pixel_weight(), Extras ? weights.type : kAbsent);
  }
  static HF_FUNCTION Element type_of(Image image, HF_CONSTANT Layout& layout) {
    return known_or(fact_of(image, Facts::x(), Facts::y()), layout.type);
  }
  static HF_FUNCTION Element gradient_type_of(Image image, HF_CONSTANT Layout& layout) {
    return known_or(fact_of(image, Facts::grad_x(), Facts::grad_y()), layout.type);
  }

 private:
  template <class Value>
  static HF_FUNCTION Value known_or(int fact, Value given) {
    return fact == kUnknown ? given : Value(fact);
  }
  static HF_FUNCTION int fact_of(Image image, int of_x, int of_y) {
    return image == kImageY ? of_y : (Extras && image == kImageAdjusted ? kUnknown : of_x);
  }
};

// Some pixels of one column, in the units of data_range.
template <class Real, int N>
struct Pixels {
  Real x[N];
  Real y[N];
  Real difference[N];  // see difference_of
};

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
template <class Real, int N>
HF_FUNCTION void gather_rows(HF_THREAD const Buffers& buffers, Slot slot, Element type,
                             HF_CONSTANT Layout& layout, Plane plane, int slice,
                             HF_THREAD const int (&rows)[N], int column,
                             HF_THREAD Real (&values)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = 1;
  if (type == kAbsent) return;
  gather(buffers.at[slot], type, offset_of(layout, plane, slice, 0, column), layout.row, rows,
         values);
  if (slot != kMask) return;
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = mask_weight(values[i]);
}

// As stored, but for the units. With `adjusted`, any adjusted image stands in for x.
template <class Calls, class Real, int N>
HF_FUNCTION Pixels<Real, N> read_stored_pixels(HF_CONSTANT Problem<Real>& problem,
                                               HF_THREAD const Buffers& buffers, Real range,
                                               Plane plane, int slice,
                                               HF_THREAD const int (&rows)[N], int column,
                                               bool adjusted = false) {
  Pixels<Real, N> pixels;
  const bool is_x = !adjusted || !Calls::has(problem.adjusted);
  HF_CONSTANT Layout& first = is_x ? problem.x : problem.adjusted;
  gather(is_x ? buffers.at[kX] : buffers.at[kAdjusted],
         Calls::type_of(is_x ? kImageX : kImageAdjusted, first),
         offset_of(first, plane, slice, 0, column), first.row, rows, pixels.x);
  gather(buffers.at[kY], Calls::type_of(kImageY, problem.y),
         offset_of(problem.y, plane, slice, 0, column), problem.y.row, rows, pixels.y);
  if (Calls::may_rescale(kImageX) && problem.rescales_x) to_range(problem.x.type, range, pixels.x);
  if (Calls::may_rescale(kImageY) && problem.rescales_y) to_range(problem.y.type, range, pixels.y);
  subtract(problem.mixing, pixels);
  return pixels;
}

// Likewise, and times any multiplying mask.
template <class Calls, class Real, int N>
HF_FUNCTION Pixels<Real, N> read_pixels(HF_CONSTANT Problem<Real>& problem,
                                        HF_THREAD const Buffers& buffers, Real range, Plane plane,
                                        int slice, HF_THREAD const int (&rows)[N], int column,
                                        bool adjusted = false) {
  Pixels<Real, N> pixels =
      read_stored_pixels<Calls>(problem, buffers, range, plane, slice, rows, column, adjusted);
  const Element type = Calls::multiplier_type(problem.multiplier);
  if (type == kAbsent) return pixels;
  Real multipliers[N];
  gather_rows(buffers, kMask, type, problem.multiplier, plane, slice, rows, column, multipliers);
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

template <class Real, int N>
HF_FUNCTION Pixels<Real, N> read_residues(HF_CONSTANT Problem<Real>& problem,
                                          HF_THREAD const Buffers& buffers, Plane plane, int slice,
                                          HF_THREAD const int (&rows)[N], int column,
                                          Pixels<Real, N> stored) {
  int bytes[N];
  gather_as<Plain<uint16_t>>(buffers.at[kResidues], offset_of(problem.x, plane, slice, 0, column),
                             problem.x.row, rows, bytes);
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    const Pair<Real> residues = residues_from(bytes[i], stored.x[i], stored.y[i]);
    stored.x[i] = residues.first;
    stored.y[i] = residues.second;
  }
  return stored;
}

}  // namespace ssim
}  // namespace halofuse
