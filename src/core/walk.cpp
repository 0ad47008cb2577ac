#include "core/walk.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>
#include <vector>

#include "core/image_axes.h"

namespace halofuse {
namespace {

constexpr int64_t kShortAxis = 32;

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
  if (joined.empty()) joined.push_back({0, 1});
  return joined;
}

// Takes out the axis that a piece of `capacity` elements should hold whole, if any: the innermost
// if a piece has room for it twice, or else a short one that some operand interleaves with that.
JoinedAxis take_bundle(std::vector<JoinedAxis>& joined, std::span<const Operand> operands,
                       int capacity) {
  const JoinedAxis none = {0, 1};
  if (joined.size() == 1 || joined[0].size == 0) return none;
  const auto is_interleaved = [&](JoinedAxis other) {
    return other.size > 0 && other.size < kShortAxis &&
           std::any_of(operands.begin(), operands.end(), [&](const Operand& operand) {
             const int64_t stride = std::abs(operand.strides[other.axis]);
             return stride != 0 && stride < std::abs(operand.strides[joined[0].axis]);
           });
  };
  const auto found = 2 * joined[0].size <= capacity
                         ? joined.begin()
                         : std::find_if(joined.begin() + 1, joined.end(), is_interleaved);
  if (found == joined.end()) return none;
  const JoinedAxis bundle = *found;
  joined.erase(found);
  return bundle;
}

Walk walk_over(std::vector<JoinedAxis> joined, const Dims& shape, int kept,
               std::span<Operand> operands, int piece_length) {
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

}  // namespace

Operand operand_of(const InputView* view) {
  Operand operand = {{}, kAbsent, 0};
  if (view == nullptr) return operand;
  std::copy(view->strides.begin(), view->strides.end(), operand.strides);
  operand.type = element_of(view->dtype);
  return operand;
}

Walk plan_walk(const Dims& shape, int kept, std::span<Operand> operands, int piece_length) {
  std::vector<JoinedAxis> joined = joined_axes(shape, kept, operands);
  // A piece of three channels would waste a vector, so a longer axis goes innermost.
  const auto longer =
      std::max_element(joined.begin(), joined.end(), [](JoinedAxis a, JoinedAxis b) {
        return std::min(a.size, kShortAxis) < std::min(b.size, kShortAxis);
      });
  std::rotate(joined.begin(), longer, longer + 1);
  return walk_over(std::move(joined), shape, kept, operands, piece_length);
}

Walk plan_gpu_walk(const Dims& shape, int kept, std::span<Operand> operands, int each) {
  std::vector<JoinedAxis> joined = joined_axes(shape, kept, operands);
  const JoinedAxis bundle = take_bundle(joined, operands, each * kGroupSize);
  for (Operand& operand : operands) operand.bundle_stride = operand.strides[bundle.axis];
  int lanes = 1;
  while (lanes < kGroupSize && int64_t{lanes} * each < joined[0].size * bundle.size) lanes *= 2;
  const int elements = static_cast<int>(bundle.size);
  Walk walk = walk_over(std::move(joined), shape, kept, operands, lanes * each / elements);
  walk.lanes = lanes;
  walk.lane_bits = std::countr_zero(static_cast<unsigned>(lanes));
  walk.bundle = elements;
  walk.bundle_inverse = ceil_div(1 << kBundleBits, elements);
  return walk;
}

}  // namespace halofuse
