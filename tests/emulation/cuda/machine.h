// The emulated machine's driver and GPUs, and the part of CUDA that asks about them.
#pragma once

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

// NOLINTBEGIN: the names are CUDA's.
#define CUDART_VERSION 12090

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidDevice,
  cudaErrorLaunchFailure,
  cudaErrorInsufficientDriver,
  cudaErrorNoKernelImageForDevice,
  cudaErrorUnsupportedPtxVersion,
};

// But for the capability, each value is that attribute of the emulated device. It is small, so that
// grids have several waves.
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor = -1,
  cudaDevAttrComputeCapabilityMinor = -2,
  cudaDevAttrMultiProcessorCount = 4,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 101376,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor = 102400,
};
constexpr int cudaEnableDefault = 0;

namespace emulation {

struct Gpu {
  int capability = 86;
  int context_users = 0;
  std::vector<int> shared_limits = {};  // Each that was set, for any kernel.
};

struct Machine {
  int driver = CUDART_VERSION;
  std::vector<Gpu> gpus = {Gpu{}};
  std::vector<Gpu*> contexts;  // The last is current.
};

inline Machine machine;

inline cudaError_t device_at(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < static_cast<int>(machine.gpus.size()) ? cudaSuccess : cudaErrorInvalidDevice;
}
inline cudaError_t retain(void** context, int device) {
  *context = &machine.gpus[device];
  return ++machine.gpus[device].context_users, cudaSuccess;
}
inline cudaError_t release(int device) { return --machine.gpus[device].context_users, cudaSuccess; }
inline cudaError_t push(void* context) {
  return machine.contexts.push_back(static_cast<Gpu*>(context)), cudaSuccess;
}
inline cudaError_t pop(void**) { return machine.contexts.pop_back(), cudaSuccess; }

}  // namespace emulation

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorLaunchFailure ? "only some threads reached a barrier" : "an error";
}
inline cudaError_t cudaDriverGetVersion(int* version) {
  return *version = emulation::machine.driver, cudaSuccess;
}
inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(emulation::machine.gpus.size());
  return emulation::machine.driver < 12000 ? cudaErrorInsufficientDriver : cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* device) {
  const auto& [driver, gpus, contexts] = emulation::machine;
  *device = contexts.empty() ? 0 : static_cast<int>(contexts.back() - gpus.data());
  return cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const int capability = emulation::machine.gpus.at(device).capability;
  *value = attribute == cudaDevAttrComputeCapabilityMajor   ? capability / 10
           : attribute == cudaDevAttrComputeCapabilityMinor ? capability % 10
                                                            : attribute;
  return cudaSuccess;
}
inline cudaError_t cudaGetDriverEntryPointByVersion(std::string_view name, void** function, int,
                                                    int) {
  using namespace emulation;
  *function = name == "cuDeviceGet"                 ? reinterpret_cast<void*>(device_at)
              : name == "cuDevicePrimaryCtxRetain"  ? reinterpret_cast<void*>(retain)
              : name == "cuDevicePrimaryCtxRelease" ? reinterpret_cast<void*>(release)
              : name == "cuCtxPushCurrent"          ? reinterpret_cast<void*>(push)
              : name == "cuCtxPopCurrent"           ? reinterpret_cast<void*>(pop)
                                                    : nullptr;
  return cudaSuccess;
}

struct cudaFuncAttributes {
  int ptxVersion;
  std::size_t sharedSizeBytes;
};
// HALOFUSE_TEST_PTX, such as 75, pretends that the build holds only older code.
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  const char* version = std::getenv("HALOFUSE_TEST_PTX");
  return *attributes = {version == nullptr ? 86 : std::atoi(version), 16}, cudaSuccess;
}

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
inline cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int value) {
  int device = 0;
  cudaGetDevice(&device);
  return emulation::machine.gpus[device].shared_limits.push_back(value), cudaSuccess;
}

// A stream other than the default one is the address of its capture's id, or of 0.
using cudaStream_t = void*;
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };

inline cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                            unsigned long long* id) {
  *id = *static_cast<unsigned long long*>(stream);
  *status = *id == 0 ? cudaStreamCaptureStatusNone : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}
inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  thread_local cudaStreamCaptureMode own = cudaStreamCaptureModeGlobal;
  return std::swap(own, *mode), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
// NOLINTEND
