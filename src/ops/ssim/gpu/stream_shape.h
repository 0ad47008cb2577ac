// The geometry and the shared memory of the streaming kernel; stream.h describes its schedule.
#pragma once

#include "ops/ssim/gpu/strip_tools.h"
#include "ops/ssim/guard.h"
#include "portable/cell.h"

namespace halofuse {
namespace ssim {

HF_CONSTEXPR int kMostStreamRadius = 7;

// The most window centres across a strip: a whole number of runs, whether of 3 or of 5.
HF_CONSTEXPR int kStreamColumns = 255;

// What a kernel writes beside the result. The last two also have a gradient, and take what trainers
// add to a reduced loss; only the last adjusts the luminance.
enum StreamOutput : int32_t {
  kOnlyResult,
  kWithDerivatives,
  kWithGradient,
  kWithExtras,
  kWithLuminance
};

// The slots up to kGradAdjusted are the tensors that a strip streams through.
HF_CONSTEXPR int kStreamTensors = kGradAdjusted + 1;

// What becomes of the windows' values. A loss map has an L1 part, or terms beside it.
enum StreamResult : int32_t { kNoResult, kSums, kPlainMap, kLossMap };

// One launch. It writes the gradient of x or of y, but not both, in the slot kGradX.
struct StreamPass {
  Problem<float> problem;
  ByteStrides tensors[kStreamTensors];
  EvenSplit rows;
  EvenSplit columns;  // of the image and its folded padding
  int32_t folded;     // the columns of padding, on each side, whose gradient is folded back
  float sign;         // -1 negates x - y, which turns the gradient of x into that of y

  // These follow from the problem, but would take several tests each in the main loop.
  StreamResult result;
  int32_t sums_l1;
  int32_t has_upstream_map;
  int32_t are_float32;  // both images
};

// Where a group's plane lies in a tensor, in bytes.
struct alignas(16) PlaneStrides {
  int64_t origin;
  int32_t row;
  int32_t column;
};

template <int Radius, bool Masked, StreamOutput Output>
struct StreamShape {
  static_assert(!Masked || Output != kWithLuminance, "there is no sixth moment");

  enum : int32_t {
    kRadius = Radius,
    kTaps = 2 * Radius + 1,
    kMasked = Masked,
    kOutput = Output,
    kHasGradient = Output >= kWithGradient,
    kHasExtras = Output >= kWithExtras,
    kAdjustsLuminance = Output == kWithLuminance,
    kHasDerivatives = Output == kWithDerivatives,

    // The fifth moment is that of a mask that hides pixels, or of the adjusted image less y.
    kHasFifth = Masked || kAdjustsLuminance,
    kMoments = 4 + kHasFifth,
    kSlopes = kHasGradient ? 3 + kAdjustsLuminance : 0,

    // A pixel's gradient needs the centres within the radius, and a centre the inputs within it.
    kCentreHalo = kHasGradient ? Radius : 0,
    kInputHalo = kCentreHalo + Radius,

    // The rows of a batch, and so also the length of a run: as many as shared memory holds.
    kRows = kHasFifth ? 3 : 5,

    // Inputs that wait a batch in registers would make this kernel spill, which costs more than
    // the latency that they hide.
    kFetchesAhead = Output != kWithExtras,

    // A loss map needs |x - y| some rows after it was staged. Under a small window it can wait in
    // registers, which is quicker than reading the pixels again.
    kKeepsDistances = !kHasGradient && Radius <= 2,

    // With pitches of 16 n + 1, the run of thread t starts in bank t.
    kPitch = 257,
    kStagedPitch = 273,

    // The vertical filters' state decides how many groups have room in a core's registers.
    kState = (kMoments + kSlopes) * 2 * Radius,
    kGroupsPerCore = kState <= (kHasGradient ? 14 : 24) ? 3 : (kState <= 84 ? 2 : 1),
  };

  struct alignas(8) Staged {
    float sum;
    float difference;
  };

  // Whatever is the same for every thread waits here too, to spare registers.
  struct Shared {
    // In turn: the moments filtered along the rows, the slopes filtered down the columns, and the
    // slopes filtered along the rows too.
    Cell<float, 4> cells[kRows * kPitch + 2 * Radius];
    PlaneStrides planes[kStreamTensors];
    Staged staged[kRows * kStagedPitch];
    Shift<float> shift;
    Stabilisers<float> stabilisers;
    Weights<float> weights;
    Guard<float> guard;
    float range;
    float inverse_range;
    int edges[2];  // the columns of the image's first and last pixels, or -1 if the strip lacks one
    float folded_taps[kRows * kTaps];
    float staged_fifth[kHasFifth ? kRows * kStagedPitch : 1];
    float fifth_cells[kHasFifth ? kRows * kPitch + 2 * Radius : 1];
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

}  // namespace ssim
}  // namespace halofuse
