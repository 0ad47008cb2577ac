// The geometry and the shared memory of the tuned kernel; strip.cuh describes its schedule.
#pragma once

#include "backends/cuda/countdown.cuh"
#include "backends/cuda/divisor.h"
#include "ops/ssim/gpu/strip_tools.h"
#include "ops/ssim/guard.h"
#include "ops/ssim/unit_taps.h"

namespace halofuse::ssim {

using cuda::kWarpSize;

constexpr int kStripColumns = 256;
constexpr int kColumnWarps = kStripColumns / kWarpSize;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

// A block has a thread for each column, and crews of row warps: two, unless the device lacks the
// shared memory. A crew has a warp for each row of a batch, and two batches under way.
constexpr int kBatchRows = 4;
constexpr int kCrewThreads = kBatchRows * kWarpSize;
constexpr int kMostCrews = 2;
constexpr int kMostWarps = (kStripColumns + kMostCrews * kCrewThreads) / kWarpSize;

// After one for each crew.
enum Barrier : int32_t { kBlockBarrier = kMostCrews, kColumnsBarrier, kFirstTeamBarrier };

// Of a block, which has a bit for each.
constexpr int kMostPieces = 32;

// Of planes side by side. Each has a warp of column threads to add up its sums.
constexpr int kMostSegments = kColumnWarps;

// The tensors that a strip streams through.
enum Stream : int32_t {
  kXStream,
  kYStream,
  kMaskStream,
  kGradXStream,
  kGradYStream,
  kUpstreamStream,
  kStreams
};

template <int Radius>
__device__ __forceinline__ float add_tap(const UnitTaps& taps, int k, float value, float sum) {
  const int from_edge = k <= Radius ? k : 2 * Radius - k;
  return from_edge == 0 ? value + sum : fmaf(taps.outer_to_centre[from_edge], value, sum);
}

// How a call is cut up. Its strips are laid end to end, each padded to `strip_rows`, and every
// block takes the next `chunk_rows` rows of that line: one piece of each strip that they fall in.
struct StripGrid {
  int width;      // of an image; or of all the planes side by side, with their padding between them
  Divisor pitch;  // from one of those to the next
  int planes;     // how many they are
  int plane_stride;  // and how many elements apart in memory
  Divisor strips;    // across that width
  Divisor channel_groups;
  Divisor strip_rows;
  Divisor chunk_rows;
  int total_rows;
  int pieces;  // the most that a strip is cut into
  int crews;
  ByteStrides strides[kStreams];
  UnitTaps taps;
  cuda::Countdowns countdowns;  // of each result's partial sums; or else a later launch adds those
};

// The piece that a block is working on.
struct Strip {
  Plane plane;  // of its first channel
  int left;     // the column of its first centre
  Span owned;   // the columns that it answers for, counted from `left`
  int top;
  int height;
  int piece;     // how many of its strip come before it
  uint32_t bit;  // which stands for it among its block's
};

// Which partial sums a segment of a piece writes: its own, and zeros for any pieces and strips that
// its plane lacks.
struct SumPlace {
  unsigned plane;
  unsigned result;
  int first;  // of its plane's
  int count;
  float range;
};

struct alignas(16) ColumnSums {
  Pair<float> doubts;
  float dissimilarity;
};

// `Channels` is 1 for planar images. For interleaved ones a strip holds all the channels of fewer
// pixels, in the order of memory, so that its loads and stores still coalesce.
// `X` and `Y` are the types of the images and their gradients, and `M` is the mask's. A tensor
// whose type is given has no gaps along a row; otherwise its type and strides are left to run time.
// With `UpstreamMap` the gradient is that of a map, and there is no result. With `SideBySide` the
// strips cut across all the planes, so that only the last is partly empty; the images and the
// gradient then have the same strides.
template <int Radius, int Channels, int Gradients, bool Masked, Element X = kAbsent,
          Element Y = kAbsent, Element M = kAbsent, bool UpstreamMap = false,
          bool SideBySide = false>
struct StripShape {
  using Calls = Serves<Masked, false, UpstreamMap, Gradients, X, Y>;
  static constexpr int kRadius = Radius;
  static constexpr int kTaps = 2 * Radius + 1;
  static constexpr int kChannels = Channels;
  static constexpr int kGradients = Gradients;
  static constexpr bool kMasked = Masked;
  static constexpr bool kUpstreamMap = UpstreamMap;
  static_assert(!UpstreamMap || (Channels == 1 && Gradients == 1 && !Masked));
  static constexpr bool kSideBySide = SideBySide;
  static_assert(!SideBySide || (Channels == 1 && !Masked && !UpstreamMap && X == Y));
  static constexpr int kSegments = SideBySide ? kMostSegments : Channels;
  static constexpr int kMoments = Masked ? 5 : 4;
  static constexpr int kSlopes = Gradients == 0 ? 0 : 2 + Gradients;

  static constexpr __host__ __device__ bool uses(int stream) {
    if (stream == kUpstreamStream) return UpstreamMap;
    return stream == kMaskStream ? Masked : stream < kGradXStream + Gradients;
  }

  static constexpr __host__ __device__ Element known_type(int stream) {
    if (stream == kUpstreamStream) return kAbsent;
    if (stream == kMaskStream) return M;
    if (stream == kXStream || stream == kGradXStream) return X;
    return Y;
  }

  // A pixel's gradient needs the centres within the radius, and a centre the inputs within it.
  static constexpr int kCentreHalo = Gradients == 0 ? 0 : Radius;
  static constexpr int kInputHalo = kCentreHalo + Radius;
  static constexpr int kCentres = kStripColumns / Channels;
  static constexpr int kInputs = kCentres + 2 * Radius;
  static constexpr int kStride = kCentres - 2 * kCentreHalo;

  // At an edge of the image a strip needs no halo of centres, and can own pixels there instead: so
  // one planar strip takes a 256-pixel crop. Narrower strips would pay for it with longer runs.
  static constexpr int kInset = Channels == 1 ? 0 : kCentreHalo;
  static constexpr int kOutputs = kCentres - 2 * kInset;

  static constexpr __host__ __device__ int strips_across(int width) {
    return 1 + ceil_div(max(width - kOutputs, 0), kStride);
  }

  // A warp has this many lanes for each channel. To move a row to or from device memory, they take
  // neighbouring pixels and step along it; to filter it, each takes one run of pixels.
  static constexpr int kLanes = kWarpSize / Channels;
  static constexpr int kInputSteps = ceil_div(kInputs, kLanes);
  static constexpr int kOutputSteps = ceil_div(kOutputs, kLanes);
  static constexpr int kMomentRun = ceil_div(kCentres, kLanes);
  static constexpr int kSlopeRun = kMomentRun == 9 ? ceil_div(kOutputs, kLanes) | 1 : kMomentRun;

  // Runs must start an odd number of pixels apart, or their lanes would read the same banks. So
  // runs of 8 get a gap between them, and runs of 9 need none.
  static constexpr bool kGapped = kMomentRun == 8;
  static_assert(kGapped ? kLanes % 8 == 0 : kMomentRun == 9);

  // Where a pixel's first channel is kept. slot(a + b) = slot(a) + slot(b) if a is a whole number
  // of runs or of steps, so in unrolled loops it is a lane's base plus a constant.
  static constexpr __host__ __device__ int slot(int pixel) {
    return (pixel + (kGapped ? pixel / 8 : 0)) * Channels;
  }

  // A run's worth of cells comes before the first centre, to hold the padding of the slopes.
  static constexpr __host__ __device__ int centre_slot(int centre) {
    return slot(centre + kMomentRun);
  }

  // Lanes left over when the channels do not divide 32 filter one more run, of nothing in
  // particular. A branch around them would make the compiler hold a whole run's inputs at once.
  static constexpr int kPitch =
      centre_slot(ceil_div(kWarpSize, Channels) * kMomentRun + kInset + Radius);
  static_assert(kSlopeRun != 7 || (kLanes <= 8 && centre_slot(8 * 7 + 2 * Radius) <= kPitch));
  static_assert(centre_slot(kInputSteps * kLanes + 1 - Radius) <=
                (kWarpSize % Channels == 0 ? 2 : 1) * kPitch);

  // One row of a batch. Its cells hold in turn the shifted (s, d) of the inputs as float2, the
  // moments filtered along the row, the slopes filtered down the columns, and the slopes filtered
  // along the row too. Beside other planes, a column with no windows reads a last cell of zeros.
  struct alignas(16) Row {
    float4 cells[kPitch + (SideBySide ? 1 : 0)];
    float mask[Masked ? kPitch : 1];
    float coverage[Masked ? kPitch : 1];
  };

  // What a pixel needs to know of its plane, and what a window does.
  struct alignas(16) PixelFacts {
    Shift<float> shift;
    float l1_weight;
    float range;
  };

  struct alignas(16) Facts : PixelFacts {
    Stabilisers<float> stabilisers;
    float ssim_weight;
    float doubt_of_samples;
  };

  struct Shared {
    Facts facts[kSegments];
    PixelFacts facts_of_inputs[SideBySide ? kInputSteps * kWarpSize : 1];
    SumPlace sum_places[kSegments];
    Guard<float> guards[kSegments];
    ColumnSums column_sums[kStripColumns];
    RunningSum l1_sums[kMostCrews * kBatchRows][(SideBySide ? kInputSteps : 1) * kWarpSize];
    uint32_t doubted_pieces[kSegments];
    Pair<float> team_sums[kMostWarps];
    Row rows[2 * kMostCrews * kBatchRows];  // batch after batch
  };

  static constexpr int shared_bytes(int crews) {
    return sizeof(Shared) - 2 * kBatchRows * sizeof(Row) * (kMostCrews - crews);
  }
};

}  // namespace halofuse::ssim
