// The constants of one tuned kernel; strip_layout.h explains them.
#pragma once

#include "backends/cuda/intrinsics.cuh"
#include "ops/similarity/cuda/strip_layout.h"

namespace halofuse::similarity {

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

template <int Radius>
__device__ __forceinline__ float add_tap(const UnitTaps& taps, int k, float value, float sum) {
  const int from_edge = k <= Radius ? k : 2 * Radius - k;
  return from_edge == 0 ? value + sum : fmaf(taps.outer_to_centre[from_edge], value, sum);
}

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

// With `UpstreamMap` the gradient is that of a map, and there is no result. Beside what NoFacts
// lists, `Facts` has the number of row groups, and says whether the last group of
// channels is `ragged`; `spacings` has the bits of kSpacingBits.
template <int Radius, int Channels, int Gradients, MaskRole Mask, bool SideBySide, bool UpstreamMap,
          bool Composites, class Facts>
struct StripShape {
  using Known = Facts;
  using Calls = Serves<Mask == kHides, false, UpstreamMap, Gradients, Known, Composites>;
  static constexpr StripGeometry geometry() {
    return {Radius, Channels, Gradients, Mask, SideBySide};
  }

  static constexpr int kRadius = Radius;
  static constexpr int kTaps = 2 * Radius + 1;
  static constexpr int kChannels = Channels;
  static constexpr int kGradients = Gradients;
  static constexpr MaskRole kMask = Mask;
  static constexpr bool kMasked = Mask == kHides;
  static constexpr bool kScalesCentres = Mask == kHides || Mask == kWeighs;
  static constexpr bool kComposites = Composites;
  static constexpr bool kUpstreamMap = UpstreamMap;
  static_assert(!UpstreamMap || (Channels == 1 && Gradients == 1 && !kMasked));
  static constexpr bool kSideBySide = SideBySide;
  static_assert(!SideBySide || (Channels == 1 && Mask == kNoMask && !UpstreamMap && !Composites));
  static constexpr int kSegments = SideBySide ? kMostSegments : Channels;
  static constexpr int kMoments = kMasked ? 5 : 4;
  static constexpr int kSlopes = Gradients == 0 ? 0 : 2 + Gradients;

  static __device__ Element type_of(Stream stream) {
    const Recipe recipe = Calls::known_recipe();
    const Element thirds[] = {kAbsent, Known::mask(), Known::multiplier(), Known::pixel_weight(),
                              recipe.mask};
    const Element types[kStreams] = {
        Known::x(),          Known::y(),      thirds[Mask],    recipe.alpha,
        recipe.target_alpha, Known::grad_x(), Known::grad_y(), kFloat32};
    return types[stream];
  }

  static __device__ bool uses(int stream) {
    if (stream == kUpstreamStream) return UpstreamMap;
    if (stream == kAlphaStream || stream == kTargetAlphaStream)
      return Composites && type_of(static_cast<Stream>(stream)) != kAbsent;
    return stream == kMaskStream ? Mask != kNoMask : stream < kGradXStream + Gradients;
  }

  static __device__ bool loads(int load) {
    return load < kGradXStream ? uses(load) : channel_of(load) < Calls::known_recipe().mixed;
  }

  // Pixels that wait while the slopes are filtered take registers, which compositing lacks; those
  // that are loaded afterwards must be waited for. Where x has only two companions, they still fit.
  static __device__ bool loads_late(int load) {
    int count = 0;
    HF_UNROLL
    for (int each = 0; each < kLoads; ++each) count += loads(each) ? 1 : 0;
    return Composites && (load == kXStream || count > 3);
  }

  static __device__ float mixing(const Problem<float>& problem) {
    return Known::pooled() ? problem.mixing : 1;
  }

  static __device__ bool reflects() { return Known::border() == kReflect; }

  static constexpr int kCentreHalo = geometry().centre_halo();
  static constexpr int kInputHalo = geometry().input_halo();
  static constexpr int kCentres = geometry().centres();
  static constexpr int kInputs = kCentres + 2 * Radius;
  static constexpr int kStride = geometry().stride();
  static constexpr int kInset = geometry().inset();
  static constexpr int kOutputs = geometry().outputs();

  static constexpr int kLanes = geometry().lanes();
  static constexpr int kInputSteps = ceil_div(kInputs, kLanes);
  static constexpr int kOutputSteps = ceil_div(kOutputs, kLanes);
  static constexpr int kMomentRun = geometry().run();
  static constexpr int kSlopeRun = kMomentRun == 9 ? ceil_div(kOutputs, kLanes) | 1 : kMomentRun;
  static_assert(kMomentRun == 8 ? kLanes % 8 == 0 : kMomentRun == 9);

  // Where a set of steps keeps one. No two share a byte but the first: CUDA 13.0's assembler
  // unpacks a byte's bits into predicates together, and when it does so again for want of
  // predicates it may take them from the first byte, so that a lane loads what is not its own.
  static constexpr int bit_of_step(int step) {
    return kInputSteps <= 9 || step < 8 ? step : 8 * (step - 7);
  }
  static_assert(kInputSteps <= 11);

  static constexpr int slot(int pixel) { return geometry().slot(pixel); }
  static constexpr int centre_slot(int centre) { return slot(centre + kMomentRun); }

  static constexpr int kPitch = geometry().pitch();
  static_assert(kSlopeRun != 7 || (kLanes <= 8 && centre_slot(8 * 7 + 2 * Radius) <= kPitch));
  static_assert(centre_slot(kInputSteps * kLanes + 1 - Radius) <=
                (kWarpSize % Channels == 0 ? 2 : 1) * kPitch);

  // One row of a batch. Its cells hold in turn the shifted (s, d) of the inputs as float2, the
  // moments filtered along the row, the slopes filtered down the columns, and the slopes filtered
  // along the row too. Beside other planes, a column with no windows reads a last cell of zeros.
  struct alignas(16) Row {
    float4 cells[kPitch + (SideBySide ? 1 : 0)];
    float mask[geometry().centre_masks()];
    float coverage[geometry().coverages()];
  };

  struct Shared : StripNotes<SideBySide> {
    Row rows[2 * kMostRowGroups * kBatchRows];  // batch after batch
  };
  static_assert(sizeof(Shared) == geometry().shared_bytes(kMostRowGroups));
};

}  // namespace halofuse::similarity
