#include "backends/cuda/driver.h"

#include "halofuse/error.h"

namespace halofuse::cuda {

#if defined(_WIN32)
constexpr const char* kDriverName = "nvcuda.dll";
#else
constexpr const char* kDriverName = "libcuda.so.1";
#endif

std::string version_name(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

Driver Driver::open() {
  auto library = SharedLibrary::chosen_by("HALOFUSE_CUDA_DRIVER");
  if (!library) library = SharedLibrary::open(kDriverName);
  int version = 0;
  if (library) static_cast<Status (*)(int*)>((*library)["cuDriverGetVersion"])(&version);
  if (version == 0) {
    throw BackendError(
        "halofuse: no NVIDIA driver is installed, and the CUDA kernels need an NVIDIA GPU");
  }
  if (version < 12000) {
    throw BackendError("halofuse: the NVIDIA driver is for CUDA " + version_name(version) +
                       ", and the kernels need 12.0. Update it to 525 or later");
  }
  Driver driver = {*library, version};
  driver.check(driver.init(0));
  return driver;
}

void Driver::check(Status status) const {
  if (status == 0) return;
  const char* text = nullptr;
  describe(status, &text);
  throw BackendError("halofuse: CUDA reports: " +
                     (text == nullptr ? "error " + std::to_string(status) : text));
}

int Driver::device_at(int ordinal) const {
  int device = 0;
  check(get_device(&device, ordinal));
  return device;
}

int Driver::attribute_of(int ordinal, Attribute attribute) const {
  int value = 0;
  check(get_attribute(&value, attribute, device_at(ordinal)));
  return value;
}

DeviceScope::DeviceScope(const Driver& driver, int ordinal) : driver_(driver) {
  const int device = driver.device_at(ordinal);
  int current = 0;
  if (driver.current_device(&current) == 0 && current == device) return;
  Handle context = nullptr;
  driver.check(driver.retain_context(&context, device));
  const Status status = driver.push_context(context);
  if (status != 0) driver.release_context(device);
  driver.check(status);
  retained_ = device;
}

DeviceScope::~DeviceScope() {
  if (!retained_) return;
  Handle context = nullptr;
  driver_.pop_context(&context);
  driver_.release_context(*retained_);
}

}  // namespace halofuse::cuda
