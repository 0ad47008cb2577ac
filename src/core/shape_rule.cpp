#include "halofuse/shape_rule.h"

namespace halofuse {

ShapeRule same_shape(int rank) {
  ShapeRule rule(rank);
  for (int axis = 0; axis < rank; ++axis) rule[axis].axis = axis;
  return rule;
}

Dims shape_by(const ShapeRule& rule, const Dims& input) {
  Dims shape;
  for (const auto& [axis, offset, divisor] : rule) {
    shape.push_back(axis == SizeRule::kNoAxis ? offset : (input[axis] + offset) / divisor);
  }
  return shape;
}

}  // namespace halofuse
