// The geometry and the shared memory of the tuned kernel; strip.cuh describes its schedule.
#pragma once

#include "backends/cuda/launch.cuh"
#include "ops/ssim/pixels.h"

namespace halofuse::ssim {

using cuda::kWarpSize;

constexpr int kStripThreads = 256;

// The tensors that a strip streams through.
enum Stream : int32_t { kXStream, kYStream, kMaskStream, kGradXStream, kGradYStream, kStreams };

struct ByteStrides {
  int64_t image;
  int64_t channel;
  int32_t row;
  int32_t column;
  Element type;
};

// Half of a symmetric window, divided by its outer tap. Each filter then starts from an input as it
// is, which saves one instruction in eleven; `scale` undoes that for a filter along both axes.
struct UnitTaps {
  float outer_to_centre[6];
  float scale;

  template <int Radius>
  __device__ float add(int k, float value, float sum) const {
    const int from_edge = k <= Radius ? k : 2 * Radius - k;
    return from_edge == 0 ? value + sum : fmaf(outer_to_centre[from_edge], value, sum);
  }
};

// How a call is cut up. Its strips are laid end to end, each `strip_rows` long, and every block
// takes the next `share` rows of that line: one piece of each strip that they fall in. A strip may
// be padded to a whole number of shares, which spares each block the halos of a second piece.
struct StripGrid {
  int strips;  // across an image
  int channel_groups;
  int strip_rows;
  int share;
  int total_rows;
  int pieces;  // the most that a strip is cut into
  ByteStrides strides[kStreams];
  UnitTaps taps;
};

// The piece that a block is working on.
struct Strip {
  Plane plane;  // of its first channel
  int left;
  int top;
  int height;
};

// What each lane needs to move a row, which is the same in every warp.
struct Lanes {
  uint8_t* first[kStreams][kWarpSize];      // its first input pixel in row 0
  uint8_t* spread[kMaskStream][kWarpSize];  // for prefetching: between them, the whole row
  uint32_t live_inputs[kWarpSize];
  uint32_t live_owned[kWarpSize];
};

// `Channels` is 1 for planar images. For interleaved ones a strip holds all the channels of fewer
// pixels, in the order of memory, so that its loads and stores still coalesce.
// `Dense` images and gradients are float32, with no gaps along a row.
template <int Radius, int Channels, int Gradients, bool Masked, bool Dense>
struct StripShape {
  static constexpr int kRadius = Radius;
  static constexpr int kTaps = 2 * Radius + 1;
  static constexpr int kChannels = Channels;
  static constexpr int kGradients = Gradients;
  static constexpr bool kMasked = Masked;
  static constexpr bool kDense = Dense;
  static constexpr int kMoments = Masked ? 5 : 4;
  static constexpr int kSlopes = Gradients == 0 ? 0 : 2 + Gradients;

  static constexpr __host__ __device__ bool uses(int stream) {
    return stream == kMaskStream ? Masked : stream < kGradXStream + Gradients;
  }

  static constexpr int kThreads = kStripThreads;
  static constexpr int kRows = kThreads / kWarpSize;
  static constexpr int kBlocksPerMultiprocessor = 2;

  // Widths in pixels, and how far the inputs and the centres reach beyond the owned pixels.
  static constexpr int kCentreHalo = Gradients == 0 ? 0 : Radius;
  static constexpr int kInputHalo = kCentreHalo + Radius;
  static constexpr int kCentres = kThreads / Channels;
  static constexpr int kOwned = kCentres - 2 * kCentreHalo;
  static constexpr int kInputs = kOwned + 2 * kInputHalo;

  static constexpr int kMostInputRows = 2 * kThreads;
  static constexpr int kMostOwnedRows = kMostInputRows - 2 * kInputHalo;

  // A warp has this many lanes for each channel. To move a row to or from device memory, they take
  // neighbouring pixels and step along it; to filter it, each takes one run of pixels.
  static constexpr int kLanes = kWarpSize / Channels;
  static constexpr int kInputSteps = ceil_div(kInputs, kLanes);
  static constexpr int kOwnedSteps = ceil_div(kOwned, kLanes);
  static constexpr int kMomentRun = ceil_div(kCentres, kLanes);
  static constexpr int kSlopeRun = kMomentRun == 9 ? ceil_div(kOwned, kLanes) | 1 : kMomentRun;

  // Runs must start an odd number of pixels apart, or their lanes would read the same banks. So
  // runs of 8 get a gap between them, and runs of 9 need none.
  static constexpr bool kGapped = kMomentRun == 8;
  static_assert(kGapped ? kLanes % 8 == 0 : kMomentRun == 9);

  // Where a pixel's first channel is kept. slot(a + b) = slot(a) + slot(b) if a is a whole number
  // of runs or of steps, so in unrolled loops it is a lane's base plus a constant.
  static constexpr __host__ __device__ int slot(int pixel) {
    return (pixel + (kGapped ? pixel / 8 : 0)) * Channels;
  }
  // Lanes left over when the channels do not divide 32 filter one more run, of nothing in
  // particular. A branch around them would make the compiler hold a whole run's inputs at once.
  static constexpr int kPitch =
      slot(ceil_div(kWarpSize, Channels) * kMomentRun + 2 * Radius) + Channels;
  static_assert(kSlopeRun != 7 || (kLanes <= 8 && slot(8 * 7 + 2 * Radius) <= kPitch));
  static_assert(slot(kInputSteps * kLanes + 1) <= (kWarpSize % Channels == 0 ? 2 : 1) * kPitch);

  // One row of the batch. Its cells hold in turn the shifted (s, d) of the inputs as float2, the
  // moments filtered along the row, the slopes filtered down the columns, and the slopes filtered
  // along the row too.
  struct alignas(16) Row {
    float4 cells[kPitch];
    float mask[Masked ? kPitch : 1];
    float coverage[Masked ? kPitch : 1];
  };

  struct alignas(16) ChannelFacts {
    Shift<float> shift;
    Stabilisers<float> stabilisers;
    Weights<float> weights;
    float range;
  };

  // For a row of window centres: its weight in the value, and in the gradient.
  struct alignas(8) RowWeights {
    float value;
    float gradient;
  };

  // How many of the vertical filters also wait in shared memory during the row phase. Otherwise the
  // compiler would spill them to local memory, where the images push them out of L1. The plainest
  // shape nearly fits without, and only so do two of its blocks share a GeForce's 100 KB.
  static constexpr int kExcessState = greater((kMoments + kSlopes) * 2 * Radius - 60, 0);
  static constexpr bool kIsPlainest = Channels == 1 && Gradients == 1 && !Masked;
  static constexpr int kParked = kIsPlainest ? 0 : lesser(ceil_div(kExcessState, 2 * Radius), 2);

  // The vertical filters take 70 registers and a row's runs 36, so whatever else lasts from one
  // batch to the next waits here.
  struct Shared {
    Row rows[kRows];
    RowWeights row_weights[kMostInputRows];  // of the centres that each input row completes
    Total<float> half_dissimilarities[kThreads];
    Total<float> l1_sums[kThreads];
    float column_weights[kThreads];
    float earlier_masks[Masked ? Radius : 1][Masked ? kThreads : 1];  // the last batch's last rows
    float2 parked[kParked > 0 ? kParked* Radius : 1][kParked > 0 ? kThreads : 1];
    Lanes lanes;
    ChannelFacts channels[Channels];
    float samples[Channels][2 * kShiftSamples];
  };
};

}  // namespace halofuse::ssim
