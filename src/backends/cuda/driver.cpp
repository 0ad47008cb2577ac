#include "backends/cuda/driver.h"

#include <cstdlib>
#include <string>

#include "halofuse/error.h"

namespace halofuse::cuda {
namespace {

#if defined(_WIN32)
constexpr const char* kDriverName = "nvcuda.dll";
#else
constexpr const char* kDriverName = "libcuda.so.1";
#endif

void check_with(const Driver& driver, Status status) {
  if (status == 0) return;
  const char* text = nullptr;
  driver.describe(status, &text);
  throw BackendError("halofuse: CUDA reports: " +
                     (text == nullptr ? "error " + std::to_string(status) : text));
}

Driver open_driver() {
  const char* chosen = std::getenv("HALOFUSE_CUDA_DRIVER");  // NOLINT(*-mt-unsafe)
  const auto library = SharedLibrary::open(chosen == nullptr ? kDriverName : chosen);
  int version = 0;
  if (library) static_cast<Status (*)(int*)>((*library)["cuDriverGetVersion"])(&version);
  if (version == 0) {
    throw BackendError(
        "halofuse: no NVIDIA driver is installed, and the CUDA kernels need an NVIDIA GPU");
  }
  if (version < 12000) {
    throw BackendError("halofuse: the NVIDIA driver is for CUDA " + std::to_string(version / 1000) +
                       "." + std::to_string(version % 1000 / 10) +
                       ", and the kernels need 12.0. Update it to 525 or later");
  }
  Driver opened = {*library, version};
  check_with(opened, opened.init(0));
  return opened;
}

}  // namespace

const Driver& driver() {
  static const Driver& only = *new Driver(open_driver());  // outlives any thread that launches
  return only;
}

void check(Status status) {
  if (status != 0) check_with(driver(), status);
}

int device_at(int ordinal) {
  int device = 0;
  check(driver().get_device(&device, ordinal));
  return device;
}

int attribute_of(int ordinal, Attribute attribute) {
  int value = 0;
  check(driver().get_attribute(&value, attribute, device_at(ordinal)));
  return value;
}

DeviceScope::DeviceScope(int ordinal) {
  const int device = device_at(ordinal);
  int current = 0;
  if (driver_.current_device(&current) == 0 && current == device) return;
  Handle context = nullptr;
  check(driver_.retain_context(&context, device));
  const Status status = driver_.push_context(context);
  if (status != 0) driver_.release_context(device);
  check(status);
  retained_ = device;
}

DeviceScope::~DeviceScope() {
  if (!retained_) return;
  Handle context = nullptr;
  driver_.pop_context(&context);
  driver_.release_context(*retained_);
}

}  // namespace halofuse::cuda
