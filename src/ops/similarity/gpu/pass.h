// One launch of the tile kernel. SSIM and its gradient are the chain
//
//     images -> filter each axis -> evaluate -> adjoint of each axis -> gradients
//
// and a pass runs a stretch of it. With a small window one pass runs it all. When the halos outgrow
// shared memory, several hand their fields on through workspace.
#pragma once

#include "ops/similarity/pixels.h"

namespace halofuse {
namespace similarity {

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
  Layout fields;  // of one field in kFieldsIn or kFieldsOut
  int64_t field_stride;
};

// How many moments a kernel filters.
enum TileFields : int32_t { kPlainFields = 4, kMaskedFields, kAdjustedFields };

// The later kinds serve with or without a mask and a trainer's extras, and the plain one has no
// code for them.
template <int Fields, class Known, bool Composites>
using TileCalls = Serves<(Fields > kPlainFields), (Fields > kPlainFields), true,
                         (Fields > kPlainFields ? 3 : 2), Known, Composites>;

// A kernel is compiled for its stages and radii. Its tile is chosen for the image's size.
template <class Known>
HF_FUNCTION TileShape known_shape(HF_CONSTANT TileShape& planned) {
  return {{planned.rows.owned, Known::forward_down(), Known::adjoint_down()},
          {planned.columns.owned, Known::forward_along(), Known::adjoint_along()},
          Stage(Known::from()),
          Stage(Known::to())};
}

}  // namespace similarity
}  // namespace halofuse
