// The few things that the host asks of the CUDA runtime.
#pragma once

#include <cuda_runtime.h>

#include <optional>

namespace halofuse::cuda {

// Throws BackendError, with advice where there is some, unless the call succeeded.
void check(cudaError_t status);

// What one block may have. To try what a smaller GPU would run, HALOFUSE_CUDA_SHARED_KB lowers it.
int most_shared_bytes(int device);

// Lets every launch of a kernel have as much as the device allows. The limit belongs to the kernel,
// so one that was set for each launch could be lowered by another thread just before it.
void allow_all_shared_memory(int device, const void* kernel);

// These three ask the driver once, and remember its answer.
int device_attribute(int device, cudaDeviceAttr attribute);
// The compute capability, such as 86, for which the code that the device runs for a kernel was
// compiled. It is below the device's own if the build holds nothing newer.
int compiled_capability(int device, const void* kernel);
// Whether the code that the device runs for a kernel can await earlier work.
bool can_start_early(int device, const void* kernel);

// Makes a device current, and restores the one that was.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  std::optional<int> retained_;  // the driver's name for the device, unless it was current already
};

}  // namespace halofuse::cuda
