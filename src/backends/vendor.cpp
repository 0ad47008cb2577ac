#include "backends/vendor.h"

#include <utility>

#include "backends/process.h"
#include "halofuse/error.h"

namespace halofuse {
namespace {

// An operator puts its own name in front.
std::string reason_for(const BackendError& error) {
  constexpr std::string_view kPrefix = "halofuse: ";
  const std::string_view message = error.what();
  return std::string(message.starts_with(kPrefix) ? message.substr(kPrefix.size()) : message);
}

GpuStatus status_of(Vendor& (*vendor)()) {
  try {
    return vendor().status();
  } catch (const BackendError& error) {
    return {reason_for(error), {}};
  }
}

}  // namespace

const Vendor::Gpu& Vendor::gpu_at(int device) {
  return gpus_.get(device, [&] {
    return Gpu{target_of(device), std::make_unique<KernelMemo<Kernel>>()};
  });
}

GpuStatus Vendor::status() {
  GpuStatus status = {"the driver finds no GPU", {}};
  for (int device = 0, count = device_count(); device < count; ++device) {
    GpuStatus::Gpu& gpu = status.gpus.emplace_back();
    try {
      const Target& target = gpu_at(device).target;
      gpu.architecture = target.architecture;
      gpu.compiler = target.compiler.name + " (" + text_of(target.compiler.file()) + ")";
    } catch (const BackendError& error) {
      gpu.obstacle = reason_for(error);
    }
    if (!status.obstacle.empty()) status.obstacle = gpu.obstacle;
  }
  return status;
}

Vendor::Ready Vendor::kernel_of(const Launch& launch, int device) {
  const Gpu& gpu = gpu_at(device);
  const Kernel& kernel = gpu.kernels->get(launch.kernel, [&] {
    const std::string program = launch.kernel.program(entry_of(launch), launch.parameters.size());
    auto code = std::make_unique<const std::string>(gpu.target.compiler.code_of(program));
    void* const handle = load(gpu.target, launch, *code);
    return Kernel{std::move(code), handle};
  });
  return {this, &gpu.target, kernel.handle};
}

GpuStatus cuda_status() { return status_of(nvidia); }
GpuStatus hip_status() { return status_of(amd); }

// The default stream cannot be captured, and asking about it would need a current context.
std::uint64_t cuda_capture(void* stream) {
  return stream == nullptr ? 0 : nvidia().capture_of(stream);
}
std::uint64_t hip_capture(void* stream) { return stream == nullptr ? 0 : amd().capture_of(stream); }

}  // namespace halofuse
