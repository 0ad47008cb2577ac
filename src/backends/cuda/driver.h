// The few functions of NVIDIA's driver that the library calls. They are declared here, so that
// building needs no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "backends/shared_library.h"

namespace halofuse::cuda {

using Status = int;  // 0 for success
using Handle = void*;

// CUdevice_attribute
enum class Attribute : int {
  multiprocessors = 16,
  capability_major = 75,
  capability_minor = 76,
  shared_bytes_per_multiprocessor = 81,
  shared_bytes_per_block = 97,
};

// CUlaunchAttribute, whose value is a union of 64 bytes.
struct LaunchAttribute {
  static constexpr int kProgrammaticStreamSerialization = 6;

  int id;
  alignas(8) int value[16];
};

// CUlaunchConfig
struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

constexpr int kMaxDynamicSharedBytes = 8;  // of CUfunction_attribute
constexpr int kRelaxedCapture = 2;         // of CUstreamCaptureMode

struct Driver {
  SharedLibrary library;
  int version;  // 12040 for CUDA 12.4

  // Opens and initialises it. Throws BackendError, with advice, if it cannot.
  static Driver open();

  // Throws BackendError unless the call succeeded.
  void check(Status status) const;

  int device_at(int ordinal) const;
  int attribute_of(int ordinal, Attribute attribute) const;

  Status (*init)(unsigned flags) = library["cuInit"];
  Status (*describe)(Status, const char** text) = library["cuGetErrorString"];
  Status (*count_devices)(int* count) = library["cuDeviceGetCount"];
  Status (*get_device)(int* device, int ordinal) = library["cuDeviceGet"];
  Status (*get_attribute)(int* value, Attribute, int device) = library["cuDeviceGetAttribute"];

  Status (*current_device)(int* device) = library["cuCtxGetDevice"];
  Status (*retain_context)(Handle* context, int device) = library["cuDevicePrimaryCtxRetain"];
  Status (*release_context)(int device) = library["cuDevicePrimaryCtxRelease_v2"];
  Status (*push_context)(Handle context) = library["cuCtxPushCurrent_v2"];
  Status (*pop_context)(Handle* context) = library["cuCtxPopCurrent_v2"];

  // A library, unlike a module, serves every context, so it survives a reset of the device.
  Status (*load_library)(Handle* loaded, const void* code, void*, void*, unsigned, void*, void*,
                         unsigned) = library["cuLibraryLoadData"];
  Status (*get_kernel)(Handle* kernel, Handle loaded, const char*) = library["cuLibraryGetKernel"];
  Status (*set_attribute)(int, int value, Handle kernel,
                          int device) = library["cuKernelSetAttribute"];
  Status (*launch)(const LaunchConfig*, Handle kernel, const void** arguments,
                   void**) = library["cuLaunchKernelEx"];

  Status (*get_capture)(Handle stream, int* status, std::uint64_t* id, void*, void*,
                        void*) = library["cuStreamGetCaptureInfo_v2"];
  Status (*exchange_capture_mode)(int* mode) = library["cuThreadExchangeStreamCaptureMode"];
  Status (*copy_to_host)(void* to, const void* from, std::size_t bytes,
                         Handle stream) = library["cuMemcpyDtoHAsync_v2"];
  Status (*synchronize)(Handle stream) = library["cuStreamSynchronize"];
};

// "12.4" for 12040
std::string version_name(int version);

// Makes a device current, and restores what was. That may be no context: a thread that has used no
// GPU must not be left with one.
class DeviceScope {
 public:
  DeviceScope(const Driver& driver, int ordinal);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  const Driver& driver_;
  std::optional<int> retained_;  // the device, unless it was current already
};

// While a graph is captured, anywhere in the process, most calls that are not launches would spoil
// it. This says that the thread's have nothing to do with it.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Driver& driver) : driver_(driver) {
    driver_.check(driver_.exchange_capture_mode(&mode_));
  }
  ~OutsideCapture() { driver_.exchange_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  const Driver& driver_;
  int mode_ = kRelaxedCapture;
};

}  // namespace halofuse::cuda
