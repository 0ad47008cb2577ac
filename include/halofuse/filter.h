// Separable filters and Gaussian blur, with their adjoints.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "halofuse/context.h"
#include "halofuse/shape_rule.h"
#include "halofuse/tensor.h"
#include "halofuse/window.h"

namespace halofuse {

struct FilterOptions {
  Padding padding = Padding::reflect;
  /// Images are (H, W, C) or (N, H, W, C), rather than (H, W), (C, H, W) or (N, C, H, W).
  /// Volumes have (D, H, W) in place of (H, W).
  bool channels_last = false;
  /// The plan is given the shape of the result in place of that of `x`, as suits `run_adjoint`.
  bool from_result = false;
};

/// The Gaussian along one axis.
struct Gaussian {
  double sigma = 1.5;
  /// An odd size from 1 to 4095; `2 * floor(3.5 * sigma + 0.5) + 1` unless given.
  std::optional<std::int64_t> window = std::nullopt;
};

/// Vectors on the device, each in place of the plan's taps of the same length.
struct DeviceTaps {
  std::optional<InputView> y = std::nullopt;
  std::optional<InputView> x = std::nullopt;
  std::optional<InputView> z = std::nullopt;
};

/// A checked filter for images of one shape and dtype. Immutable, and cheap to copy.
class FilterPlan {
 public:
  /// Cross-correlation with an odd number of taps, from 1 to 4095, along each axis. The taps are
  /// used as they are: they may be negative, and are not normalised.
  static FilterPlan separable_filter(const TensorSpec& x, std::vector<double> taps_y,
                                     std::vector<double> taps_x, const FilterOptions& options = {});

  static FilterPlan gaussian_blur(const TensorSpec& x, const Gaussian& along_y = {},
                                  const Gaussian& along_x = {}, const FilterOptions& options = {});

  /// The same for volumes. If all three axes are filtered, a run takes workspace as large as the
  /// volume in float32, or in float64 for float64.
  static FilterPlan separable_filter3d(const TensorSpec& x, std::vector<double> taps_z,
                                       std::vector<double> taps_y, std::vector<double> taps_x,
                                       const FilterOptions& options = {});

  static FilterPlan gaussian_blur3d(const TensorSpec& x, const Gaussian& along_z = {},
                                    const Gaussian& along_y = {}, const Gaussian& along_x = {},
                                    const FilterOptions& options = {});

  /// The result has the dtype of a floating-point image, and is float32 for an integer one.
  const TensorSpec& result() const;
  const ShapeRule& result_rule() const;

  /// `result` may not overlap `x`.
  void run(const InputView& x, const OutputView& result, const Context& context = {},
           const DeviceTaps& taps = {}) const;

  /// The gradient of `sum(upstream * result)`. It has the shape of `x` and the result's dtype.
  void run_adjoint(const InputView& upstream, const OutputView& grad_x, const Context& context = {},
                   const DeviceTaps& taps = {}) const;

  struct Checked;

 private:
  explicit FilterPlan(Checked checked);

  std::shared_ptr<const Checked> checked_;
};

}  // namespace halofuse
