#include "array.h"

#include <cstdint>
#include <exception>

#include "host.h"

namespace halofuse::python {
namespace {

std::optional<DType> dtype_of(dlpack::dtype type) {
  const auto is = [&](dlpack::dtype_code code, int bits) {
    return type.code == static_cast<std::uint8_t>(code) && type.bits == bits && type.lanes == 1;
  };
  if (is(dlpack::dtype_code::Float, 32)) return DType::float32;
  if (is(dlpack::dtype_code::Float, 16)) return DType::float16;
  if (is(dlpack::dtype_code::Bfloat, 16)) return DType::bfloat16;
  if (is(dlpack::dtype_code::Float, 64)) return DType::float64;
  if (is(dlpack::dtype_code::UInt, 8)) return DType::uint8;
  if (is(dlpack::dtype_code::UInt, 16)) return DType::uint16;
  if (is(dlpack::dtype_code::Int, 16)) return DType::int16;
  if (is(dlpack::dtype_code::Int, 32)) return DType::int32;
  if (is(dlpack::dtype_code::Bool, 8)) return DType::boolean;
  return std::nullopt;
}

bool describe(Array& array, void* data, dlpack::dtype type, int rank, const std::int64_t* shape,
              const std::int64_t* strides) {
  const std::optional<DType> dtype = dtype_of(type);
  if (!dtype || rank > Dims::kMaxRank) return false;
  array.data = data;
  array.dtype = *dtype;
  for (int axis = 0; axis < rank; ++axis) {
    array.shape.push_back(shape[axis]);
    array.strides.push_back(strides[axis]);
  }
  return true;
}

bool read_by_exchange(nb::handle tensor, Array& array) {
  const ExchangeApi* api = host().exchange_api;
  if (api == nullptr) return false;
  dlpack::dltensor view;
  if (api->describe(tensor.ptr(), &view) != 0) throw nb::python_error();
  const int type = view.device.device_type;
  const bool on_cuda = type == nb::device::cuda::value || type == nb::device::rocm::value;
  if (!on_cuda && type != nb::device::cpu::value) return false;
  array.device = on_cuda ? Device::cuda : Device::cpu;
  array.ordinal = view.device.device_id;
  array.exchanged_on = view.device;
  return describe(array, static_cast<char*>(view.data) + view.byte_offset, view.dtype, view.ndim,
                  view.shape, view.strides);
}

// For earlier releases of torch, and for Metal. It throws if the tensor is not one for the core.
void read_by_attributes(nb::handle tensor, Array& array) {
  static const nb::handle kDevice = interned("device");
  static const nb::handle kDtype = interned("dtype");
  static const nb::handle kGetDevice = interned("get_device");
  static const nb::handle kShape = interned("shape");
  static const nb::handle kStride = interned("stride");

  array.device = nb::cast<Device>(host().device_of(tensor.attr(kDevice)));
  array.ordinal = array.device == Device::cpu ? 0 : nb::cast<int>(tensor.attr(kGetDevice)());
  array.dtype = nb::cast<DType>(host().dtypes[tensor.attr(kDtype)]);
  // NOLINTNEXTLINE(*-int-to-ptr)
  array.data = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(host().address_of(tensor)));
  for (const nb::handle size : nb::cast<nb::tuple>(tensor.attr(kShape))) {
    array.shape.push_back(nb::cast<std::int64_t>(size));
  }
  for (const nb::handle stride : nb::cast<nb::tuple>(tensor.attr(kStride)())) {
    array.strides.push_back(nb::cast<std::int64_t>(stride));
  }
}

}  // namespace

bool read_tensor(nb::handle object, Array& array) noexcept {
  try {
    if (!read_by_exchange(object, array)) read_by_attributes(object, array);
  } catch (const std::exception&) {
    return false;
  }
  array.object = object;
  array.is_tensor = true;
  if (array.device == Device::cuda) array.device = host().cuda_tensors_on;
  if (array.device == Device::cpu) array.device = host().cpu_tensors_on;
  if (array.device == Device::metal) array.data = object.ptr();
  return array.data != nullptr || array.shape.product() == 0;
}

bool read_tensor_or_array(nb::handle object, Array& array) noexcept {
  const bool is_cupy = object.type().is(host().cupy.type);
  if (!is_cupy && PyObject_CheckBuffer(object.ptr()) == 0) return read_tensor(object, array);
  nb::ndarray<nb::ro> view;
  try {
    // Kernels go on CuPy's own stream, so it need not order any other after that.
    const nb::object source =
        is_cupy ? object.attr("__dlpack__")("stream"_a = -1) : nb::borrow(object);
    if (!nb::try_cast(source, view, false)) return false;
  } catch (const std::exception&) {
    return false;
  }
  array.object = object;
  array.device = view.device_type() == nb::device::cpu::value ? Device::cpu : Device::cuda;
  array.ordinal = view.device_id();
  return describe(array, const_cast<void*>(view.data()), view.dtype(),
                  static_cast<int>(view.ndim()), view.shape_ptr(), view.stride_ptr());
}

}  // namespace halofuse::python
