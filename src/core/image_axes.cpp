#include "core/image_axes.h"

#include <algorithm>

namespace halofuse {
namespace {

static_assert(static_cast<int>(DType::int32) == kInt32 && static_cast<int>(DType::uint8) == kUint8);
static_assert(static_cast<int>(Padding::replicate) == kReplicate);

ImageAxes spatial_axes(int first, int spatial_rank) {
  ImageAxes axes;
  if (spatial_rank == 3) axes.slice = first++;
  axes.row = first;
  axes.column = first + 1;
  return axes;
}

std::string_view accepted_shapes(int spatial_rank, bool channels_last) {
  if (spatial_rank == 3) {
    return channels_last ? "(D, H, W, C) or (N, D, H, W, C)"
                         : "(D, H, W), (C, D, H, W) or (N, C, D, H, W)";
  }
  return channels_last ? "(H, W, C) or (N, H, W, C)" : "(H, W), (C, H, W) or (N, C, H, W)";
}

}  // namespace

ImageAxes ImageAxes::of(const Checker& check, std::string_view name, const Dims& shape,
                        int spatial_rank, bool channels_last) {
  const int others = shape.rank() - spatial_rank;
  check.that(others >= (channels_last ? 1 : 0) && others <= 2, name, " must be ",
             accepted_shapes(spatial_rank, channels_last), "; got ", shape);
  ImageAxes axes = spatial_axes(channels_last ? others - 1 : others, spatial_rank);
  if (others == 2) axes.image = 0;
  if (others >= 1) axes.channel = channels_last ? shape.rank() - 1 : others - 1;

  for (int axis = 0; axis < shape.rank(); ++axis) {
    check.that(shape[axis] >= (axis == axes.image ? 0 : 1), name,
               " must have at least one channel and one pixel; got ", shape);
  }
  for (const std::int64_t side : axes.spatial_shape(shape)) {
    check.that(side <= kLongestSide, name, " must have no side longer than ", kLongestSide,
               "; got ", shape);
  }
  return axes;
}

Extents ImageAxes::extents(const Dims& shape) const {
  const auto size = [&](int axis) { return axis < 0 ? 1 : shape[axis]; };
  return {size(image), size(channel), static_cast<int32_t>(size(slice)),
          static_cast<int32_t>(size(row)), static_cast<int32_t>(size(column))};
}

Layout ImageAxes::layout(const InputView& view) const {
  const auto stride = [&](int axis) {
    return axis < 0 || view.shape[axis] == 1 ? 0 : view.strides[axis];
  };
  return {stride(image), stride(channel), stride(slice),
          stride(row),   stride(column),  element_of(view.dtype)};
}

Dims ImageAxes::spatial_shape(const Dims& shape) const {
  return slice < 0 ? Dims{shape[row], shape[column]}
                   : Dims{shape[slice], shape[row], shape[column]};
}

ShapeRule ImageAxes::shrunk(const Dims& margins) const {
  ShapeRule rule = same_shape(std::max(channel, column) + 1);
  const int first = column + 1 - margins.rank();
  for (int axis = 0; axis < margins.rank(); ++axis) rule[first + axis].offset = -2 * margins[axis];
  return rule;
}

ShapeRule ImageAxes::reduced(Reduction reduction, const Dims& margins) const {
  const auto size_along = [](int axis) { return SizeRule{axis, axis < 0 ? 1 : 0}; };
  if (reduction == Reduction::mean) return {};
  if (reduction == Reduction::image) return {size_along(image)};
  if (reduction == Reduction::channel) return {size_along(image), size_along(channel)};
  return shrunk(margins);
}

Layout ImageAxes::weights_layout(const Checker& check, std::string_view name,
                                 const InputView& weights, const Dims& shape) const {
  const auto broadcasts = [](std::int64_t from, std::int64_t to) {
    return from == to || from == 1;
  };
  const Dims& given = weights.shape;
  if (std::equal(given.begin(), given.end(), shape.begin(), shape.end(), broadcasts))
    return layout(weights);
  const Dims spatial = spatial_shape(shape);
  if (given == spatial) return spatial_axes(0, spatial.rank()).layout(weights);
  check.that(image >= 0, name, " must have the shape ", spatial, ", or ", shape.rank(),
             " axes that broadcast to ", shape, "; got ", given);

  Dims batched = {shape[image]};
  for (const std::int64_t side : spatial) batched.push_back(side);
  check.that(given.rank() == batched.rank() && broadcasts(given[0], batched[0]) &&
                 std::equal(spatial.begin(), spatial.end(), given.begin() + 1),
             name, " must have the shape ", spatial, " or ", batched, ", or ", shape.rank(),
             " axes that broadcast to ", shape, "; got ", given);
  ImageAxes axes = spatial_axes(1, spatial.rank());
  axes.image = 0;
  return axes.layout(weights);
}

Layout ImageAxes::mask_layout(const Checker& check, const std::optional<InputView>& mask,
                              const Dims& shape, const Context& context) const {
  if (!mask) return kNoLayout;
  check.that<TypeError>(is_floating(mask->dtype) || mask->dtype == DType::boolean,
                        "mask must be bool, or floating-point weights in [0, 1]; got ", mask->dtype,
                        " (pass mask > 0)");
  check.readable("mask", *mask, context);
  return weights_layout(check, "mask", *mask, shape);
}

Layout ImageAxes::range_layout(const Checker& check, const std::optional<InputView>& range,
                               const Dims& shape, const Context& context) const {
  if (!range) return kNoLayout;
  check.readable("data_range", *range, context);
  if (range->shape.product() == 1) return ImageAxes{}.layout(*range);
  const Dims each = {extents(shape).images};
  check.that(range->shape == each, "data_range must be a scalar, or have the shape ", each,
             " of a range for each image; got ", range->shape);
  return ImageAxes{0}.layout(*range);
}

}  // namespace halofuse
