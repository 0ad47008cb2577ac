#include "core/planner.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <string>
#include <unordered_map>

namespace halofuse {
namespace {

void check_option(const Checker& check, const OptionParameter& option, const Value& value) {
  const bool is_left_out = option.optional && value.index() == 0;
  check.that<TypeError>(is_left_out || value.index() == static_cast<std::size_t>(option.kind),
                        option.name, " must hold the alternative ", static_cast<int>(option.kind),
                        " of Value; got ", value.index());
  if (is_left_out || option.choices.empty()) return;
  const std::int64_t chosen = std::get<std::int64_t>(value);
  const std::int64_t last = option.choices.back().second;
  check.that(chosen >= 0 && chosen <= last, option.name, " must be from 0 to ", last, "; got ",
             chosen);
}

std::vector<int> in_order(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// An axis that is broadcast, or has one element, says nothing of the layout and keeps its place.
std::vector<int> order_of(const InputView& view) {
  std::vector<int> order = in_order(view.shape.rank());
  std::vector<int> places;
  std::copy_if(order.begin(), order.end(), std::back_inserter(places),
               [&](int axis) { return view.shape[axis] > 1 && view.strides[axis] != 0; });
  std::vector<int> sorted = places;
  std::stable_sort(sorted.begin(), sorted.end(), [&](int a, int b) {
    return std::abs(view.strides[a]) > std::abs(view.strides[b]);
  });
  for (std::size_t at = 0; at < places.size(); ++at) order[places[at]] = sorted[at];
  return order;
}

Output laid_out(DType dtype, const ShapeRule& rule, const InputView& like, std::size_t index,
                std::vector<int> order = {}) {
  const Dims shape = shape_by(rule, like.shape);
  const bool follows = order.empty() && shape.rank() == like.shape.rank();
  if (order.empty()) order = follows ? order_of(like) : in_order(shape.rank());
  Dims strides = shape;
  std::int64_t step = 1;
  bool has_its_strides = follows && shape == like.shape;
  for (int at = shape.rank() - 1; at >= 0; --at) {
    const int axis = order[at];
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
    has_its_strides = has_its_strides && (shape[axis] == 1 ? like.strides[axis] > 0
                                                           : like.strides[axis] == strides[axis]);
  }
  return {{dtype, shape}, has_its_strides ? like.strides : strides, std::move(order), rule, index};
}

struct Plans {
  static constexpr std::size_t kMost = 16384;

  std::mutex mutex;
  std::unordered_map<std::string, std::shared_ptr<const void>> by_key;
};

// Never destroyed: threads may still be in a call when the process exits.
Plans& plans() {
  static auto* const only = new Plans;
  return *only;
}

template <class T>
void append(std::string& key, const T& value) {
  if constexpr (requires { value.begin(); }) {
    append(key, value.end() - value.begin());
    for (const auto element : value) append(key, element);
  } else if constexpr (!std::is_empty_v<T>) {
    key.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
}

}  // namespace

Planner::Planner(const Declared& declared, const Request& request)
    : declared_(declared),
      request_(request),
      check_(declared.forward.name),
      pass_(request.signature == &declared.backward         ? Pass::backward
            : request.signature == &declared.with_gradients ? Pass::with_gradients
                                                            : Pass::forward),
      stand_ins_(request.tensors) {
  const Signature& signature = *request.signature;
  check_.that(request.tensors.size() == signature.tensors.size() &&
                  request.options.size() == signature.options.size(),
              "a request must have a place for each tensor and option of its signature");
  for (std::size_t at = 0; at < signature.options.size(); ++at) {
    check_option(check_, signature.options[at], request.options[at]);
  }
  static constexpr double kAligned = 0;
  for (std::size_t at = 0; at < signature.tensors.size(); ++at) {
    const TensorParameter& parameter = signature.tensors[at];
    std::optional<InputView>& view = stand_ins_[at];
    check_.that<TypeError>(view || parameter.optional, parameter.name, " must be given; got none");
    if (!view) continue;
    view->data = &kAligned;
    check_.readable(parameter.name, *view, {});
  }
  prepared_.inputs = signature.tensors.size();
  prepared_.outputs.resize(signature.outputs);
  if (pass_ != Pass::forward) plan_gradients();
}

void Planner::plan_gradients() {
  const auto& wanted = std::get<std::vector<std::int64_t>>(request_.options.back());
  const std::vector<TensorParameter>& parameters = declared_.forward.tensors;
  check_.that(wanted.size() <= parameters.size(), "wanted must have at most ", parameters.size(),
              " elements; got ", wanted.size());
  for (std::size_t at = 0; at < wanted.size(); ++at) {
    if (wanted[at] == 0) continue;
    const std::string_view name = parameters[at].name;
    check_.that(parameters[at].has_gradient && stand_ins_[first_tensor() + at],
                "there is no gradient of ", name, " to write");
    const InputView& source = tensor(at);
    check_.that<TypeError>(is_floating(source.dtype), name,
                           " must be floating point to have a gradient; got ", source.dtype);
    prepared_.outputs[first_gradient() + at] =
        laid_out(source.dtype, same_shape(source.shape.rank()), source, first_tensor() + at);
  }
}

const InputView& Planner::tensor(std::size_t index) const {
  return stand_ins_[first_tensor() + index].value();  // NOLINT(*-unchecked-optional-access)
}

std::size_t Planner::first_gradient() const {
  return pass_ == Pass::backward ? 0 : declared_.outputs.size();
}

double Planner::scale() const {
  if (pass_ != Pass::with_gradients) return 1;
  return std::get<double>(request_.options[declared_.forward.options.size()]);
}

bool Planner::wants(std::string_view tensor) const {
  return pass_ != Pass::forward &&
         prepared_.outputs[first_gradient() + declared_.forward.tensor(tensor)];
}

bool Planner::wants_any(DType dtype) const {
  const auto first = prepared_.outputs.begin() + static_cast<std::ptrdiff_t>(first_gradient());
  return std::any_of(first, prepared_.outputs.end(),
                     [&](const auto& gradient) { return gradient && gradient->dtype == dtype; });
}

void Planner::output(std::string_view name, DType dtype, const ShapeRule& rule,
                     std::vector<int> order) {
  if (pass_ == Pass::backward) return;
  const auto& names = declared_.outputs;
  prepared_.outputs.at(std::find(names.begin(), names.end(), name) - names.begin()) =
      laid_out(dtype, rule, tensor(0), 0, std::move(order));
}

void Planner::widen_gradient(std::string_view name, DType dtype, const ShapeRule& rule) {
  const std::size_t at = declared_.forward.tensor(name);
  Output wide = laid_out(dtype, rule, tensor(0), first_tensor());
  if (dtype == tensor(at).dtype && wide.shape.product() == tensor(at).shape.product()) return;
  wide.summed_into = first_tensor() + at;
  prepared_.outputs[first_gradient() + at] = std::move(wide);
}

Planner::AnyPlan Planner::remembered(const std::function<AnyPlan()>& make, Names scheduled) const {
  std::string key;
  key.reserve(512);
  append(key, declared_.forward.name);
  for (const std::size_t at : {0, 1}) {
    append(key, tensor(at).dtype);
    append(key, tensor(at).shape);
  }
  for (std::size_t at = 0; at < declared_.forward.options.size(); ++at) {
    append(key, request_.options[at].index());
    if (std::ranges::count(scheduled, declared_.forward.options[at].name) > 0) continue;
    std::visit([&](const auto& value) { append(key, value); }, request_.options[at]);
  }

  auto& [mutex, by_key] = plans();
  const std::scoped_lock lock(mutex);
  if (const auto found = by_key.find(key); found != by_key.end()) return found->second;
  if (by_key.size() >= Plans::kMost) {
    bool is_odd = false;  // Half stay, so that a cycle through more still finds some.
    std::erase_if(by_key, [&](const auto& /*entry*/) { return is_odd = !is_odd; });
  }
  return by_key.emplace(std::move(key), make()).first->second;
}

void forget_plans() {
  const std::scoped_lock lock(plans().mutex);
  plans().by_key.clear();
}

}  // namespace halofuse
