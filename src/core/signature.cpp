// The signatures of an operator's passes, which all follow from that of its forward pass.
#include "core/declare.h"

namespace halofuse {
namespace {

template <class Parameter>
std::size_t index_of(const Signature& signature, const std::vector<Parameter>& parameters,
                     std::string_view name) {
  std::size_t at = 0;
  while (at < parameters.size() && parameters[at].name != name) ++at;
  Checker(signature.name).that(at < parameters.size(), "there is no argument ", name);
  return at;
}

// What a pass adds takes the first positions, so that the operator can still gain arguments.
Signature with_room(Signature pass, std::string_view suffix, std::size_t added) {
  pass.name += suffix;
  pass.backward = pass.with_gradients = nullptr;
  for (TensorParameter& tensor : pass.tensors) tensor.position += added;
  for (OptionParameter& option : pass.options) option.position += added;
  return pass;
}

OptionParameter wanted(std::size_t position) {
  return {"wanted", position, Kind::integers, false, std::vector<std::int64_t>(), {}};
}

}  // namespace

std::size_t Signature::tensor(std::string_view name) const {
  return index_of(*this, tensors, name);
}

Request::Request(const Signature& signature)
    : signature(&signature), tensors(signature.tensors.size()) {
  options.reserve(signature.options.size());
  for (const OptionParameter& option : signature.options) options.push_back(option.fallback);
}

Value& Request::option(std::string_view name) {
  return options.at(index_of(*signature, signature->options, name));
}

void Declared::derive_passes(Pass last, Prepared (*prepare)(const Request&)) {
  forward.prepare = prepare;

  backward = with_room(forward, "_backward", 2 + forward.kept);
  backward.tensors.insert(backward.tensors.begin(), {"upstream", 0});
  for (std::size_t at = 0; at < forward.kept; ++at) {
    backward.tensors.push_back({outputs[outputs.size() - forward.kept + at], 1 + at});
  }
  backward.options.push_back(wanted(1 + forward.kept));
  backward.outputs = forward.tensors.size();
  backward.kept = 0;

  with_gradients = with_room(forward, "_with_gradients", 3);
  with_gradients.tensors.push_back({"scale", 0, Role::other, true});
  with_gradients.options.push_back({"scale", 1, Kind::number, false, 1.0, {}});
  with_gradients.options.push_back(wanted(2));
  with_gradients.outputs += forward.tensors.size();

  if (last >= Pass::backward) forward.backward = &backward;
  if (last >= Pass::with_gradients) forward.with_gradients = &with_gradients;
}

void Declared::check_counts(Pass pass, const Inputs& inputs, const Outputs& outputs) const {
  const Signature& due = pass == Pass::forward    ? forward
                         : pass == Pass::backward ? backward
                                                  : with_gradients;
  const Checker check(forward.name);
  check.that(inputs.size() == due.tensors.size() && outputs.size() == due.outputs,
             "there must be places for ", due.tensors.size(), " inputs and ", due.outputs,
             " outputs; got ", inputs.size(), " and ", outputs.size());
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    check.that<TypeError>(inputs[at] || due.tensors[at].optional, due.tensors[at].name,
                          " must be given; got none");
  }
  check.that(pass == Pass::backward || (outputs.front() && (due.kept == 0 || outputs.back())),
             "every output that was planned must be given");
}

declaration::Binder::Binder(const Signature& forward, Pass pass, const Inputs& in,
                            const Outputs& out)
    : tensors(in.data()) {
  if (pass == Pass::backward) {
    factors = tensors++;
    kept_outputs = tensors + forward.tensors.size();
  }
  if (pass == Pass::with_gradients) factors = &in.back();
  if (out.empty()) return;
  if (pass != Pass::backward) outputs = out.data();
  if (pass != Pass::forward) gradients = out.data() + (out.size() - forward.tensors.size());
}

}  // namespace halofuse
