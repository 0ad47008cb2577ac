// The geometry and the shared memory of the exact routine; walk.h describes its schedule.
#pragma once

#include "ops/similarity/exact/ssim_score.h"
#include "ops/similarity/pixels.h"
#include "portable/cell.h"

namespace halofuse {
namespace similarity {
namespace exact {

// Where the taps allow it, this many neighbouring windows share an anchor: the second one's centre.
HF_CONSTEXPR int kSharedRun = 4;

template <class Real>
HF_FUNCTION bool can_share_anchors(HF_CONSTANT Problem<Real>& problem) {
  if (problem.radius < 2 || present(problem.mask) || problem.adjusts_luminance != 0) return false;
  for (int i = 0; i < kSharedRun; ++i) {
    if (problem.window.rows.taps[problem.radius + 1 - i] < Real(1) / 64) return false;
  }
  return true;
}

// `Run` is kSharedRun, or 1 if each filter must look for its heaviest input. A `Radius` of 0 leaves
// that to run time. A row has `Columns` cells, for the lanes' own columns
// and for the radius on either side of each plane. A shape with a trainer's extras also serves
// derivatives and MS-SSIM's recount.
template <class Number, class Served, int Run, int Radius, int Lanes,
          int Columns = Lanes + (Radius > 0 ? 2 * Radius : kMaxWindow - 1)>
struct Shape {
  using Real = Number;
  using Calls = Served;
  static_assert(Run == 1 || !Calls::kMasked, "a shared anchor might be hidden");

  enum : int32_t {
    kRun = Run,
    kRadius = Radius,
    kMasked = Calls::kMasked,
    kImages = Calls::kImages,
    kLanes = Lanes,
    kColumns = Columns,
    kHasExtras = Calls::kExtras,
    kAdjustsLuminance = kHasExtras && kMasked,

    // Pixels that are read together. If they are all that a batch needs, they stay in registers,
    // and so do their unfinished gradients.
    kChunk = Radius > 0 ? 2 * Radius + Run : 4,
    kKeepsInputs = Radius > 0,

    // A pitch of 8 n + 1 spreads runs over the banks.
    kFields = 4 + kMasked + kAdjustsLuminance,
    kPitch = ceil_div(Columns - 1, 8) * 8 + 1,

    kPending =
        kKeepsInputs ? 1 : (kSharedBytes - 16) / int(sizeof(Real)) - (Run * kFields + 2) * kPitch,
  };

  // Each array holds in turn what belongs to the columns, and to the windows. Cells beyond the
  // image are black, but while they hold the moments of padding that repeats pixels.
  struct Shared {
    Cell<Real, kFields> cells[Run * kPitch];  // moments; then slopes and terms
    Cell<Real, 2> anchors[kPitch];            // and at the end, the lanes' sums
    Real pending[kPending];                   // unfinished gradients: (ring of rows, owned column)
  };

  static HF_FUNCTION constexpr int ring_rows(int radius) { return 2 * radius + Run; }

  // How many columns a piece may own, in all its planes.
  static HF_FUNCTION constexpr int most_owned(int radius) {
    return kKeepsInputs ? Lanes : kPending / ring_rows(radius);
  }
};

// What a team of lanes works on: a rectangle of one plane, or several planes whole, side by side.
struct Piece {
  int64_t first_plane;
  int planes;
  Span rows;
  Span columns;
};

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
