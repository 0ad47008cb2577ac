// NVIDIA's GPUs, through NVRTC and the driver.
#include <algorithm>
#include <limits>

#include "backends/cuda/driver.h"
#include "backends/cuda/nvrtc.h"
#include "backends/vendor.h"
#include "halofuse/error.h"

namespace halofuse {
namespace cuda {
namespace {

class Nvidia final : public Vendor {
 public:
  void read_back(const Context& context, const void* from, void* to,
                 std::size_t bytes) const override {
    const DeviceScope scope(driver_, context.device_index);
    const OutsideCapture outside(driver_);
    driver_.check(driver_.copy_to_host(to, from, bytes, context.stream));
    driver_.check(driver_.synchronize(context.stream));
  }

  std::uint64_t capture_of(void* stream) const override {
    int status = 0;
    std::uint64_t id = 0;
    driver_.check(driver_.get_capture(stream, &status, &id, nullptr, nullptr, nullptr));
    return status == 0 ? 0 : id + 1;
  }

 private:
  int device_count() const override {
    int count = 0;
    driver_.check(driver_.count_devices(&count));
    return count;
  }

  // Asking for attributes creates no context.
  Target target_of(int device) const override {
    const auto attribute = [&](Attribute which) { return driver_.attribute_of(device, which); };
    const int capability =
        10 * attribute(Attribute::capability_major) + attribute(Attribute::capability_minor);
    if (capability < 70) {
      throw BackendError("halofuse: the GPU has compute capability " +
                         std::to_string(capability / 10) + "." + std::to_string(capability % 10) +
                         ", and the kernels need 7.0. Keep the tensors on the CPU");
    }
    const Nvrtc nvrtc = find_nvrtc(capability, driver_.version);
    GpuLimits limits = {attribute(Attribute::multiprocessors),
                        attribute(Attribute::shared_bytes_per_block),
                        attribute(Attribute::shared_bytes_per_multiprocessor), nvrtc.capability};
    // To try what a smaller GPU would run.
    if (const auto kilobytes = number_setting("HALOFUSE_CUDA_SHARED_KB"))
      limits.shared_bytes =
          static_cast<int>(std::min<int64_t>(limits.shared_bytes, 1024 * *kilobytes));
    return {device, "sm_" + std::to_string(capability), limits, nvrtc.compiler};
  }

  std::string_view entry_of(const Launch& launch) const override {
    return launch.is_portable ? "backends/cuda/portable_entry.cuh"
                              : "backends/cuda/tuned_entry.cuh";
  }

  void* load(const Target& target, const Launch& launch, const std::string& code) const override {
    const DeviceScope scope(driver_, target.device);
    const OutsideCapture outside(driver_);
    Handle library = nullptr;
    Handle kernel = nullptr;
    driver_.check(
        driver_.load_library(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    driver_.check(driver_.get_kernel(&kernel, library, std::string(launch.kernel.name).c_str()));
    // The limit belongs to the kernel, so one that was set for each launch could be lowered by
    // another thread just before it.
    if (!launch.is_portable) {
      driver_.check(driver_.set_attribute(kMaxDynamicSharedBytes, target.limits.shared_bytes,
                                          kernel, driver_.device_at(target.device)));
    }
    return kernel;
  }

  void start(const Target& target, void* kernel, Grid grid, const void** arguments,
             void* stream) const override {
    if (grid.blocks > std::numeric_limits<int32_t>::max())
      throw BackendError("halofuse: the tensor needs more blocks than a CUDA grid can hold");
    if (static_cast<int>(grid.shared_bytes) > target.limits.shared_bytes)
      throw BackendError("halofuse: a kernel needs more shared memory than this GPU has");

    // See await_earlier_work.
    constexpr int kFirstDriverToCaptureIt = 12030;
    const bool starts_early =
        target.limits.capability >= 90 && driver_.version >= kFirstDriverToCaptureIt;
    const LaunchAttribute early = {LaunchAttribute::kProgrammaticStreamSerialization, {1}};
    const LaunchConfig config = {{static_cast<unsigned>(grid.blocks), 1, 1},
                                 {static_cast<unsigned>(grid.threads), 1, 1},
                                 static_cast<unsigned>(grid.shared_bytes),
                                 stream,
                                 &early,
                                 starts_early ? 1U : 0U};
    const DeviceScope scope(driver_, target.device);
    driver_.check(driver_.launch(&config, kernel, arguments, nullptr));
  }

  Driver driver_ = Driver::open();
};

}  // namespace
}  // namespace cuda

Vendor& nvidia() { return process_wide<cuda::Nvidia>(); }

}  // namespace halofuse
