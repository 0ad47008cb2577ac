// The structural similarity index, its multi-scale form and the L1 + SSIM training loss, with their
// gradients.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "halofuse/clamp.h"
#include "halofuse/context.h"
#include "halofuse/reduction.h"
#include "halofuse/shape_rule.h"
#include "halofuse/tensor.h"
#include "halofuse/window.h"

namespace halofuse {

enum class MaskMode : std::int32_t {
  /// Windows and means see only what is visible. Pixels of weight 0 change nothing, even if NaN.
  hide,
  /// The result is the unmasked one of the images times the mask.
  multiply,
  /// The mask multiplies x, and any adjusted image, but not y.
  render,
  /// As `multiply`, but the loss's pixel term is a mean weighted by the mask; 0 if that is empty.
  select,
};

/// The loss's pixel term, of d = (x - y) / data_range: |d|, d^2, or sqrt(d^2 + pixel_eps^2).
enum class PixelLoss : std::int32_t { l1, l2, charbonnier };

struct SsimOptions {
  /// See pixel_units.h for its default, how integer images are read, and what is refused.
  std::optional<double> data_range;
  Padding padding = Padding::valid;
  /// An odd size from 3 to 63. Taps are scaled to sum to 1.
  Window window;
  double k1 = 0.01;
  double k2 = 0.03;
  Reduction reduction = Reduction::mean;
  /// Images are (H, W, C) or (N, H, W, C), rather than (H, W), (C, H, W) or (N, C, H, W).
  bool channels_last = false;
  /// The images are volumes: a D stands before their H, and the window spans it too.
  bool volumes = false;
  MaskMode mask_mode = MaskMode::hide;
  /// For the loss: SSIM's luminance factor compares `SsimInputs::adjusted` with y.
  bool adjust_luminance = false;
  /// Of x, after any background and colour transform, and before the mask.
  std::optional<Clamp> clamp = std::nullopt;
  PixelLoss pixel_loss = PixelLoss::l1;
  double pixel_eps = 1e-3;
  /// Unless it is empty, one for each spatial axis in place of `window`. Their sizes may be 1.
  std::vector<Window> windows = {};  // NOLINT(readability-redundant-member-init): GCC wants it.
};

/// What MS-SSIM adds to the options.
struct Scales {
  /// The exponent of each scale, finest first; from 1 to 16 of them.
  std::vector<double> weights = {0.0448, 0.2856, 0.3001, 0.2363, 0.1333};
  /// Before it is halved, an odd side gains a black first pixel (as in pytorch-msssim) rather than
  /// a copy of its last.
  bool pads_odd_sides = false;
  /// Whether each spatial axis shrinks between scales. If it is empty, all do.
  std::vector<bool> halve = {};  // NOLINT(readability-redundant-member-init): GCC wants it.
};

/// Numbers on the host, each in place of the absent tensor of that name in `SsimInputs`.
struct ColorNumbers {
  /// One, or one for each of up to four channels.
  std::vector<double> background;
  /// Row by row.
  std::vector<double> color_matrix;
  std::vector<double> color_offset;
};

struct SsimInputs {
  InputView x;
  InputView y;
  /// Weights in [0, 1], shaped (H, W), or (N, H, W) beside a batch, or with the images' rank and
  /// broadcastable to them.
  std::optional<InputView> mask = std::nullopt;
  /// On the device, a scalar or (N,) with a range for each image, in place of
  /// `SsimOptions::data_range`.
  std::optional<InputView> data_range = std::nullopt;
  /// Shaped as the result. The gradients are those of `gain * sum(upstream * result)`.
  std::optional<InputView> upstream = std::nullopt;
  double gain = 1;
  /// For the loss: shaped as a mask, with any values. It multiplies each pixel's L1 term and each
  /// centre's 1 - SSIM; windows and divisors do not change.
  std::optional<InputView> pixel_weight = std::nullopt;
  /// For the loss: a second image that takes the place of x in the L1 term. It has the shape of x,
  /// and also its dtype unless both are floating point.
  std::optional<InputView> adjusted = std::nullopt;
  /// x becomes `x + (1 - alpha) * background`, and y `target_alpha * y + (1 - target_alpha) *
  /// background`. They are shaped as a mask; uint8 and uint16 are fractions of their maximum.
  std::optional<InputView> alpha = std::nullopt;
  std::optional<InputView> target_alpha = std::nullopt;
  /// A scalar, (C,) or (N, C); or an image that broadcasts to x, and may lack only its batch axis.
  std::optional<InputView> background = std::nullopt;
  /// Then channel i of x becomes `sum over j of color_matrix[i, j] * x[j] + color_offset[i]`. They
  /// are (C, C) and (C,), or one for each image, with up to four channels.
  std::optional<InputView> color_matrix = std::nullopt;
  std::optional<InputView> color_offset = std::nullopt;
  ColorNumbers numbers = {};
};

/// Any of these may be asked for; one pass writes them all. None may overlap an input.
struct SsimOutputs {
  std::optional<OutputView> result = std::nullopt;
  /// The terms of the loss, shaped as the result: that of the pixels, and SSIM.
  std::optional<OutputView> l1_term = std::nullopt;
  std::optional<OutputView> ssim_term = std::nullopt;
  /// With the shape and dtype of their images.
  std::optional<OutputView> grad_x = std::nullopt;
  std::optional<OutputView> grad_y = std::nullopt;
  /// The derivatives of each window's SSIM by G*x, G*x^2 and G*(x y), shaped (3, the map's shape),
  /// as fused-ssim's kernels return them. They go with the map of a plan that `has_derivatives`,
  /// and with no mask, weight, adjusted image or gradient.
  std::optional<OutputView> derivatives = std::nullopt;
  /// For the loss: 1 - SSIM of each window, whatever its weight, shaped as `SsimPlan::map()`.
  std::optional<OutputView> error_map = std::nullopt;
  /// In the result's dtype, with a number for each pixel of each image. If it has one channel or
  /// none, it gets the sum over the channels; any other broadcasting is for the caller to undo.
  std::optional<OutputView> grad_pixel_weight = std::nullopt;
  std::optional<OutputView> grad_adjusted = std::nullopt;
  /// As `grad_pixel_weight`.
  std::optional<OutputView> grad_alpha = std::nullopt;
  /// With the shape and dtype of their tensors; but that of a background which is an image has as
  /// many elements as x, in the result's dtype.
  std::optional<OutputView> grad_background = std::nullopt;
  std::optional<OutputView> grad_color_matrix = std::nullopt;
  std::optional<OutputView> grad_color_offset = std::nullopt;
};

/// Checked options for images of one shape and dtype. Immutable, and cheap to copy.
class SsimPlan {
 public:
  /// The result is SSIM.
  static SsimPlan ssim(const TensorSpec& x, const TensorSpec& y, const SsimOptions& options = {});

  /// The result is `(1 - ssim_weight) * mean|x - y| / data_range + ssim_weight * (1 - SSIM)`.
  static SsimPlan l1_ssim_loss(const TensorSpec& x, const TensorSpec& y, double ssim_weight = 0.2,
                               const SsimOptions& options = {});

  /// Either loss with another weight, for a schedule. A new plan would wait for a GPU once more, to
  /// check the images' values.
  SsimPlan with_ssim_weight(double ssim_weight) const;

  /// The result is MS-SSIM: for each channel, the product over the scales of the mean contrast and
  /// structure term (at the last scale, the mean SSIM), clipped at 0 and raised to its weight. It
  /// has no map and no terms.
  static SsimPlan ms_ssim(const TensorSpec& x, const TensorSpec& y, const Scales& scales = {},
                          const SsimOptions& options = {});

  /// The result is 1 less a score that is MS-SSIM, but for a channel with terms at or below 0. That
  /// scores their sum rather than 0, and so keeps a gradient. Its `ssim_weight` is 1; a lower
  /// one adds the pixel term of `l1_ssim_loss`.
  static SsimPlan ms_ssim_loss(const TensorSpec& x, const TensorSpec& y, const Scales& scales = {},
                               const SsimOptions& options = {});

  /// The result is float64 if either image is, and otherwise float32.
  const TensorSpec& result() const;
  const ShapeRule& result_rule() const;

  /// A number for each window: the result, if nothing reduces it.
  const TensorSpec& map() const;
  const ShapeRule& map_rule() const;

  /// A gain that lifts the gradients of an unweighted, reduced result into the middle of float16's
  /// range, where they can wait for their upstream factor without underflowing. A power of two,
  /// or 0 for MS-SSIM, whose gradients have no such bound.
  double float16_gain() const;

  /// Whether `SsimOutputs::derivatives` can be written: on a GPU, for a float32 map of images with
  /// a window of 11.
  bool has_derivatives(Device device) const;

  /// Throws what `run` would for these inputs' dtypes and shapes. It reads no data.
  void check(const SsimInputs& inputs) const;

  void run(const SsimInputs& inputs, const SsimOutputs& outputs, const Context& context = {}) const;

  struct Checked;

 private:
  friend class LnccPlan;

  explicit SsimPlan(Checked checked);

  std::shared_ptr<const Checked> checked_;
};

}  // namespace halofuse
