// A stencil: one pass of a depthwise or an integrated convolution, as every back end receives it.
//
// Each channel has a kernel of taps. At position (r, c), tap (i, j) joins the `windows` at
// (r + i - top, c + j - left), which are zero outside their image, with the `centres` at (r, c). A
// formula of math.h makes terms of them, and there are two ways to sum those:
//
//   over the taps, for each position      a filter: outputs, and the gradients of images
//   over the positions, for each tap      a correlation: the gradients of kernels
#pragma once

#include "portable/group.h"
#include "portable/layout.h"

namespace halofuse {
namespace conv {

HF_CONSTEXPR int kLongestKernel = 63;

// Buffers. The second window and the second centre follow the first.
enum StencilSlot : int32_t { kWindow = 0, kCentre = 2, kGains = 4, kShifts, kBiases, kSums };

// Some channels of a tensor. `first` is an offset because a Metal buffer is only a handle.
struct Field {
  Layout layout;
  int64_t first;
};

struct Size {
  int32_t rows;
  int32_t columns;
};

struct Stencil {
  int64_t images;
  int64_t channels;
  Size size;  // of the centres and the output
  Size window_size;
  Size taps;
  int32_t top;
  int32_t left;
  int32_t flipped;  // whether the kernel is turned by half a circle
  int32_t slope_at_zero;
  Field windows[2];
  Field centres[2];
  Field output;  // of a filter
  Layout gains;  // a convolution's weights, or pos_mul
  Layout shifts;
  Layout biases;
};

HF_FUNCTION int64_t offset_in(HF_CONSTANT Field& field, Plane plane, int row, int column) {
  return field.first + offset_of(field.layout, plane, 0, row, column);
}

// Whether the channels of a pixel follow one another in memory.
HF_FUNCTION bool has_packed_channels(HF_CONSTANT Layout& layout) {
  return layout.channel == 1 && layout.column > 1;
}

HF_FUNCTION bool is_double(HF_CONSTANT Stencil& stencil) {
  return stencil.windows[0].layout.type == kFloat64;
}

HF_FUNCTION int64_t position_count(HF_CONSTANT Stencil& stencil) {
  return stencil.images * stencil.size.rows * stencil.size.columns;
}

HF_FUNCTION int tap_count(HF_CONSTANT Stencil& stencil) {
  return stencil.taps.rows * stencil.taps.columns;
}

// A correlation shares the positions out among parts, to be added up later in a fixed order. Each
// part writes (sums, channels, taps) numbers, then the total of the last centre in each channel.
HF_FUNCTION int64_t part_size(HF_CONSTANT Stencil& stencil, int sums) {
  return stencil.channels * (sums * tap_count(stencil) + 1);
}

HF_FUNCTION int64_t index_of_sum(HF_CONSTANT Stencil& stencil, int sum, int64_t channel, int tap) {
  return (sum * stencil.channels + channel) * tap_count(stencil) + tap;
}

HF_FUNCTION int64_t index_of_total(HF_CONSTANT Stencil& stencil, int sums, int64_t channel) {
  return index_of_sum(stencil, sums, 0, 0) + channel;
}

template <class Real>
HF_FUNCTION bool is_nan(Real value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// The number before `value`: taking off just over half a unit in the last place rounds to it. Zero
// goes to a tiny normal number, since a GPU may flush subnormal ones.
template <class Real>
HF_FUNCTION Real just_below(Real value) {
  const Real half_unit = sizeof(Real) == 4 ? Real(5.97e-8F) : Real(1.12e-16F);
  return value - (magnitude(value) * half_unit + Real(1.2e-38F));
}

// The values of tap (i, j) in the order that math.h describes.
template <class Formula, class Real>
HF_FUNCTION void load_tap(HF_CONSTANT Stencil& stencil, HF_THREAD const Buffers& buffers,
                          int64_t channel, int i, int j, HF_THREAD Real (&tap)[3]) {
  const Plane plane = {0, channel};
  const int row = stencil.flipped != 0 ? stencil.taps.rows - 1 - i : i;
  const int column = stencil.flipped != 0 ? stencil.taps.columns - 1 - j : j;
  if (Formula::kTapValues < 1) return;
  tap[0] = load<Real>(buffers.at[kGains], stencil.gains.type,
                      offset_of(stencil.gains, plane, 0, row, column));
  if (Formula::kTapValues < 2) return;
  tap[1] = tap[2] = load<Real>(buffers.at[kShifts], stencil.shifts.type,
                               offset_of(stencil.shifts, plane, 0, row, column));
  if (Formula::kGated) tap[1] = stencil.slope_at_zero != 0 ? just_below(-tap[2]) : -tap[2];
}

template <class Real>
HF_FUNCTION Real load_bias(HF_CONSTANT Stencil& stencil, HF_THREAD const Buffers& buffers,
                           int64_t channel) {
  if (!present(stencil.biases)) return 0;
  return load<Real>(buffers.at[kBiases], stencil.biases.type, channel * stencil.biases.channel);
}

}  // namespace conv
}  // namespace halofuse
