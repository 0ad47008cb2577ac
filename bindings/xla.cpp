// The handlers through which XLA, and so JAX, calls any declared operator. They run without Python.
//
// A call's attributes are `signature`, its name; `given`, a bit for each tensor that is present;
// and its options by name, but for those that are None or empty. `_jax/launch.py` writes them.
#include <xla/ffi/api/ffi.h>

#include <exception>
#include <new>
#include <string>

#include "halofuse/error.h"
#include "operators.h"
#include "signatures.h"

namespace halofuse::python {
namespace {

namespace ffi = xla::ffi;

template <class T>
T value_of(ffi::ErrorOr<T> result) {
  if (result.has_error()) throw ValueError("halofuse: " + result.error().message());
  return *result;
}

DType dtype_of(ffi::DataType type) {
  switch (type) {
    case ffi::F32: return DType::float32;
    case ffi::F16: return DType::float16;
    case ffi::BF16: return DType::bfloat16;
    case ffi::F64: return DType::float64;
    case ffi::U8: return DType::uint8;
    case ffi::U16: return DType::uint16;
    case ffi::PRED: return DType::boolean;
    case ffi::S16: return DType::int16;
    case ffi::S32: return DType::int32;
    default: throw TypeError("halofuse: XLA passed a dtype that no kernel reads");
  }
}

OutputView view_of(const ffi::AnyBuffer& buffer) {
  Dims shape;
  for (const std::int64_t size : buffer.dimensions()) shape.push_back(size);
  return {buffer.untyped_data(), dtype_of(buffer.element_type()), shape};
}

const Signature& signature_named(std::string_view name) {
  for (const Signature* forward : signatures()) {
    for (const Signature* pass : {forward, forward->backward, forward->with_gradients}) {
      if (pass != nullptr && pass->name == name) return *pass;
    }
  }
  throw ValueError("halofuse: there is no operator " + std::string(name));
}

template <class T>
std::vector<T> list_in(const ffi::Dictionary& attributes, std::string_view name) {
  const auto list = value_of(attributes.get<ffi::Span<const T>>(name));
  return {list.begin(), list.end()};
}

Value option_in(const ffi::Dictionary& attributes, const OptionParameter& option) {
  const std::string_view name = option.name;
  if (!attributes.contains(name)) return option.optional ? Value() : option.fallback;
  switch (option.kind) {
    case Kind::flag: return value_of(attributes.get<bool>(name));
    case Kind::integer: return value_of(attributes.get<std::int64_t>(name));
    case Kind::number: return value_of(attributes.get<double>(name));
    case Kind::integers: return list_in<std::int64_t>(attributes, name);
    case Kind::numbers: return list_in<double>(attributes, name);
  }
  return {};
}

void run(const ffi::Dictionary& attributes, const ffi::RemainingArgs& arguments,
         const ffi::RemainingRets& results, const Context& context) {
  const Signature& signature =
      signature_named(value_of(attributes.get<std::string_view>("signature")));
  const auto given = value_of(attributes.get<std::uint64_t>("given"));
  Request request(signature);
  request.device = context.device;
  for (std::size_t at = 0, next = 0; at < request.tensors.size(); ++at) {
    if ((given >> at & 1) == 0) continue;
    request.tensors[at] = view_of(value_of(arguments.get<ffi::AnyBuffer>(next++)));
  }
  for (std::size_t at = 0; at < request.options.size(); ++at) {
    request.options[at] = option_in(attributes, signature.options[at]);
  }

  const Prepared prepared = request.prepare();
  Outputs outputs(prepared.outputs.size());
  for (std::size_t at = 0, next = 0; at < outputs.size(); ++at) {
    if (prepared.outputs[at]) outputs[at] = view_of(*value_of(results.get<ffi::AnyBuffer>(next++)));
  }
  prepared.run(request.tensors, outputs, context);
}

// No exception may cross into XLA.
template <class Work>
ffi::Error guarded(const Work& work) {
  try {
    work();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(error.what());
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "halofuse: there is no memory for the workspace"};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  } catch (...) {
    return ffi::Error::Internal("halofuse: a call failed");
  }
}

ffi::Error on_cpu(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                  ffi::Dictionary attributes) {
  return guarded([&] { run(attributes, arguments, results, Context()); });
}

// XLA's scratch memory is ordered by its stream, so it may go back once the kernels are launched.
ffi::Error on_cuda(void* stream, std::int32_t ordinal, ffi::ScratchAllocator scratch,
                   ffi::RemainingArgs arguments, ffi::RemainingRets results,
                   ffi::Dictionary attributes) {
  return guarded([&] {
    Context context;
    context.device = Device::cuda;
    context.device_index = ordinal;
    context.stream = stream;
    context.allocate = [&](std::size_t bytes) {
      return scratch.Allocate(bytes, 16).value_or(nullptr);
    };
    run(attributes, arguments, results, context);
  });
}

XLA_FFI_DEFINE_HANDLER(kOnCpu, on_cpu, ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs());

XLA_FFI_DEFINE_HANDLER(kOnCuda, on_cuda,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void*>>()
                           .Ctx<ffi::DeviceOrdinal>()
                           .Ctx<ffi::ScratchAllocator>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attrs());

nanobind::object handler(bool is_for_cuda) {
  return nanobind::capsule(reinterpret_cast<void*>(is_for_cuda ? kOnCuda : kOnCpu));
}

const Operator kXla([](nanobind::module_& module) { module.def("xla_handler", handler); });

}  // namespace
}  // namespace halofuse::python
