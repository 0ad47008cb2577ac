// The peak signal-to-noise ratio, 10 log10(data_range^2 / the mean squared error), in decibels.
#pragma once

#include <memory>
#include <optional>

#include "halofuse/clamp.h"
#include "halofuse/context.h"
#include "halofuse/reduction.h"
#include "halofuse/shape_rule.h"
#include "halofuse/tensor.h"

namespace halofuse {

/// Each is as in `SsimOptions`. The mean is that of each image's ratio, and there is no map.
struct PsnrOptions {
  std::optional<double> data_range;
  Reduction reduction = Reduction::mean;
  bool channels_last = false;
  bool volumes = false;
  /// Of `x` alone.
  std::optional<Clamp> clamp = std::nullopt;
};

/// Each is as in `SsimInputs`. The mask weights the squared errors.
struct PsnrInputs {
  InputView x;
  InputView y;
  std::optional<InputView> mask = std::nullopt;
  std::optional<InputView> data_range = std::nullopt;
};

/// Checked options for images of one shape and dtype. Immutable, and cheap to copy.
class PsnrPlan {
 public:
  PsnrPlan(const TensorSpec& x, const TensorSpec& y, const PsnrOptions& options = {});

  /// The result is float64 if either image is, and otherwise float32.
  const TensorSpec& result() const;
  const ShapeRule& result_rule() const;

  /// The sums of squared errors, one for each ratio, which the backward pass needs. They are
  /// divided by `data_range` unless that is between 1e-9 and 1e9.
  const TensorSpec& errors() const;
  /// `errors()` is this shape, flattened.
  const ShapeRule& ratios_rule() const;

  /// Throws what `run` would for these inputs' dtypes and shapes. It reads no data.
  void check(const PsnrInputs& inputs) const;

  /// Equal images, and an empty mask, give infinity.
  void run(const PsnrInputs& inputs, const OutputView& result, const OutputView& errors,
           const Context& context = {}) const;

  /// The gradients of `sum(upstream * result)`; zero for an image whose ratio is infinite.
  void run_backward(const PsnrInputs& inputs, const InputView& errors, const InputView& upstream,
                    const std::optional<OutputView>& grad_x,
                    const std::optional<OutputView>& grad_y, const Context& context = {}) const;

  struct Checked;

 private:
  std::shared_ptr<const Checked> checked_;
};

}  // namespace halofuse
