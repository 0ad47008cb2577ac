// Local normalised cross-correlation, with its gradients.
#pragma once

#include <optional>
#include <vector>

#include "halofuse/ssim.h"

namespace halofuse {

/// With V = max(variance, least_variance) + eps for each image, a window's score is
/// (covariance^2 + numerator_eps) / (Vx Vy + denominator_eps); or, unless it is `squared`,
/// covariance / sqrt(Vx Vy). The other options are those of `SsimOptions`.
struct LnccOptions {
  static constexpr double kDefaultEps = 1e-5;

  Window window = {9, std::nullopt, std::nullopt};
  std::vector<Window> windows = {};  // NOLINT(readability-redundant-member-init): GCC wants it.
  /// If it is left out, images that both stay under 1/255 are refused, since the default would
  /// swamp their variances. It may be 0 beside a `least_variance`.
  std::optional<double> eps = std::nullopt;
  bool squared = true;
  Padding padding = Padding::zeros;
  Reduction reduction = Reduction::mean;
  bool channels_last = false;
  bool volumes = false;
  MaskMode mask_mode = MaskMode::hide;
  /// For other libraries' formulas, and only if `squared`. They are in the units of a window's
  /// means, not of its sums.
  double least_variance = 0;
  double numerator_eps = 0;
  double denominator_eps = 0;
};

/// Each is as in `SsimInputs`, but integer images are always read as they are stored.
struct LnccInputs {
  InputView x;
  InputView y;
  std::optional<InputView> mask = std::nullopt;
  /// It multiplies each centre's score; windows and divisors do not change.
  std::optional<InputView> pixel_weight = std::nullopt;
  std::optional<InputView> upstream = std::nullopt;
  double gain = 1;
};

/// Each is as in `SsimOutputs`.
struct LnccOutputs {
  std::optional<OutputView> result = std::nullopt;
  std::optional<OutputView> grad_x = std::nullopt;
  std::optional<OutputView> grad_y = std::nullopt;
  std::optional<OutputView> grad_pixel_weight = std::nullopt;
};

/// Checked options for images of one shape and dtype. Immutable, and cheap to copy.
class LnccPlan {
 public:
  /// The result is the mean score. A hidden centre's in a map, and an empty mask's mean, are 0.
  static LnccPlan lncc(const TensorSpec& x, const TensorSpec& y, const LnccOptions& options = {});

  /// The result is 1 less that.
  static LnccPlan loss(const TensorSpec& x, const TensorSpec& y, const LnccOptions& options = {});

  /// The result is float64 if either image is, and otherwise float32.
  const TensorSpec& result() const { return plan_.result(); }
  const ShapeRule& result_rule() const { return plan_.result_rule(); }

  /// Throws what `run` would for these inputs' dtypes and shapes. It reads no data.
  void check(const LnccInputs& inputs) const;

  void run(const LnccInputs& inputs, const LnccOutputs& outputs, const Context& context = {}) const;

 private:
  explicit LnccPlan(SsimPlan::Checked checked);

  SsimPlan plan_;
};

}  // namespace halofuse
