// The few things that the host asks of the CUDA runtime.
#pragma once

#include <cuda_runtime.h>

namespace halofuse::cuda {

// Throws BackendError, with advice where there is some, unless the call succeeded.
void check(cudaError_t status);

int device_attribute(int device, cudaDeviceAttr attribute);

// Whether the code that the current device runs for this kernel can await earlier work itself.
bool can_start_early(const void* kernel);

// Makes a device current, and restores the one that was.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

}  // namespace halofuse::cuda
