// From an operator's declaration to its signatures. A declaration is a class:
//
//   struct Psnr {
//     static constexpr std::string_view kName = "psnr";
//     static constexpr Pass kLastPass = Pass::backward;
//     struct Options;  // its members' initial values are the defaults
//     struct Tensors;
//     static void declare(auto& list, Options& options, Tensors& tensors);
//     Psnr(const Options& options, const Tensors& tensors, Planner& planner);  // checks and plans
//     void run(Tensors tensors, const Context& context) const;
//   };
//
// `declare` names each member once, by the methods that `Visitor` lists. It is called to describe
// the operator, to read a call's options, and to bind its tensors. Saved programs give arguments by
// their positions, so a new tensor or option goes after all the others.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <type_traits>

#include "core/planner.h"
#include "halofuse/reduction.h"
#include "halofuse/window.h"

namespace halofuse {

// The initial value of a tensor that every call has.
inline InputView unbound() { return {nullptr, DType::float32, {}, {}}; }

constexpr Choice kPaddings[] = {
    {"valid", 0}, {"zeros", 1}, {"same", 1}, {"reflect", 2}, {"replicate", 3}};
constexpr Choice kReductions[] = {{"mean", 0}, {"image", 1}, {"channel", 2}, {"none", 3}};

inline int spatial_rank(const Checker& check, std::int64_t spatial_dims) {
  check.that(spatial_dims == 2 || spatial_dims == 3, "spatial_dims must be 2 or 3; got ",
             spatial_dims);
  return static_cast<int>(spatial_dims);
}

namespace declaration {

using Choices = std::span<const Choice>;
using Pair = std::array<std::int64_t, 2>;

template <class T>
constexpr bool kIsOptional = false;
template <class T>
constexpr bool kIsOptional<std::optional<T>> = true;

template <class T>
Value value_of(const T& member) {
  if constexpr (kIsOptional<T>) {
    return member ? value_of(*member) : Value();
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<std::int64_t>(member);
  } else if constexpr (std::is_same_v<T, Pair>) {
    return std::vector(member.begin(), member.end());
  } else {
    return member;
  }
}

// The value has been checked against its parameter.
template <class T>
void assign(const Checker& check, std::string_view name, const Value& value, T& member) {
  if constexpr (kIsOptional<T>) {
    if (value.index() == 0) return member.reset();
    assign(check, name, value, member.emplace());
  } else if constexpr (std::is_enum_v<T>) {
    member = static_cast<T>(std::get<std::int64_t>(value));
  } else if constexpr (std::is_same_v<T, Pair>) {
    const auto& both = std::get<std::vector<std::int64_t>>(value);
    check.that(both.size() == 2, name, " must be a pair; got ", both.size(), " integers");
    member = {both[0], both[1]};
  } else {
    member = std::get<T>(value);
  }
}

// Each visitor does something for some of these. `declare` is a template, so none is virtual.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
struct Visitor {
  using Gradient = std::optional<OutputView>;

  void tensor(std::string_view /*name*/, auto& /*view*/, Role, Gradient* = nullptr) {}
  void option(std::string_view /*name*/, auto& /*member*/, Choices = {}) {}
  void output(std::string_view /*name*/, std::optional<OutputView>&) {}
  // An output that the backward pass reads. These follow the others.
  void kept(std::string_view /*name*/, std::optional<OutputView>&, std::optional<InputView>&) {}
  void upstream(std::optional<InputView>&) {}
};

struct Describer : Visitor {
  Declared declared;

  std::size_t position() const {
    return declared.forward.tensors.size() + declared.forward.options.size();
  }

  template <class View>
  void tensor(std::string_view name, View& /*view*/, Role role, Gradient* gradient = nullptr) {
    declared.forward.tensors.push_back(
        {name, position(), role, kIsOptional<View>, gradient != nullptr});
  }

  template <class T>
  void option(std::string_view name, T& member, Choices choices = {}) {
    T present{};
    if constexpr (kIsOptional<T>) present.emplace();
    const auto kind = static_cast<Kind>(value_of(present).index());
    declared.forward.options.push_back({name,
                                        position(),
                                        kind,
                                        kIsOptional<T>,
                                        value_of(member),
                                        {choices.begin(), choices.end()}});
  }

  void output(std::string_view name, std::optional<OutputView>& /*view*/) {
    declared.outputs.push_back(name);
  }

  void kept(std::string_view name, std::optional<OutputView>& view, std::optional<InputView>&) {
    output(name, view);
    ++declared.forward.kept;
  }
};

struct OptionReader : Visitor {
  const Checker& check;
  const Value* next;

  void option(std::string_view name, auto& member, Choices /*choices*/ = {}) {
    assign(check, name, *next++, member);
  }
};

// Each pointer steps through its part of a call's inputs or outputs, and is null if it has none.
struct Binder : Visitor {
  const std::optional<InputView>* factors = nullptr;
  const std::optional<InputView>* tensors = nullptr;
  const std::optional<InputView>* kept_outputs = nullptr;
  const std::optional<OutputView>* outputs = nullptr;
  const std::optional<OutputView>* gradients = nullptr;

  Binder(const Signature& forward, Pass pass, const Inputs& in, const Outputs& out);

  template <class View>
  void tensor(std::string_view /*name*/, View& view, Role, Gradient* gradient = nullptr) {
    if (const std::optional<InputView>& given = *tensors++) view = *given;
    if (gradients == nullptr) return;
    if (gradient != nullptr) *gradient = *gradients;
    ++gradients;
  }

  void output(std::string_view /*name*/, std::optional<OutputView>& view) {
    if (outputs != nullptr) view = *outputs++;
  }

  void kept(std::string_view name, std::optional<OutputView>& written,
            std::optional<InputView>& read) {
    output(name, written);
    if (kept_outputs != nullptr) read = *kept_outputs++;
  }

  void upstream(std::optional<InputView>& view) const {
    if (factors != nullptr) view = *factors;
  }
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)

template <class Op>
Declared described(typename Op::Options options = {}) {
  Describer describer;
  typename Op::Tensors tensors;
  Op::declare(describer, options, tensors);
  describer.declared.forward.name = Op::kName;
  describer.declared.forward.outputs = describer.declared.outputs.size();
  return std::move(describer.declared);
}

template <class Op>
typename Op::Tensors bound(Binder binder) {
  static typename Op::Options unread;
  typename Op::Tensors tensors;
  Op::declare(binder, unread, tensors);
  return tensors;
}

template <class Op>
const Declared& declared();

template <class Op>
Prepared prepare(const Request& request) {
  const Declared& of = declared<Op>();
  Planner planner(of, request);
  typename Op::Options options;
  typename Op::Tensors tensors = bound<Op>({of.forward, planner.pass(), planner.stand_ins(), {}});
  OptionReader reader = {{}, planner.check(), request.options.data()};
  Op::declare(reader, options, tensors);

  const auto op = std::make_shared<const Op>(options, tensors, planner);
  Prepared prepared = planner.finish();
  prepared.run = [op, &of, pass = planner.pass()](const Inputs& inputs, const Outputs& outputs,
                                                  const Context& context) {
    of.check_counts(pass, inputs, outputs);
    op->run(bound<Op>({of.forward, pass, inputs, outputs}), context);
  };
  return prepared;
}

// Never destroyed: threads may still be in a call when the process exits.
template <class Op>
const Declared& declared() {
  static const Declared* const only = [] {
    auto* made = new Declared(described<Op>());
    made->derive_passes(Op::kLastPass, prepare<Op>);
    return made;
  }();
  return *only;
}

}  // namespace declaration

template <class Op>
const Signature& signature_of() {
  return declaration::declared<Op>().forward;
}

// A request for the forward pass, with these options.
template <class Op>
Request request_of(const typename Op::Options& options) {
  Request request(signature_of<Op>());
  request.options = Request(declaration::described<Op>(options).forward).options;
  return request;
}

}  // namespace halofuse
