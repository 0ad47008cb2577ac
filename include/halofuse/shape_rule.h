// How the shape of an output follows from that of an operator's first input. A plan is for one
// shape, but its rule holds for every shape of that rank: a compiler whose sizes are symbols can
// apply the rule to those.
#pragma once

#include <cstdint>
#include <vector>

#include "halofuse/tensor.h"

namespace halofuse {

/// A size of `(input[axis] + offset) / divisor`, rounded down; or just `offset` if there is no
/// axis.
struct SizeRule {
  static constexpr int kNoAxis = -1;

  int axis = kNoAxis;
  std::int64_t offset = 0;
  std::int64_t divisor = 1;
};

/// One for each axis of the output.
using ShapeRule = std::vector<SizeRule>;

/// The rule of an output that has the shape of its input.
ShapeRule same_shape(int rank);

Dims shape_by(const ShapeRule& rule, const Dims& input);

}  // namespace halofuse
