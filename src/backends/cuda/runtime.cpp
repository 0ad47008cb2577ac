#include "backends/cuda/runtime.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <limits>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <utility>

#include "backends/gpu.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"

namespace halofuse {
namespace {

constexpr const char* kRebuild =
    "reinstall halofuse from its source: pip install --force-reinstall --no-deps --no-cache-dir .";

std::string version_name(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string describe(cudaError_t status) {
  cudaGetLastError();  // The error is ours to report; it must not surface in the next call too.
  std::string text = std::string("CUDA reports: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    text += ". This build is for the architectures " HALOFUSE_CUDA_ARCHITECTURES "; ";
    text += kRebuild;
  } else if (status == cudaErrorInsufficientDriver || status == cudaErrorUnsupportedPtxVersion) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0)
      return "no NVIDIA driver is installed, and the CUDA kernels need an NVIDIA GPU";
    text += ". The driver is for CUDA " + version_name(driver) + " and this build is for " +
            version_name(CUDART_VERSION) + ". Update the driver, or name an older nvcc in " +
            "CUDACXX and " + kRebuild;
  }
  return text;
}

// Machine code runs on the later GPUs of its own generation, and PTX on every later GPU. A name
// such as "native" or "all" does not tell, so a launch must.
bool may_have_code_for(int capability) {
  std::istringstream architectures(HALOFUSE_CUDA_ARCHITECTURES);
  for (std::string name; std::getline(architectures, name, ',');) {
    if (std::isdigit(name.front()) == 0) return true;
    const int least = std::stoi(name);
    if (capability >= least && (capability / 10 == least / 10 || !name.ends_with("-real"))) {
      return true;
    }
  }
  return false;
}

// Empty if some GPU can run the kernels. Asking for attributes creates no context.
std::string obstacle_among(int devices) {
  int best = 0;
  for (int device = 0; device < devices; ++device) {
    int major = 0;
    int minor = 0;
    cuda::check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    cuda::check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
    const int capability = 10 * major + minor;
    if (may_have_code_for(capability)) return "";
    best = std::max(best, capability);
  }
  const std::string gpu = "the GPU has compute capability " + std::to_string(best / 10) + "." +
                          std::to_string(best % 10) + ", and ";
  if (best < 70) return gpu + "the kernels need 7.0. Keep the tensors on the CPU";
  return gpu + "this build is for " HALOFUSE_CUDA_ARCHITECTURES ". " +
         (best < 75 ? "Name an nvcc of CUDA 12 in CUDACXX, and " : "On this machine, ") + kRebuild;
}

// A function of the driver. Each returns a code that means what the runtime's same code does.
template <class... Arguments>
auto driver_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  cuda::check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
#else
  cuda::check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
  if (function == nullptr) throw BackendError(std::string("halofuse: the driver has no ") + name);
  return reinterpret_cast<cudaError_t (*)(Arguments...)>(function);
}

struct Driver {
  cudaError_t (*device_at)(int*, int) = driver_function<int*, int>("cuDeviceGet");
  cudaError_t (*retain)(void**, int) = driver_function<void**, int>("cuDevicePrimaryCtxRetain");
  cudaError_t (*release)(int) = driver_function<int>("cuDevicePrimaryCtxRelease");
  cudaError_t (*push)(void*) = driver_function<void*>("cuCtxPushCurrent");
  cudaError_t (*pop)(void**) = driver_function<void**>("cuCtxPopCurrent");
};

const Driver& driver() {
  static const Driver functions;
  return functions;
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
  return {true, HALOFUSE_CUDA_ARCHITECTURES,
          status == cudaSuccess ? obstacle_among(devices) : describe(status)};
}

// The default stream cannot be captured, and asking about it would need a current context.
std::uint64_t cuda_capture(void* stream) {
  if (stream == nullptr) return 0;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  cuda::check(cudaStreamGetCaptureInfo(static_cast<cudaStream_t>(stream), &status, &id));
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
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

void allow_all_shared_memory(int device, const void* kernel) {
  remembered(std::pair(device, kernel), [&] {
    const DeviceScope scope(device);
    cudaFuncAttributes attributes = {};
    check(cudaFuncGetAttributes(&attributes, kernel));
    const int dynamic = device_attribute(device, cudaDevAttrMaxSharedMemoryPerBlockOptin) -
                        static_cast<int>(attributes.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic));
    return dynamic;
  });
}

// Unless this thread's mode is relaxed, its wait would spoil a capture that another has begun.
void read_back(const Context& context, const void* workspace, void* host, std::size_t bytes) {
  const DeviceScope scope(context.device_index);
  auto* const stream = static_cast<cudaStream_t>(context.stream);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode));
  cudaError_t status = cudaMemcpyAsync(host, workspace, bytes, cudaMemcpyDeviceToHost, stream);
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  check(cudaThreadExchangeStreamCaptureMode(&mode));
  check(status);
}

int multiprocessor_count(int device) {
  return device_attribute(device, cudaDevAttrMultiProcessorCount);
}

int compiled_capability(int device, const void* kernel) {
  return remembered(std::pair(device, kernel), [&] {
    const DeviceScope scope(device);
    cudaFuncAttributes attributes = {};
    check(cudaFuncGetAttributes(&attributes, kernel));
    return attributes.ptxVersion;
  });
}

bool can_start_early(int device, const void* kernel) {
  return remembered(std::pair(device, kernel), [&] {
    constexpr int kFirstDriverToCaptureIt = 12030;
    int driver = 0;
    check(cudaDriverGetVersion(&driver));
    return driver >= kFirstDriverToCaptureIt && compiled_capability(device, kernel) >= 90;
  });
}

// A thread with no context says that it is on device 0, and cudaSetDevice(0) would create one
// there, of hundreds of megabytes. The driver's stack of contexts can go back to having none.
DeviceScope::DeviceScope(int device) {
  int current = 0;
  check(cudaGetDevice(&current));
  if (current == device) return;
  int handle = 0;
  void* context = nullptr;
  check(driver().device_at(&handle, device));
  check(driver().retain(&context, handle));
  const cudaError_t status = driver().push(context);
  if (status != cudaSuccess) driver().release(handle);
  check(status);
  retained_ = handle;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has found the driver already.
DeviceScope::~DeviceScope() {
  if (!retained_) return;
  void* context = nullptr;
  driver().pop(&context);
  driver().release(*retained_);
}

}  // namespace cuda
}  // namespace halofuse
