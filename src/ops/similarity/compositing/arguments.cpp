// Checks what a call composites, and states it for the kernels.
#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "core/clamp.h"
#include "ops/similarity/compositing/plan.h"

namespace halofuse::similarity {
namespace {

using Checked = SsimPlan::Checked;

bool has_background(const SsimInputs& in) {
  return in.background || !in.numbers.background.empty();
}
bool has_offset(const SsimInputs& in) {
  return in.color_offset || !in.numbers.color_offset.empty();
}

// A background that is neither (C,) nor (N, C) has the images' axes, but perhaps for the batch's.
bool has_image_axes(const ImageAxes& axes, const Dims& images, const Dims& background) {
  return background.rank() == images.rank() ||
         (axes.image >= 0 && background.rank() + 1 == images.rank());
}

ImageAxes without_batch(ImageAxes axes) {
  for (int* axis : {&axes.image, &axes.channel, &axes.slice, &axes.row, &axes.column}) --*axis;
  return axes;
}

// Whether a shape is `own`, alone or after a number of images: theirs, or 1.
bool is_for_each_image(const Dims& shape, const Dims& own, std::int64_t images) {
  const int batch = shape.rank() - own.rank();
  return (batch == 0 || (batch == 1 && (shape[0] == 1 || shape[0] == images))) &&
         std::equal(own.begin(), own.end(), shape.begin() + batch);
}

void check_alpha(const Checked& plan, std::string_view name, const std::optional<InputView>& alpha,
                 const SsimInputs& in, const Context& context) {
  if (!alpha) return;
  const Checker& check = plan.check;
  check.that(has_background(in), name, " needs a background; got none");
  check.that<TypeError>(alpha->dtype != DType::int16 && alpha->dtype != DType::int32, name,
                        " must be floating point, bool, uint8 or uint16; got ", alpha->dtype);
  check.readable(name, *alpha, context);
  plan.axes.weights_layout(check, name, *alpha, plan.x.shape);
}

void check_color(const Checked& plan, std::string_view name, const std::optional<InputView>& tensor,
                 const std::vector<double>& numbers, const std::optional<OutputView>& gradient,
                 const Context& context) {
  const Checker& check = plan.check;
  for (const double number : numbers)
    check.that(std::isfinite(number), name, " must be finite; got ", number);
  if (!tensor) return check.that(!gradient, "the gradient of ", name, " needs it as a tensor");
  check.that<TypeError>(is_floating(tensor->dtype), name, " must be floating point; got ",
                        tensor->dtype);
  check.readable(name, *tensor, context);
  if (!gradient) return;
  if (name != "background" || !is_backdrop(plan.axes, plan.x.shape, tensor->shape))
    return check.writable(std::string("grad_").append(name), *gradient, *tensor, context);
  const bool is_whole = tensor->shape.product() == plan.x.shape.product();
  check.writable("grad_background", *gradient,
                 {plan.result.dtype,
                  is_whole && gradient->shape == tensor->shape ? tensor->shape : plan.x.shape},
                 context);
}

void check_background(const Checked& plan, const SsimInputs& in) {
  const Checker& check = plan.check;
  const Dims& images = plan.x.shape;
  const Extents size = plan.axes.extents(images);
  check.that(!has_background(in) || in.alpha || in.target_alpha,
             "background needs an alpha or a target_alpha; got neither");
  if (!in.background) {
    const auto count = static_cast<std::int64_t>(in.numbers.background.size());
    return check.that(count <= 1 || (count == size.channels && count <= kMostMixed),
                      "background must be one number, or one for each channel, of which a list may "
                      "have 4; got ",
                      count, " beside ", size.channels, " channels");
  }
  const Dims& shape = in.background->shape;
  const auto broadcasts = [](std::int64_t from, std::int64_t to) {
    return from == to || from == 1;
  };
  const bool fits =
      has_image_axes(plan.axes, images, shape)
          ? std::equal(shape.begin(), shape.end(), images.end() - shape.rank(), broadcasts)
          : (shape.rank() <= 1 && shape.product() == 1) ||
                is_for_each_image(shape, {size.channels}, size.images);
  check.that(fits, "background must be a scalar, ", Dims{size.channels}, ", ",
             Dims{size.images, size.channels}, " or an image that broadcasts to ", images, "; got ",
             shape);
}

void check_transform(const Checked& plan, std::string_view name,
                     const std::optional<InputView>& tensor, const std::vector<double>& numbers,
                     const Dims& own) {
  if (!tensor && numbers.empty()) return;
  const Checker& check = plan.check;
  const Extents size = plan.axes.extents(plan.x.shape);
  check.that(size.channels <= kMostMixed, name, " needs images of at most 4 channels; got ",
             size.channels);
  if (!tensor) {
    return check.that(static_cast<std::int64_t>(numbers.size()) == own.product(), name,
                      " must have the shape ", own, "; got ", numbers.size(), " numbers");
  }
  check.that(is_for_each_image(tensor->shape, own, size.images), name, " must have the shape ", own,
             ", or one such for each of the ", size.images, " images; got ", tensor->shape);
}

template <class Real>
void copy_numbers(const ColorNumbers& given, std::int64_t channels, Compositing<Real>& steps) {
  const auto at = [](const std::vector<double>& numbers, std::int64_t index, double otherwise) {
    const auto last = static_cast<std::int64_t>(numbers.size()) - 1;
    return static_cast<Real>(last < 0 ? otherwise : numbers[std::min(index, last)]);
  };
  for (int i = 0; i < kMostMixed; ++i) {
    steps.background_numbers[i] = at(given.background, i, 0);
    steps.offset_numbers[i] = at(given.color_offset, i, 0);
    for (int j = 0; j < kMostMixed; ++j)
      steps.matrix_numbers[i][j] = at(given.color_matrix, i * channels + j, 1);
  }
}

}  // namespace

bool has_matrix(const SsimInputs& in) {
  return in.color_matrix || !in.numbers.color_matrix.empty();
}

bool composites(const SsimOptions& options, const SsimInputs& in) {
  return in.alpha || in.target_alpha || has_matrix(in) || has_offset(in) || options.clamp ||
         (in.mask && options.mask_mode == MaskMode::render);
}

bool is_backdrop(const ImageAxes& axes, const Dims& images, const Dims& background) {
  if (!has_image_axes(axes, images, background)) return false;
  const ImageAxes own = background.rank() < images.rank() ? without_batch(axes) : axes;
  return own.spatial_shape(background).product() > 1;
}

Layout background_layout(const Checked& plan, const InputView& background) {
  const int rank = background.shape.rank();
  if (!has_image_axes(plan.axes, plan.x.shape, background.shape)) return offset_layout(background);
  return (rank < plan.x.shape.rank() ? without_batch(plan.axes) : plan.axes).layout(background);
}

Layout matrix_layout(const InputView& matrix) {
  const int rank = matrix.shape.rank();
  return ImageAxes{rank - 3, rank - 2, -1, -1, rank - 1}.layout(matrix);
}

Layout offset_layout(const InputView& offset) {
  const int rank = offset.shape.rank();
  return ImageAxes{rank - 2, rank - 1}.layout(offset);
}

void check_compositing(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                       const Context& context) {
  const ColorNumbers& numbers = in.numbers;
  const std::int64_t channels = plan.axes.extents(plan.x.shape).channels;
  check_alpha(plan, "alpha", in.alpha, in, context);
  check_alpha(plan, "target_alpha", in.target_alpha, in, context);
  check_background(plan, in);
  check_transform(plan, "color_matrix", in.color_matrix, numbers.color_matrix,
                  {channels, channels});
  check_transform(plan, "color_offset", in.color_offset, numbers.color_offset, {channels});
  check_color(plan, "background", in.background, numbers.background, out.grad_background, context);
  check_color(plan, "color_matrix", in.color_matrix, numbers.color_matrix, out.grad_color_matrix,
              context);
  check_color(plan, "color_offset", in.color_offset, numbers.color_offset, out.grad_color_offset,
              context);
  if (!out.grad_alpha) return;
  plan.check.that(in.alpha && is_floating(in.alpha->dtype),
                  "grad_alpha needs a floating-point alpha");
  plan.check_for_each_pixel("grad_alpha", *out.grad_alpha, context);
}

template <class Real>
Compositing<Real> compositing_of(const Checked& plan, const SsimInputs& in) {
  const auto per_pixel = [&](const std::optional<InputView>& view) {
    return view ? plan.axes.weights_layout(plan.check, "mask", *view, plan.x.shape) : kNoLayout;
  };
  const std::int64_t channels = plan.axes.extents(plan.x.shape).channels;
  Compositing<Real> steps = {};
  steps.alpha = per_pixel(in.alpha);
  steps.target_alpha = per_pixel(in.target_alpha);
  steps.background = in.background ? background_layout(plan, *in.background) : kNoLayout;
  steps.matrix = in.color_matrix ? matrix_layout(*in.color_matrix) : kNoLayout;
  steps.offset = in.color_offset ? offset_layout(*in.color_offset) : kNoLayout;
  steps.mask = plan.options.mask_mode == MaskMode::render ? per_pixel(in.mask) : kNoLayout;
  steps.clamp = clamping_of<Real>(plan.options.clamp);
  copy_numbers(in.numbers, channels, steps);
  const bool varies = in.background && is_backdrop(plan.axes, plan.x.shape, in.background->shape);
  steps.recipe = {steps.alpha.type,
                  steps.target_alpha.type,
                  varies ? steps.background.type : kAbsent,
                  steps.mask.type,
                  has_matrix(in) ? static_cast<int>(channels) : int{has_offset(in)},
                  plan.options.clamp.has_value()};
  return steps;
}

template Compositing<float> compositing_of(const Checked&, const SsimInputs&);
template Compositing<double> compositing_of(const Checked&, const SsimInputs&);

}  // namespace halofuse::similarity
