// Plans a walk (see portable/walk.h).
#pragma once

#include <span>

#include "halofuse/tensor.h"
#include "portable/walk.h"

namespace halofuse {

// A view of at most kWalkRank axes, with its strides in the view's own order; or an absent operand.
Operand operand_of(const InputView* view);

// Orders the axes as the first operand has them in memory, joins those that are one run in every
// operand, and restates each operand's strides to match. The first `kept` axes of the shape stay
// outermost and in order, so the pieces of each of their indices are consecutive.
Walk plan_walk(const Dims& shape, int kept, std::span<Operand> operands, int piece_length);

// The same for a GPU, whose threads each take `each` elements of a piece, at most 8. Its lanes are
// a power of two: as few as hold the whole of axis 0, and at most a group.
Walk plan_gpu_walk(const Dims& shape, int kept, std::span<Operand> operands, int each);

}  // namespace halofuse
