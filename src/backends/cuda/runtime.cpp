#include "backends/cuda/runtime.h"

#include <string>

#include "halofuse/backends.h"
#include "halofuse/error.h"

namespace halofuse {
namespace {

std::string explain(cudaError_t status) {
  cudaGetLastError();  // The error is ours to report; it must not surface in the next call too.
  std::string text = std::string("CUDA reports: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    text += ". This build is for the architectures " HALOFUSE_CUDA_ARCHITECTURES
            "; reinstall halofuse on this machine, or with CUDAARCHS naming its GPU";
  } else if (status == cudaErrorInsufficientDriver) {
    text += ". This build needs an NVIDIA driver for CUDA " +
            std::to_string(CUDART_VERSION / 1000) +
            "; install one, or reinstall halofuse with CUDACXX naming an older nvcc";
  }
  return text;
}

}  // namespace

CudaStatus cuda_status() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  return {true, HALOFUSE_CUDA_ARCHITECTURES, status == cudaSuccess ? "" : explain(status)};
}

namespace cuda {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw BackendError("halofuse: " + explain(status));
}

int device_attribute(int device, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

bool can_start_early(const void* kernel) {
  constexpr int kFirstDriverToCaptureIt = 12030;
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  cudaFuncAttributes attributes = {};
  check(cudaFuncGetAttributes(&attributes, kernel));
  return driver >= kFirstDriverToCaptureIt && attributes.ptxVersion >= 90;
}

DeviceScope::DeviceScope(int device) : device_(device) {
  check(cudaGetDevice(&previous_));
  if (previous_ != device_) check(cudaSetDevice(device_));
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

}  // namespace cuda
}  // namespace halofuse
