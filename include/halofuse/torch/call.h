// A declared operator on LibTorch's tensors: their views, torch's stream, allocator and threads,
// and the autograd node. halofuse/torch.h has the functions that a program calls.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/version.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "halofuse/backends.h"
#include "halofuse/error.h"
#include "halofuse/rescale.h"
#include "halofuse/signature.h"

#if __has_include(<cuda_runtime_api.h>) && __has_include(<c10/cuda/impl/cuda_cmake_macros.h>) && \
    !defined(HALOFUSE_TORCH_WITHOUT_CUDA)
#include <c10/cuda/CUDAStream.h>
#define HALOFUSE_TORCH_HAS_CUDA
#endif
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 210
#include <torch/csrc/stable/c/shim.h>
#define HALOFUSE_TORCH_LENDS_THREADS
#endif

namespace halofuse::torch::detail {

/// In a signature's order, and undefined for what is absent.
using Tensors = std::vector<at::Tensor>;

template <class Error, class... Parts>
void check(bool condition, std::string_view op, const Parts&... message) {
  if (!condition) throw Error(c10::str(std::string(op), ": ", message...));
}

inline constexpr std::pair<DType, at::ScalarType> kDTypes[] = {
    {DType::float32, at::kFloat},  {DType::float16, at::kHalf}, {DType::bfloat16, at::kBFloat16},
    {DType::float64, at::kDouble}, {DType::uint8, at::kByte},   {DType::boolean, at::kBool},
    {DType::int16, at::kShort},    {DType::int32, at::kInt},
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 203
    {DType::uint16, at::kUInt16},
#endif
};

template <class Matches>
auto find_dtype(const Matches& matches) {
  return std::find_if(std::begin(kDTypes), std::end(kDTypes), matches);
}

inline at::ScalarType scalar_type_of(DType dtype) {
  return find_dtype([&](const auto& both) { return both.first == dtype; })->second;
}

inline auto entry_for(const at::Tensor& tensor) {
  return find_dtype([&](const auto& both) { return both.second == tensor.scalar_type(); });
}

inline void check_tensor(std::string_view op, std::string_view parameter, const at::Tensor& tensor,
                         const at::Tensor& first) {
  const std::string name(parameter);
  check<ValueError>(tensor.device() == first.device(), op, name,
                    " must be on the first argument's device, ", first.device(), "; got ",
                    tensor.device());
  check<ValueError>(tensor.is_cpu() || tensor.is_cuda(), op, name,
                    " must be on the CPU or an NVIDIA GPU; got ", tensor.device());
  check<TypeError>(tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage(),
                   op, name, " must be a dense tensor");
  check<TypeError>(entry_for(tensor) != std::end(kDTypes), op, name,
                   " must be float32, float16, bfloat16, float64, uint8, uint16, int16, int32 or, "
                   "for a mask, bool; got ",
                   tensor.scalar_type());
  check<ValueError>(tensor.dim() <= Dims::kMaxRank, op, name, " has too many axes; got ",
                    tensor.dim());
}

inline OutputView view_of(const at::Tensor& tensor) {
  OutputView view(const_cast<void*>(tensor.const_data_ptr()), entry_for(tensor)->first, {}, {});
  for (const std::int64_t size : tensor.sizes()) view.shape.push_back(size);
  for (const std::int64_t stride : tensor.strides()) view.strides.push_back(stride);
  return view;
}

template <class Views>
Views views_of(const Tensors& tensors) {
  Views views(tensors.size());
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    if (tensors[at].defined()) views[at] = view_of(tensors[at]);
  }
  return views;
}

/// Workspace goes back to torch's allocator with this, which orders it by stream.
inline Context context_beside(const at::Tensor& first) {
  Context context;
  context.threads = at::get_num_threads();
#ifdef HALOFUSE_TORCH_LENDS_THREADS
  context.parallel_for = torch_parallel_for;
#endif
  if (first.is_cpu()) return context;
#ifdef HALOFUSE_TORCH_HAS_CUDA
  context.device = Device::cuda;
  context.device_index = first.get_device();
  context.stream = c10::cuda::getCurrentCUDAStream(first.get_device()).stream();
  context.allocate = [bytes = first.options().dtype(at::kByte),
                      lent = Tensors()](std::size_t size) mutable {
    return lent.emplace_back(at::empty({static_cast<std::int64_t>(size)}, bytes)).data_ptr();
  };
  return context;
#else
  throw BackendError(
      "halofuse: for a GPU, compile halofuse/torch.h with CUDA's headers on the path");
#endif
}

/// The CUDA graph that kernels beside this tensor would now go into, or 0.
inline std::uint64_t capture_beside(const at::Tensor& first) {
  return first.is_cpu() ? 0 : cuda_capture(context_beside(first).stream);
}

inline Prepared prepare(Request request, const Tensors& inputs) {
  request.tensors = views_of<Inputs>(inputs);
  request.device = inputs.front().is_cpu() ? Device::cpu : Device::cuda;
  return request.prepare();
}

inline Tensors run(const Prepared& prepared, const Tensors& inputs) {
  Tensors outputs;
  for (const std::optional<Output>& output : prepared.outputs) {
    outputs.emplace_back();
    if (!output) continue;
    outputs.back() =
        at::empty_strided({output->shape.begin(), output->shape.end()},
                          {output->strides.begin(), output->strides.end()},
                          inputs.front().options().dtype(scalar_type_of(output->dtype)));
  }
  prepared.run(views_of<Inputs>(inputs), views_of<Outputs>(outputs),
               context_beside(inputs.front()));
  return outputs;
}

/// The same options, for another pass of the operator.
inline Request for_pass(const Signature& pass, const Request& forward,
                        const std::vector<std::int64_t>& wanted) {
  Request request(pass);
  std::copy(forward.options.begin(), forward.options.end(), request.options.begin());
  request.option("wanted") = wanted;
  return request;
}

/// A call, and what its forward pass leaves for the backward pass.
struct Call : ::torch::CustomClassHolder {
  Call(std::string_view op, Request request) : op(op), request(std::move(request)) {}

  std::string op;
  Request request;
  Tensors inputs;  // until the forward pass has saved them
  std::vector<std::int64_t> wanted;
  std::vector<bool> given, written;  // of the inputs and of the outputs

  // Gradients that the forward pass wrote. The first backward pass scales them in place.
  Tensors early;
  double early_scale = 0;
  ShapeRule result_rule;
  std::uint64_t capture = 0;
};

inline Tensors present(const Tensors& tensors) {
  Tensors found;
  std::copy_if(tensors.begin(), tensors.end(), std::back_inserter(found),
               [](const at::Tensor& tensor) { return tensor.defined(); });
  return found;
}

/// Autograd itself sums and casts a gradient that is wider than its tensor.
struct Halofuse : ::torch::autograd::Function<Halofuse> {
  using Node = ::torch::autograd::AutogradContext;

  static Tensors with_early_gradients(Call& call, Tensors inputs) {
    const Signature& signature = *call.request.signature;
    if (signature.with_gradients == nullptr) return {};
    Request request = for_pass(*signature.with_gradients, call.request, call.wanted);
    inputs.emplace_back();
    Prepared prepared = prepare(request, inputs);
    if ((call.early_scale = prepared.early_scale) == 0) return {};
    request.option("scale") = call.early_scale;
    if (call.early_scale != 1) prepared = prepare(request, inputs);
    Tensors outputs = run(prepared, inputs);
    call.early.assign(outputs.begin() + signature.outputs, outputs.end());
    call.result_rule = prepared.outputs.front()->rule;
    call.capture = capture_beside(inputs.front());
    outputs.resize(signature.outputs);
    return outputs;
  }

  static Tensors forward(Node* node, c10::intrusive_ptr<Call> call, at::TensorList /*present*/) {
    Tensors inputs = std::exchange(call->inputs, {});
    Tensors outputs = with_early_gradients(*call, inputs);
    if (outputs.empty()) outputs = run(prepare(call->request, inputs), inputs);
    for (const at::Tensor& output : outputs) call->written.push_back(output.defined());
    inputs.insert(inputs.end(), outputs.end() - call->request.signature->kept, outputs.end());
    node->save_for_backward(inputs);
    node->saved_data["call"] = c10::IValue::make_capsule(call);
    outputs = present(outputs);
    node->mark_non_differentiable({outputs.begin() + 1, outputs.end()});
    return outputs;
  }

  static Tensors backward(Node* node, Tensors upstreams) {
    Call& call = static_cast<Call&>(*node->saved_data["call"].toCapsule());
    check<BackendError>(!at::GradMode::is_enabled(), call.op,
                        "in C++ there are first derivatives only; got create_graph=true");
    const at::Tensor upstream = upstreams.front().resolve_neg();
    Tensors inputs = node->get_saved_variables();
    Tensors gradients = std::exchange(call.early, {});
    // Unless one CUDA graph holds both passes or neither, either may run again without the other.
    if (gradients.empty() || call.capture != capture_beside(upstream)) {
      inputs.insert(inputs.begin(), upstream);
      const Request request =
          for_pass(*call.request.signature->backward, call.request, call.wanted);
      gradients = run(prepare(request, inputs), inputs);
    } else {
      for (const at::Tensor& gradient : present(gradients)) {
        const int rank = static_cast<int>(gradient.dim());
        rescale(view_of(gradient), as_factors(view_of(upstream), call.result_rule, rank),
                1 / call.early_scale, context_beside(upstream));
      }
    }
    Tensors of_arguments(1);
    for (std::size_t at = 0; at < gradients.size(); ++at) {
      if (call.given[at]) of_arguments.push_back(std::move(gradients[at]));
    }
    return of_arguments;
  }
};

using Named = std::initializer_list<std::pair<std::string_view, at::Tensor>>;

/// Checked, and in the signature's order. The first must be the signature's first.
inline Tensors in_order(std::string_view op, const Signature& signature, Named named) {
  Tensors inputs(signature.tensors.size());
  for (const auto& [name, tensor] : named) {
    const std::size_t at = signature.tensor(name);
    check<TypeError>(tensor.defined() || signature.tensors[at].optional, op, std::string(name),
                     " must be a tensor; got an undefined one");
    if (!tensor.defined()) continue;
    check_tensor(op, name, tensor, named.begin()->second);
    inputs[at] = tensor.resolve_neg();
  }
  return inputs;
}

inline bool is_tracked(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && at::GradMode::is_enabled();
}

/// Training would otherwise go on without that gradient.
inline void check_constant(std::string_view op, std::string_view parameter,
                           const at::Tensor& tensor) {
  const std::string name(parameter);
  check<ValueError>(!is_tracked(tensor), op, name,
                    " must not require a gradient, because it would get none; pass ", name,
                    ".detach()");
}

/// The outputs of a forward pass, of which the first has autograd's history.
inline Tensors evaluate(std::string_view op, Request request, const Tensors& inputs) {
  const auto call = c10::make_intrusive<Call>(op, std::move(request));
  const std::vector<TensorParameter>& parameters = call->request.signature->tensors;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    if (!parameters[at].has_gradient) check_constant(op, parameters[at].name, inputs[at]);
    call->wanted.push_back(is_tracked(inputs[at]));
    call->given.push_back(inputs[at].defined());
  }
  if (std::none_of(inputs.begin(), inputs.end(), is_tracked)) {
    return run(prepare(call->request, inputs), inputs);
  }
  call->inputs = inputs;
  const Tensors arguments = present(inputs);
  const Tensors shown = Halofuse::apply(call, at::TensorList(arguments));
  Tensors outputs;
  auto next = shown.begin();
  for (const bool is_written : call->written)
    outputs.push_back(is_written ? *next++ : at::Tensor());
  return outputs;
}

}  // namespace halofuse::torch::detail
