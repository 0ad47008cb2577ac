#include "core/walk.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/image_axes.h"

namespace halofuse {
namespace {

// One or more of the shape's axes as one, which has the strides of the innermost of them.
struct Run {
  int axis;
  int64_t size;
};

// Innermost first.
std::vector<Run> joined_runs(const Dims& shape, int kept, std::span<const Operand> operands) {
  std::vector<int> axes;
  for (int axis = shape.rank() - 1; axis >= kept; --axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  std::stable_sort(axes.begin(), axes.end(), [&](int a, int b) {
    return std::abs(operands[0].strides[a]) < std::abs(operands[0].strides[b]);
  });
  std::vector<Run> runs;
  for (const int axis : axes) {
    const auto continues = [&](const Operand& operand) {
      return operand.strides[axis] == operand.strides[runs.back().axis] * runs.back().size;
    };
    if (!runs.empty() && std::all_of(operands.begin(), operands.end(), continues)) {
      runs.back().size *= shape[axis];
    } else {
      runs.push_back({axis, shape[axis]});
    }
  }
  return runs;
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
  std::vector<Run> runs = joined_runs(shape, kept, operands);
  if (runs.empty()) runs.push_back({0, 1});
  // A piece of three channels would waste a vector or a warp, so a longer axis goes innermost.
  const auto longer = std::max_element(runs.begin(), runs.end(), [](Run a, Run b) {
    return std::min<int64_t>(a.size, kPieceLanes) < std::min<int64_t>(b.size, kPieceLanes);
  });
  std::rotate(runs.begin(), longer, longer + 1);
  for (int axis = kept - 1; axis >= 0; --axis) {
    if (shape[axis] != 1) runs.push_back({axis, shape[axis]});
  }

  Walk walk = {};
  walk.rank = static_cast<int32_t>(runs.size());
  walk.piece_length = piece_length;
  walk.pieces = walk.pieces_along = ceil_div<int64_t>(runs[0].size, piece_length);
  for (int i = 0; i < walk.rank; ++i) walk.sizes[i] = runs[i].size;
  for (int i = 1; i < walk.rank; ++i) walk.pieces *= runs[i].size;
  for (Operand& operand : operands) {
    const Operand before = operand;
    for (int i = 0; i < walk.rank; ++i) operand.strides[i] = before.strides[runs[i].axis];
  }
  return walk;
}

}  // namespace halofuse
