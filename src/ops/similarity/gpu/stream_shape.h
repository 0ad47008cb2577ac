// The geometry and the shared memory of the streaming kernel; stream.h describes its schedule.
#pragma once

#include "ops/similarity/gpu/strip_tools.h"
#include "ops/similarity/guard.h"
#include "portable/cell.h"

namespace halofuse {
namespace similarity {

// Beyond it the vertical filters' state would not fit in a thread's registers.
template <class Real>
HF_FUNCTION constexpr int most_stream_radius() {
  return sizeof(Real) == 4 ? 12 : 6;
}

// The most window centres across a strip: a whole number of runs, whether of 3 or of 5.
HF_CONSTEXPR int kStreamColumns = 255;

// What a kernel writes beside the result.
enum StreamOutput : int32_t { kOnlyResult, kWithDerivatives, kWithGradient };

// What the fifth moment is of, if there is one: a mask that hides pixels, or the adjusted image
// less y, which adjusts the luminance.
enum FifthMoment : int32_t { kNoFifth, kOfMask, kOfAdjusted };

// The slots up to kGradAdjusted are the tensors that a strip streams through.
HF_CONSTEXPR int kStreamTensors = kGradAdjusted + 1;

// What becomes of the windows' values. A loss has an L1 part, or terms beside it.
enum StreamResult : int32_t { kNoResult, kSums, kLossSums, kPlainMap, kLossMap };

// One launch. It writes the gradient of x or of y, but not both, in the slot kGradX.
template <class Real>
struct StreamPass {
  Problem<Real> problem;
  ByteStrides tensors[kStreamTensors];
  EvenSplit rows;
  EvenSplit columns;  // of the image and its folded padding
  int32_t folded;     // the columns of padding, on each side, whose gradient is folded back
  Real sign;          // -1 negates x - y, which turns the gradient of x into that of y
};

// Where a group's plane lies in a tensor, in bytes.
struct alignas(16) PlaneStrides {
  int64_t origin;
  int32_t row;
  int32_t column;
};

// The host chooses a call's pieces by these three.
HF_FUNCTION constexpr int stream_slopes(StreamOutput output, FifthMoment fifth) {
  return output != kWithGradient ? 0 : (fifth == kOfAdjusted ? 4 : 3);
}

// The rows of a batch, and so also the length of a run: as many as shared memory holds.
template <class Real>
HF_FUNCTION constexpr int stream_rows(int radius, FifthMoment fifth) {
  return sizeof(Real) == 8 || fifth != kNoFifth || radius > 9 ? 3 : 5;
}

// The vertical filters' state decides how many groups have room in a core's registers.
template <class Real>
HF_FUNCTION constexpr int stream_groups_per_core(int radius, StreamOutput output,
                                                 FifthMoment fifth) {
  const int state = (4 + (fifth != kNoFifth ? 1 : 0) + stream_slopes(output, fifth)) * 2 * radius *
                    int(sizeof(Real) / 4);
  return state <= (output == kWithGradient ? 14 : 24) ? 3 : (state <= 84 ? 2 : 1);
}

// `Extras` says that the call has some of what trainers add to the loss. `Facts` has the type of
// each tensor, the border, the StreamResult, and whether the call `is_map`.
template <class Number, int Radius, StreamOutput Output, FifthMoment Fifth, bool Extras,
          bool Composites, class Facts>
struct StreamShape {
  using Real = Number;
  using Known = Facts;
  using Calls = Serves<Fifth == kOfMask, Extras, true, 3, Facts, Composites>;

  enum : int32_t {
    kRadius = Radius,
    kTaps = 2 * Radius + 1,
    kMasked = Fifth == kOfMask,
    kAdjustsLuminance = Fifth == kOfAdjusted,
    kHasFifth = Fifth != kNoFifth,
    kHasExtras = Extras,
    kComposites = Composites,
    kHasGradient = Output == kWithGradient,
    kHasDerivatives = Output == kWithDerivatives,

    kMoments = 4 + kHasFifth,
    kSlopes = stream_slopes(Output, Fifth),

    // A pixel's gradient needs the centres within the radius, and a centre the inputs within it.
    kCentreHalo = kHasGradient ? Radius : 0,
    kInputHalo = kCentreHalo + Radius,

    kRows = stream_rows<Real>(Radius, Fifth),
    kGroupsPerCore = stream_groups_per_core<Real>(Radius, Output, Fifth),

    // Inputs that wait a batch in registers would make this kernel spill, which costs more than
    // the latency that they hide.
    kFetchesAhead =
        !Extras || !kHasGradient || kAdjustsLuminance || Radius < 5 || kGroupsPerCore == 1,

    // A loss map needs |x - y| some rows after it was staged. Under a small window it can wait in
    // registers, which is quicker than reading the pixels again.
    kKeepsDistances = !kHasGradient && !Extras && Radius <= 2,

    // With pitches of 16 n + 1, the run of thread t starts in bank t.
    kPitch = 257,
    kStagedPitch = Radius <= 9 ? 273 : 289,
  };

  // kAbsent for a tensor that the pass does not stream through.
  static HF_FUNCTION Element type_of(Slot slot) {
    switch (slot) {
      case kX: return Known::x();
      case kY: return Known::y();
      case kMask: return Fifth == kOfMask ? Known::mask() : Known::multiplier();
      case kUpstream: return Known::upstream();
      case kResult: return Known::map();
      case kL1Term: return Known::l1_map();
      case kSsimTerm: return Known::ssim_map();
      case kGradX: return Known::gradient();
      case kPixelWeight: return Known::pixel_weight();
      case kAdjusted: return Known::adjusted();
      case kErrorMap: return Known::error_map();
      case kGradWeight: return Known::grad_weight();
      case kGradAdjusted: return Known::grad_adjusted();
      default: return kAbsent;
    }
  }

  static HF_FUNCTION Border border() { return Border(Known::border()); }
  static HF_FUNCTION StreamResult result() { return StreamResult(Known::result()); }

  struct alignas(2 * sizeof(Real)) Staged {
    Real sum;
    Real difference;
  };

  // Whatever is the same for every thread waits here too, to spare registers.
  struct Shared {
    // In turn: the moments filtered along the rows, the slopes filtered down the columns, and the
    // slopes filtered along the rows too.
    Cell<Real, 4> cells[kRows * kPitch + 2 * Radius];
    PlaneStrides planes[kStreamTensors];
    Staged staged[kRows * kStagedPitch];
    Shift<Real> shift;
    Stabilisers<Real> stabilisers;
    Weights<Real> weights;
    Guard<Real> guard;
    Real range;
    Real inverse_range;
    int edges[2];  // the columns of the image's first and last pixels, or -1 if the strip lacks one
    Real folded_taps[kRows * kTaps];
    Real staged_fifth[kHasFifth ? kRows * kStagedPitch : 1];
    Real fifth_cells[kHasFifth ? kRows * kPitch + 2 * Radius : 1];
  };

  // Where a position of the batch is kept. Columns count from the strip's first centre.
  static HF_FUNCTION int cell_at(int row, int column) { return row * kPitch + column + Radius; }
  static HF_FUNCTION int staged_at(int row, int column) {
    return row * kStagedPitch + column + Radius;
  }
};

// The part of a plane that a group works on.
struct StreamStrip {
  Plane plane;
  Span rows;  // that it owns
  Span columns;
  int left;   // the column of its first centre
  int width;  // its centres, in whole runs; the threads from here on only load the side halos
};

}  // namespace similarity
}  // namespace halofuse
