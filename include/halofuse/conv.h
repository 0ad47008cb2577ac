// 2-D convolution and the integrated convolution, with their gradients. No output may overlap an
// input.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "halofuse/context.h"
#include "halofuse/shape_rule.h"
#include "halofuse/tensor.h"

namespace halofuse {

/// Pairs are (vertical, horizontal).
struct Conv2dOptions {
  std::array<std::int64_t, 2> stride = {1, 1};
  /// Zeros on both sides. `std::nullopt` is PyTorch's "same": the output has the input's size, and
  /// an odd zero goes after the image.
  std::optional<std::array<std::int64_t, 2>> padding = std::array<std::int64_t, 2>{0, 0};
  std::array<std::int64_t, 2> dilation = {1, 1};
  std::int64_t groups = 1;
};

/// Any of these may be asked for. Each has the shape and dtype of its tensor.
struct Conv2dGradients {
  std::optional<OutputView> input = std::nullopt;
  std::optional<OutputView> weight = std::nullopt;
  std::optional<OutputView> bias = std::nullopt;
};

/// PyTorch's `conv2d`, checked for one set of shapes. Immutable.
class Conv2dPlan {
 public:
  /// `input` is (N, C, H, W) or (C, H, W), `weight` is (Out, C / groups, kH, kW) and `bias` is
  /// (Out), all of one floating-point dtype.
  Conv2dPlan(const TensorSpec& input, const TensorSpec& weight,
             const std::optional<TensorSpec>& bias = std::nullopt,
             const Conv2dOptions& options = {});

  const TensorSpec& output() const { return output_; }
  /// For any input with these channels, and this very weight.
  const ShapeRule& output_rule() const { return output_rule_; }

  /// Whether the tuned kernels apply: one kernel of at most 63 x 63 for each channel, with a stride
  /// and a dilation of 1.
  bool is_depthwise() const;

  void forward(const InputView& input, const InputView& weight,
               const std::optional<InputView>& bias, const OutputView& output,
               const Context& context = {}) const;

  void backward(const InputView& input, const InputView& weight, const InputView& grad_output,
                const Conv2dGradients& gradients, const Context& context = {}) const;

 private:
  TensorSpec input_;
  TensorSpec weight_;
  TensorSpec output_;
  ShapeRule output_rule_;
  Conv2dOptions options_;  // Its padding is always set, to the zeros before the image.
};

struct IntegratedConvInputs {
  InputView input;
  InputView pos_add;
  InputView pos_mul;
};

/// Any of these may be asked for. Each has the shape and dtype of its tensor.
struct IntegratedConvGradients {
  std::optional<OutputView> input = std::nullopt;
  std::optional<OutputView> pos_add = std::nullopt;
  std::optional<OutputView> pos_mul = std::nullopt;
};

/// What the gradients take for relu's slope at 0. PyTorch takes zero.
enum class SlopeAtZero : std::int32_t { zero, one };

/// A depthwise convolution with a relu inside its sum, checked for one set of shapes. Immutable.
///
///     output[n,c,h,w] = sum over i, j of
///         pos_mul[c,i,j] * relu(src[n,c,h+i-kH/2,w+j-kW/2] + dest[n,c,h,w] + pos_add[c,i,j])
///
/// `src` is the input's first C channels, padded with zeros, and `dest` is its other C.
class IntegratedConvPlan {
 public:
  /// `input` is (N, 2C, H, W) and the others (C, kH, kW), or (N, 2C, W) and (C, kW). The kernel's
  /// sides are odd and at most 63. Beside a 16-bit input, the others may be float32.
  IntegratedConvPlan(const TensorSpec& input, const TensorSpec& pos_add, const TensorSpec& pos_mul);

  const TensorSpec& output() const { return output_; }
  const ShapeRule& output_rule() const { return output_rule_; }

  void forward(const IntegratedConvInputs& inputs, const OutputView& output,
               const Context& context = {}) const;

  void backward(const IntegratedConvInputs& inputs, const InputView& grad_output,
                const IntegratedConvGradients& gradients, const Context& context = {},
                SlopeAtZero slope = SlopeAtZero::zero) const;

 private:
  void check_inputs(const IntegratedConvInputs& inputs, const Context& context) const;

  TensorSpec input_;
  TensorSpec pos_add_;
  TensorSpec pos_mul_;
  TensorSpec output_;
  ShapeRule output_rule_;
};

}  // namespace halofuse
