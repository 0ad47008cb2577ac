// One pass of a depthwise convolution with a stride or a dilation, or of one that the tuned
// stencils do not serve. A product would waste all but one row of each of its tiles on it.
//
// As with a stencil (see stencil.h), a filter sums over the taps and writes the target, and a
// correlation sums over the positions and reads it. A correlation with no taps leaves only each
// channel's total, which is the gradient of any layer's bias.
#pragma once

#include "ops/conv/axis.h"
#include "ops/conv/stencil.h"

namespace halofuse {
namespace conv {

// Tiles grow with the stride, and so would coordinates that overhang an image.
HF_CONSTEXPR int kLongestChannelwiseStride = 16;

// Buffers, here and in a product.
enum GeneralSlot : int32_t { kSource, kFactors, kTargetBiases, kTarget, kPartSums };

struct Channelwise {
  int64_t images;
  int64_t channels;
  Axis rows;
  Axis columns;
  Layout source;
  Layout factors;
  Layout biases;
  Layout target;
  int64_t parts;  // that share out the positions
};

HF_FUNCTION int64_t tap_count(HF_CONSTANT Channelwise& pass) {
  return int64_t(pass.rows.taps) * pass.columns.taps;
}

// Each part of a correlation writes (channels, taps) sums, and then the channels' totals.
HF_FUNCTION int64_t start_of_totals(HF_CONSTANT Channelwise& pass) {
  return pass.channels * tap_count(pass);
}

HF_FUNCTION int64_t part_size(HF_CONSTANT Channelwise& pass) {
  return start_of_totals(pass) + pass.channels;
}

}  // namespace conv
}  // namespace halofuse
