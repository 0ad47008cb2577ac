// The backward pass of y = x * transpose(weight) + bias, for the active rows S of the weight alone:
//
//   grad_weight[S] = transpose(grad_y[:, S]) * x      exactly zero elsewhere
//   grad_bias[S]   = the column sums of grad_y[:, S]  exactly zero elsewhere
//   grad_x         = grad_y[:, S] * weight[S]
//
// x is (..., In), grad_y (..., Out) and weight (Out, In), in one floating-point dtype and with any
// strides. The mask is bool, (Out,). Inactive columns of grad_y are never read.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "halofuse/context.h"
#include "halofuse/tensor.h"

namespace halofuse {

/// A mask in compact form. The table's contents are private, and may change between releases.
struct ActiveRowList {
  InputView table;     ///< as `list_active_rows` wrote it
  std::int64_t count;  ///< how many rows of the mask are set
};

struct ActiveRowInputs {
  InputView grad_y;
  InputView active;
  std::optional<InputView> x;       ///< needed for the weight's gradient
  std::optional<InputView> weight;  ///< needed for the gradient of x
  /// `active` as a list, which is then read in its place.
  std::optional<ActiveRowList> rows = std::nullopt;
};

/// Those that are given are written whole. Each is float64 if the inputs are, and otherwise
/// float32, float16 or bfloat16, as the caller likes.
struct ActiveRowGradients {
  std::optional<OutputView> x;
  std::optional<OutputView> weight;
  std::optional<OutputView> bias;
};

/// The buffers around a caller's own matrix products, all contiguous. Width is the number of active
/// rows, on a GPU padded with zeros so that the products' operands are aligned.
struct ActiveRowPacking {
  TensorSpec grad_y;     ///< (samples, width)
  TensorSpec weight;     ///< (width, In); the packed gradient of the weight is the same
  TensorSpec bias_sums;  ///< partial sums, which `scatter` finishes
};

/// The buffer that `list_active_rows` needs for this mask; it must be aligned to 4 bytes.
TensorSpec active_row_table(const TensorSpec& active);
void list_active_rows(const InputView& active, const OutputView& table,
                      const Context& context = {});

/// The checked shapes of one layer's call. It holds no memory, and threads may share it.
class ActiveRowPlan {
 public:
  /// The three differ only in the tensors that they take the shapes from, and name in errors.
  static ActiveRowPlan linear(const TensorSpec& x, const TensorSpec& weight,
                              const std::optional<TensorSpec>& bias, const TensorSpec& active);
  static ActiveRowPlan grad_weight(const TensorSpec& x, const TensorSpec& grad_y,
                                   const TensorSpec& active);
  static ActiveRowPlan grad_input(const TensorSpec& grad_y, const TensorSpec& weight,
                                  const TensorSpec& active);

  /// The whole pass. Without `inputs.rows`, a GPU's host never learns the mask, so the workspace
  /// has room for every row: the sizes of grad_y and weight, and up to 32 MiB more.
  void run(const ActiveRowInputs& inputs, const ActiveRowGradients& gradients,
           const Context& context = {}) const;

  /// The same pass around a BLAS: `gather`, then
  ///
  ///   grad_x = packed_grad_y * packed_weight      packed_grad_weight = transpose(packed_grad_y) *
  ///   x
  ///
  /// and then `scatter`. Leave out the pair of arguments of any gradient that is not wanted.
  ActiveRowPacking packing(std::int64_t count, Device device) const;
  void gather(const ActiveRowList& rows, const InputView& grad_y, const OutputView& packed_grad_y,
              const std::optional<InputView>& weight,
              const std::optional<OutputView>& packed_weight,
              const std::optional<OutputView>& bias_sums, const Context& context = {}) const;
  void scatter(const ActiveRowList& rows, const std::optional<InputView>& packed_grad_weight,
               const std::optional<OutputView>& grad_weight,
               const std::optional<InputView>& bias_sums,
               const std::optional<OutputView>& grad_bias, const Context& context = {}) const;

 private:
  class Binder;

  ActiveRowPlan(std::string_view op, const TensorSpec& batched, std::int64_t inputs,
                std::int64_t outputs, const TensorSpec& active);

  ActiveRowPacking padded(std::int64_t count, int granule) const;

  std::string_view op_;
  DType dtype_;
  Dims x_shape_;
  Dims y_shape_;
  std::int64_t samples_ = 1;
  std::int64_t inputs_;
  std::int64_t outputs_;
};

/// The first four have one shape, whose first axis has the rows, and any floating-point dtypes.
struct AdamWTensors {
  OutputView parameter;
  OutputView exp_avg;
  OutputView exp_avg_sq;
  InputView gradient;
  OutputView row_steps;  ///< an int64 count for each row, as 8 * rows aligned, contiguous uint8
  std::optional<InputView> active = std::nullopt;  ///< bool, (rows,); all rows if absent
  std::optional<InputView> lr = std::nullopt;      ///< a scalar, which replaces the options' own
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// One step of AdamW, in place. Each active row counts its own step; nothing of the others is read
/// or written. The arithmetic is in float32, or in float64 for such a parameter.
void active_row_adamw(const AdamWTensors& tensors, const AdamWOptions& options = {},
                      const Context& context = {});

}  // namespace halofuse
