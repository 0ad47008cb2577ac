#include "backends/cuda/runtime.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "backends/gpu.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"

namespace halofuse {
namespace {

std::string describe(cudaError_t status) {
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

// Calls `ask` once for each key. Each lambda has a type, and so a memory, of its own.
template <class Key, class Ask>
auto remembered(const Key& key, const Ask& ask) {
  static std::mutex mutex;
  static std::map<Key, decltype(ask())> answers;
  const std::lock_guard lock(mutex);
  const auto known = answers.find(key);
  return known != answers.end() ? known->second : answers.emplace(key, ask()).first->second;
}

}  // namespace

CudaStatus cuda_status() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  return {true, HALOFUSE_CUDA_ARCHITECTURES, status == cudaSuccess ? "" : describe(status)};
}

namespace cuda {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw BackendError("halofuse: " + describe(status));
}

int device_attribute(int device, cudaDeviceAttr attribute) {
  return remembered(std::pair(device, attribute), [&] {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, attribute, device));
    return value;
  });
}

int most_shared_bytes(int device) {
  static const int cap = [] {
    const char* kilobytes = std::getenv("HALOFUSE_CUDA_SHARED_KB");  // NOLINT(*-mt-unsafe)
    return kilobytes == nullptr ? std::numeric_limits<int>::max() : 1024 * std::stoi(kilobytes);
  }();
  return std::min(cap, device_attribute(device, cudaDevAttrMaxSharedMemoryPerBlockOptin));
}

int multiprocessor_count(int device) {
  return device_attribute(device, cudaDevAttrMultiProcessorCount);
}

bool can_start_early(int device, const void* kernel) {
  return remembered(std::pair(device, kernel), [&] {
    constexpr int kFirstDriverToCaptureIt = 12030;
    int driver = 0;
    check(cudaDriverGetVersion(&driver));
    cudaFuncAttributes attributes = {};
    check(cudaFuncGetAttributes(&attributes, kernel));
    return driver >= kFirstDriverToCaptureIt && attributes.ptxVersion >= 90;
  });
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
