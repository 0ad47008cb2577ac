// Stands in for AMD's HIP runtime and hipRTC, by forwarding to NVIDIA's driver and NVRTC: those
// that HALOFUSE_CUDA_DRIVER and HALOFUSE_NVRTC name, which may be stand-ins themselves, or else the
// system's. So the host's side of the AMD back end runs, and its entry point too.
//
// HALOFUSE_TEST_ARCHITECTURE is the one that it claims, for the real hipRTC to compile for.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

const char* setting(const char* name, const char* usual) {
  const char* value = std::getenv(name);
  return value == nullptr ? usual : value;
}

template <class Result = int, class... Arguments>
Result call(void* library, const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

template <class... Arguments>
int driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen(setting("HALOFUSE_CUDA_DRIVER", "libcuda.so.1"), RTLD_LAZY);
  return call(library, name, arguments...);
}

template <class Result = int, class... Arguments>
Result nvrtc(const char* name, Arguments... arguments) {
  static void* const library = dlopen(setting("HALOFUSE_NVRTC", "libnvrtc.so.13"), RTLD_LAZY);
  return call<Result>(library, name, arguments...);
}

int attribute(int which, int device) {
  int value = 0;
  driver("cuDeviceGetAttribute", &value, which, device);
  return value;
}

thread_local int current_device;

// HIP needs no context, and the driver does.
template <class... Arguments>
int in_context(const char* name, Arguments... arguments) {
  void* context = nullptr;
  if (const int status = driver("cuDevicePrimaryCtxRetain", &context, current_device))
    return status;
  driver("cuCtxPushCurrent_v2", context);
  const int status = driver(name, arguments...);
  driver("cuCtxPopCurrent_v2", &context);
  driver("cuDevicePrimaryCtxRelease_v2", current_device);
  return status;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are HIP's.
extern "C" {

int hipRuntimeGetVersion(int* version) {
  *version = 60'342'134;
  return driver("cuInit", 0U);
}
const char* hipGetErrorString(int status) {
  const char* text = "unknown error";
  driver("cuGetErrorString", status, &text);
  return text;
}
int hipGetLastError() { return 0; }

int hipGetDeviceCount(int* count) { return driver("cuDeviceGetCount", count); }
int hipGetDevice(int* device) {
  *device = current_device;
  return 0;
}
int hipSetDevice(int ordinal) { return driver("cuDeviceGet", &current_device, ordinal); }

// The offsets of multiProcessorCount and gcnArchName, in ROCm 6.3's hipDeviceProp_t.
int hipGetDevicePropertiesR0600(char* properties, int ordinal) {
  int device = 0;
  if (const int status = driver("cuDeviceGet", &device, ordinal)) return status;
  std::memset(properties, 0, 1472);
  const int cores = attribute(16, device);
  std::memcpy(properties + 388, &cores, sizeof(cores));
  std::strncpy(properties + 1160, setting("HALOFUSE_TEST_ARCHITECTURE", "gfx-forwarded"), 255);
  return 0;
}

int hipModuleLoadData(void** module, const void* code) {
  return in_context("cuLibraryLoadData", module, code, nullptr, nullptr, 0U, nullptr, nullptr, 0U);
}
int hipModuleGetFunction(void** function, void* module, const char* name) {
  return driver("cuLibraryGetKernel", function, module, name);
}
int hipModuleLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, void* stream, void** arguments, void** extra) {
  const struct {
    unsigned sizes[7];
    void* stream;
    void* attributes = nullptr;
    unsigned attribute_count = 0;
  } config = {{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes}, stream};
  return in_context("cuLaunchKernelEx", &config, function, arguments, extra);
}

int hipStreamGetCaptureInfo(void* stream, int* status, std::uint64_t* id) {
  return driver("cuStreamGetCaptureInfo_v2", stream, status, id, nullptr, nullptr, nullptr);
}
int hipThreadExchangeStreamCaptureMode(int* mode) {
  return driver("cuThreadExchangeStreamCaptureMode", mode);
}
int hipMemcpyDtoHAsync(void* to, const void* from, std::size_t bytes, void* stream) {
  return in_context("cuMemcpyDtoHAsync_v2", to, from, bytes, stream);
}
int hipStreamSynchronize(void* stream) { return in_context("cuStreamSynchronize", stream); }

const char* hiprtcGetErrorString(int status) {
  return nvrtc<const char*>("nvrtcGetErrorString", status);
}
// The emulator runs one block at a time.
int hiprtcCreateProgram(void** program, const char* text, const char* name) {
  const std::string prelude =
      "#ifndef __CUDACC_RTC__\n#define __shared__ static thread_local\n#endif\n";
  return nvrtc("nvrtcCreateProgram", program, (prelude + text).c_str(), name, 0, nullptr, nullptr);
}
int hiprtcDestroyProgram(void** program) { return nvrtc("nvrtcDestroyProgram", program); }
int hiprtcCompileProgram(void* program) {
  const std::string architecture =
      "-arch=sm_" + std::to_string(10 * attribute(75, 0) + attribute(76, 0));
  const char* options[] = {architecture.c_str(), "-std=c++17", "-default-device"};
  return nvrtc("nvrtcCompileProgram", program, 3, &options[0]);
}
int hiprtcGetProgramLogSize(void* program, std::size_t* size) {
  return nvrtc("nvrtcGetProgramLogSize", program, size);
}
int hiprtcGetProgramLog(void* program, char* log) {
  return nvrtc("nvrtcGetProgramLog", program, log);
}
int hiprtcGetCodeSize(void* program, std::size_t* size) {
  return nvrtc("nvrtcGetCUBINSize", program, size);
}
int hiprtcGetCode(void* program, char* code) { return nvrtc("nvrtcGetCUBIN", program, code); }
}
// NOLINTEND(readability-identifier-naming)
