// One launch of the tile kernel. SSIM and its gradient are the chain
//
//     images -> filter each axis -> evaluate -> adjoint of each axis -> gradients
//
// and a pass runs any stretch of it that involves only the columns and the rows. With a small
// window one pass runs it all. When the halos outgrow shared memory, or there is a third axis,
// several passes hand their fields on through workspace; one that works along the slices is given
// the problem with slices and rows swapped.
#pragma once

#include "ops/ssim/pixels.h"

namespace halofuse {
namespace ssim {

// A tile owns `owned` positions. Around them lie `adjoint` more window centres on each side, and
// around those `forward` more inputs. Each radius is 0 if the pass does not apply that filter.
struct TileAxis {
  int32_t owned;
  int32_t forward;
  int32_t adjoint;
};

enum Stage : int32_t { kImages, kMoments, kSlopes, kOutputs };

struct TileShape {
  TileAxis rows;
  TileAxis columns;
  Stage from;
  Stage to;
};

HF_FUNCTION constexpr int centres_of(TileAxis axis) { return axis.owned + 2 * axis.adjoint; }
HF_FUNCTION constexpr int inputs_of(TileAxis axis) { return centres_of(axis) + 2 * axis.forward; }
HF_FUNCTION constexpr int pitch_of(TileShape shape) { return inputs_of(shape.columns) | 1; }
HF_FUNCTION constexpr bool evaluates(TileShape shape) {
  return shape.from <= kMoments && shape.to >= kSlopes;
}

template <class Real>
struct Pass {
  Problem<Real> problem;
  TileShape shape;
  int32_t stack;  // how many tiles, one below another, a group works through
  int32_t stacks_down;
  int32_t stacks_across;
  // A volume goes through its passes a slab at a time, to bound the workspace.
  Span slices;     // that the pass works on
  Span rows;       // that it owns
  Span held_rows;  // that its source has
  int64_t first_partial;
  Layout fields;  // of one field in kFieldsIn or kFieldsOut
  int64_t first_field;
  int64_t field_stride;
};

// How many moments a kernel filters.
enum TileFields : int32_t { kPlainFields = 4, kMaskedFields, kAdjustedFields };

// The later kinds serve with or without a mask and a trainer's extras. The plain one has no code
// for them, whose registers would cost a volume an eighth more time.
template <int Fields>
using TileCalls =
    Serves<(Fields > kPlainFields), (Fields > kPlainFields), true, (Fields > kPlainFields ? 3 : 2)>;

// A kernel takes its shape from one of these two. Constants remove a third of its instructions.
struct PlannedShape {
  static HF_FUNCTION TileShape of(HF_CONSTANT TileShape& planned) {
    return {{planned.rows.owned, planned.rows.forward, planned.rows.adjoint},
            {planned.columns.owned, planned.columns.forward, planned.columns.adjoint},
            planned.from,
            planned.to};
  }
};

// The largest tiles that fit, for the three passes of a plain float32 volume with a gradient
// and a window of 11.
template <Stage From>
struct DefaultVolumeShape {
  static HF_FUNCTION TileShape of(HF_CONSTANT TileShape& /*planned*/) {
    if (From == kImages) return {{35, 5, 0}, {35, 5, 0}, kImages, kMoments};
    if (From == kMoments) return {{39, 5, 5}, {32, 0, 0}, kMoments, kSlopes};
    return {{35, 0, 5}, {35, 0, 5}, kSlopes, kOutputs};
  }
};

}  // namespace ssim
}  // namespace halofuse
