// Stands in for NVIDIA's driver, on a machine that the environment makes up. Memory is the host's,
// and launches are synchronous. It runs the programs that nvrtc.cpp hands back; the real compiler's
// code it only accepts, and then a launch does nothing.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "../driver_record.h"
#include "../programs.h"
#include "warps.h"

namespace {

enum Status : std::int32_t { kSuccess, kFailure };

thread_local std::string last_error;
thread_local std::vector<int> contexts;  // Each one's device; the last is current.
thread_local bool skipped_launch;  // Then what is read back is zeros, and not the heap's leavings.

Status fail(std::string why) {
  last_error = std::move(why);
  return kFailure;
}

int setting(const char* name, int usual) {
  const char* value = std::getenv(name);
  return value == nullptr ? usual : std::stoi(value);
}

// HALOFUSE_TEST_CAPABILITY has a number for each GPU, such as "86 61".
std::vector<int> capabilities() {
  const char* value = std::getenv("HALOFUSE_TEST_CAPABILITY");
  std::istringstream numbers(value == nullptr ? "86" : value);
  return {std::istream_iterator<int>(numbers), {}};
}

int device_count() { return static_cast<int>(capabilities().size()); }
int shared_kilobytes(int capability) {
  return capability < 80 ? 64 : capability % 10 == 0 && capability < 120 ? 163 : 99;
}

struct Kernel {
  std::optional<emulation::Program> program;
  int most_shared_bytes = 48 * 1024;
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
};

}  // namespace

emulation::DriverRecord& emulation::driver_record() {
  thread_local DriverRecord record;
  return record;
}

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
extern "C" {

Status cuInit(unsigned /*flags*/) {
  return device_count() > 0 ? kSuccess : fail("no CUDA-capable device is detected");
}
Status cuDriverGetVersion(int* version) {
  *version = setting("HALOFUSE_TEST_DRIVER", 13000);
  return kSuccess;
}
Status cuGetErrorString(Status /*status*/, const char** text) {
  *text = last_error.c_str();
  return kSuccess;
}

Status cuDeviceGetCount(int* count) {
  *count = device_count();
  return kSuccess;
}
Status cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < device_count() ? kSuccess : fail("invalid device ordinal");
}

// The device has few cores, so that small grids have several waves.
Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int capability = capabilities().at(device);
  switch (attribute) {
    case 16: *value = setting("HALOFUSE_TEST_CORES", 4); break;
    case 75: *value = capability / 10; break;
    case 76: *value = capability % 10; break;
    case 81: *value = 1024 * (shared_kilobytes(capability) + (capability < 80 ? 0 : 1)); break;
    case 97: *value = 1024 * shared_kilobytes(capability); break;
    default: return fail("an attribute that is not emulated");
  }
  return kSuccess;
}

Status cuCtxGetDevice(int* device) {
  if (contexts.empty()) return fail("no context is current");
  *device = contexts.back();
  return kSuccess;
}
Status cuDevicePrimaryCtxRetain(std::intptr_t* context, int device) {
  *context = device + 1;
  ++emulation::driver_record().contexts_held;
  return kSuccess;
}
Status cuDevicePrimaryCtxRelease_v2(int /*device*/) {
  --emulation::driver_record().contexts_held;
  return kSuccess;
}
Status cuCtxPushCurrent_v2(std::intptr_t context) {
  contexts.push_back(static_cast<int>(context - 1));
  return kSuccess;
}
Status cuCtxPopCurrent_v2(void* /*context*/) {
  contexts.pop_back();
  return kSuccess;
}

Status cuLibraryLoadData(Kernel** library, const char* code) try {
  const bool is_source = std::strstr(code, "struct Known {") != nullptr;
  *library =
      new Kernel{is_source ? std::optional(emulation::load_program(code, "cuda")) : std::nullopt};
  return kSuccess;
} catch (const std::exception& error) {
  return fail(error.what());
}
Status cuLibraryGetKernel(Kernel** kernel, Kernel* library, const char* name) {
  *kernel = library;
  const bool lacks_it = library->program && dlsym(library->program->library, name) == nullptr;
  return lacks_it ? fail("named symbol not found") : kSuccess;
}
Status cuKernelSetAttribute(int /*attribute*/, int value, Kernel* kernel, int device) {
  ++emulation::driver_record().limits_set;
  kernel->most_shared_bytes = value;
  return value <= 1024 * shared_kilobytes(capabilities().at(device))
             ? kSuccess
             : fail("too much shared memory");
}

Status cuLaunchKernelEx(const LaunchConfig* config, const Kernel* kernel, void** arguments) {
  if (contexts.empty()) return fail("no context is current");
  if (static_cast<int>(config->shared_bytes) > kernel->most_shared_bytes)
    return fail("too much shared memory");
  emulation::driver_record().last_device = contexts.back();
  skipped_launch = !kernel->program;
  if (skipped_launch) return kSuccess;
  const auto lock = kernel->program->take_effect();
  const auto entry =
      reinterpret_cast<void (*)(void*)>(dlsym(kernel->program->library, "emulated_entry"));
  return emulation::run_grid(config->grid[0], config->block[0], config->shared_bytes, entry,
                             static_cast<void*>(arguments))
             ? kSuccess
             : fail("only some threads reached a barrier");
}

// A stream other than the default one is the address of its capture's id, or of 0.
Status cuStreamGetCaptureInfo_v2(const std::uint64_t* stream, int* status, std::uint64_t* id) {
  *id = *stream;
  *status = *id == 0 ? 0 : 1;
  return kSuccess;
}
Status cuThreadExchangeStreamCaptureMode(int* mode) {
  thread_local int own = 0;
  std::swap(own, *mode);
  return kSuccess;
}
Status cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes) {
  skipped_launch ? std::memset(to, 0, bytes) : std::memcpy(to, from, bytes);
  return kSuccess;
}
Status cuStreamSynchronize(void* /*stream*/) { return kSuccess; }
}
// NOLINTEND(readability-identifier-naming)
