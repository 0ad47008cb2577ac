// What an operator's declaration is given as it plans a call; see declare.h.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "core/check.h"
#include "halofuse/signature.h"

namespace halofuse {

enum class Pass : std::int32_t { forward, backward, with_gradients };

// An operator's signatures, which point to each other and so must stay where they are.
struct Declared {
  Signature forward;
  Signature backward;
  Signature with_gradients;
  std::vector<std::string_view> outputs;

  void derive_passes(Pass last, Prepared (*prepare)(const Request&));
  void check_counts(Pass pass, const Inputs& inputs, const Outputs& outputs) const;
};

// Tensors and outputs go by their declared names.
class Planner {
 public:
  using Names = std::initializer_list<std::string_view>;

  // Checks that the request fits its signature, and lays out each wanted gradient as its tensor.
  Planner(const Declared& declared, const Request& request);

  const Checker& check() const { return check_; }
  Pass pass() const { return pass_; }
  Device device() const { return request_.device; }
  bool is_thorough() const { return request_.thorough; }
  double scale() const;
  bool wants(std::string_view tensor) const;
  bool wants_any(DType dtype) const;

  // The request's tensors, with an address that passes every check and must not be read.
  const Inputs& stand_ins() const { return stand_ins_; }

  // An output whose shape follows from the first tensor's. If it has that rank, its axes have that
  // order in memory, unless another is given. An output that is not planned is absent.
  void output(std::string_view name, DType dtype, const ShapeRule& rule,
              std::vector<int> order = {});

  // For a wanted gradient that kernels cannot write in its tensor's own shape and dtype.
  void widen_gradient(std::string_view name, DType dtype, const ShapeRule& rule);

  void allow_early_gradients(double scale) { prepared_.early_scale = scale; }

  // One plan for all calls whose first two tensors have these dtypes and shapes, and whose options
  // are these, but for the values of the `scheduled` ones. See `forget_plans`.
  template <class Make>
  auto shared_plan(const Make& make, Names scheduled = {}) const {
    using Plan = decltype(make());
    return *std::static_pointer_cast<const Plan>(
        remembered([&] { return std::make_shared<const Plan>(make()); }, scheduled));
  }

  Prepared finish() { return std::move(prepared_); }

 private:
  using AnyPlan = std::shared_ptr<const void>;

  AnyPlan remembered(const std::function<AnyPlan()>& make, Names scheduled) const;
  void plan_gradients();
  const InputView& tensor(std::size_t index) const;
  std::size_t first_tensor() const { return pass_ == Pass::backward ? 1 : 0; }
  std::size_t first_gradient() const;

  const Declared& declared_;
  const Request& request_;
  Checker check_;
  Pass pass_;
  Inputs stand_ins_;
  Prepared prepared_;
};

}  // namespace halofuse
