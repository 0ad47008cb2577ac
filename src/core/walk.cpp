#include "core/walk.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/image_axes.h"

namespace halofuse {
namespace {

// One or more of the shape's axes as one, which has the strides of the innermost of them.
struct JoinedAxis {
  int axis;
  int64_t size;
};

// Innermost first.
std::vector<JoinedAxis> joined_axes(const Dims& shape, int kept,
                                    std::span<const Operand> operands) {
  std::vector<int> axes;
  for (int axis = shape.rank() - 1; axis >= kept; --axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  std::stable_sort(axes.begin(), axes.end(), [&](int a, int b) {
    return std::abs(operands[0].strides[a]) < std::abs(operands[0].strides[b]);
  });
  std::vector<JoinedAxis> joined;
  for (const int axis : axes) {
    const auto continues = [&](const Operand& operand) {
      return operand.strides[axis] == operand.strides[joined.back().axis] * joined.back().size;
    };
    if (!joined.empty() && std::all_of(operands.begin(), operands.end(), continues)) {
      joined.back().size *= shape[axis];
    } else {
      joined.push_back({axis, shape[axis]});
    }
  }
  return joined;
}

}  // namespace

Operand operand_of(const InputView* view) {
  Operand operand = {{}, kAbsent};
  if (view == nullptr) return operand;
  std::copy(view->strides.begin(), view->strides.end(), operand.strides);
  operand.type = element_of(view->dtype);
  return operand;
}

Walk plan_walk(const Dims& shape, int kept, std::span<Operand> operands, int piece_length) {
  std::vector<JoinedAxis> joined = joined_axes(shape, kept, operands);
  if (joined.empty()) joined.push_back({0, 1});
  // A piece of three channels would waste a vector or a warp, so a longer axis goes innermost.
  const auto longer =
      std::max_element(joined.begin(), joined.end(), [](JoinedAxis a, JoinedAxis b) {
        return std::min<int64_t>(a.size, kPieceLanes) < std::min<int64_t>(b.size, kPieceLanes);
      });
  std::rotate(joined.begin(), longer, longer + 1);
  for (int axis = kept - 1; axis >= 0; --axis) {
    if (shape[axis] != 1) joined.push_back({axis, shape[axis]});
  }

  Walk walk = {};
  walk.rank = static_cast<int32_t>(joined.size());
  walk.piece_length = piece_length;
  walk.pieces = walk.pieces_along = ceil_div<int64_t>(joined[0].size, piece_length);
  for (int i = 0; i < walk.rank; ++i) walk.sizes[i] = joined[i].size;
  for (int i = 1; i < walk.rank; ++i) walk.pieces *= joined[i].size;
  for (Operand& operand : operands) {
    const Operand before = operand;
    for (int i = 0; i < walk.rank; ++i) operand.strides[i] = before.strides[joined[i].axis];
  }
  return walk;
}

}  // namespace halofuse
