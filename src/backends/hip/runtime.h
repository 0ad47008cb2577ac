// The few functions of AMD's HIP runtime that the library calls, as they are from ROCm 6 on. They
// are declared here, so that building needs no ROCm.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/compiler.h"

namespace halofuse::hip {

using Status = int;  // 0 for success
using Handle = void*;

// hipDeviceProp_tR0600, whose layout is fixed: a new one would come with a new function.
struct alignas(8) Properties {
  char before_cores[388];
  int cores;  // multiProcessorCount
  char before_architecture[768];
  char architecture[256];  // gcnArchName, such as "gfx90a:sramecc+:xnack-"
  char after[56];
};

constexpr int kRelaxedCapture = 2;  // of hipStreamCaptureMode

struct Runtime {
  SharedLibrary library;
  int major;
  int minor;

  // The one that the process has loaded: its streams would mean nothing to another. Throws
  // BackendError, with advice, if there is none.
  static Runtime open();

  // The hipRTC that came with it, unless HALOFUSE_HIPRTC names one.
  Compiler compiler_for(const std::string& architecture) const;

  // Throws BackendError unless the call succeeded.
  void check(Status status) const;

  const char* (*describe)(Status) = library["hipGetErrorString"];
  Status (*take_last_error)() = library["hipGetLastError"];
  Status (*count_devices)(int* count) = library["hipGetDeviceCount"];
  Status (*get_properties)(Properties*, int device) = library["hipGetDevicePropertiesR0600"];
  Status (*get_device)(int* device) = library["hipGetDevice"];
  Status (*set_device)(int device) = library["hipSetDevice"];

  Status (*load_module)(Handle* module, const void* code) = library["hipModuleLoadData"];
  Status (*get_function)(Handle* function, Handle module,
                         const char* name) = library["hipModuleGetFunction"];
  Status (*launch)(Handle function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned shared_bytes, Handle stream, const void** arguments,
                   void**) = library["hipModuleLaunchKernel"];

  Status (*get_capture)(Handle stream, int* status,
                        std::uint64_t* id) = library["hipStreamGetCaptureInfo"];
  Status (*exchange_capture_mode)(int* mode) = library["hipThreadExchangeStreamCaptureMode"];
  Status (*copy_to_host)(void* to, const void* from, std::size_t bytes,
                         Handle stream) = library["hipMemcpyDtoHAsync"];
  Status (*synchronize)(Handle stream) = library["hipStreamSynchronize"];
};

}  // namespace halofuse::hip
