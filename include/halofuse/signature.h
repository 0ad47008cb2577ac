// Every operator behind one calling convention, for front ends. A signature lists an operator's
// tensors, options and outputs; `prepare` checks a call and lays its outputs out; and what it
// returns runs that call on any tensors of the same dtypes and shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "halofuse/context.h"
#include "halofuse/shape_rule.h"
#include "halofuse/tensor.h"

namespace halofuse {

/// What a tensor holds, from which a front end knows how to join calls into a batch.
enum class Role : std::int32_t {
  image,      ///< shaped as the first tensor
  per_pixel,  ///< shaped as a mask
  per_image,  ///< a scalar, or (N,)
  other,
};

struct TensorParameter {
  std::string_view name;
  /// Among the tensors and options together. It never changes, because saved programs rely on it.
  std::size_t position = 0;
  Role role = Role::other;
  bool optional = false;
  /// Whether the backward pass can write its gradient.
  bool has_gradient = false;
};

/// An option's value. The first alternative leaves an optional one out, and a choice is an integer.
using Value = std::variant<std::monostate, bool, std::int64_t, double, std::vector<std::int64_t>,
                           std::vector<double>>;

enum class Kind : std::int32_t { flag = 1, integer, number, integers, numbers };

using Choice = std::pair<std::string_view, std::int64_t>;

/// One that shares its name with a tensor is what stands for that when it is absent.
struct OptionParameter {
  std::string_view name;
  std::size_t position = 0;
  /// The index of its alternative in `Value`.
  Kind kind = Kind::flag;
  bool optional = false;
  Value fallback;
  /// For an enumeration, the names of its values.
  std::vector<Choice> choices;
};

struct Request;
struct Prepared;

/// Only the first output of a forward pass can be differentiated. The passes that do so end their
/// options with `wanted`, a 0 or a 1 for each tensor of the forward pass, and their outputs with a
/// gradient for each.
struct Signature {
  std::string name;
  std::vector<TensorParameter> tensors;
  std::vector<OptionParameter> options;
  std::size_t outputs = 0;
  /// How many of the last outputs are only for the backward pass to read.
  std::size_t kept = 0;

  /// Takes the first output's upstream gradient, the tensors, and the kept outputs.
  const Signature* backward = nullptr;
  /// If there is one: the outputs and then the gradients, from one pass. It adds a last tensor and
  /// an option, both named `scale`, whose product is the upstream gradient.
  const Signature* with_gradients = nullptr;

  /// Throws for a bad call; see error.h.
  Prepared (*prepare)(const Request& request) = nullptr;

  /// The index of a tensor. Throws ValueError if there is none of that name.
  std::size_t tensor(std::string_view name) const;
};

/// In a signature's order, and empty for what is absent.
using Inputs = std::vector<std::optional<InputView>>;
using Outputs = std::vector<std::optional<OutputView>>;

struct Request {
  /// With no tensors, and each option's default.
  explicit Request(const Signature& signature);

  /// Throws ValueError if there is none of that name.
  Value& option(std::string_view name);

  Prepared prepare() const;

  const Signature* signature;
  /// Their data is not read, and may be null.
  Inputs tensors;
  std::vector<Value> options;
  Device device = Device::cpu;
  /// Refuses at once whatever dtypes and shapes tell, some of which is otherwise left to `run`.
  bool thorough = false;
};

/// What the caller is to allocate. Any other strides will do too, if more slowly.
struct Output : TensorSpec {
  Dims strides;
  /// The axes, from the outermost in memory.
  std::vector<int> order;
  /// For sizes that are symbols: the shape is that of this rule on the tensor `like`.
  ShapeRule rule;
  std::size_t like = 0;
  /// Of a gradient that kernels cannot write in its tensor's own shape and dtype: that tensor,
  /// which broadcasts to this shape. The caller sums and casts.
  std::optional<std::size_t> summed_into = std::nullopt;
};

/// Immutable, and threads may share it.
struct Prepared {
  std::size_t inputs = 0;
  std::vector<std::optional<Output>> outputs;

  /// Of a pass with gradients: the `scale` at which they can be written during the forward pass,
  /// to be multiplied later by the upstream gradient over that scale; or 0 if they cannot be.
  double early_scale = 0;

  std::function<void(const Inputs&, const Outputs&, const Context&)> run;
};

/// The whole family: see `ssim_weight` and `weights` in src/ops/similarity/signature.cpp.
const Signature& ssim_signature();
const Signature& ssim_with_derivatives_signature();
const Signature& lncc_signature();
const Signature& psnr_signature();
const Signature& filter_signature();
const Signature& moments_signature();
const Signature& conv2d_signature();
const Signature& integrated_conv_signature();

struct SsimOptions;
struct LnccOptions;
Request ssim_request(const SsimOptions& options);
Request lncc_request(const LnccOptions& options);

/// A metric's calls share a plan wherever they can, so that only the first waits for a GPU to look
/// at its images. After this, each looks once more.
void forget_plans();

}  // namespace halofuse
