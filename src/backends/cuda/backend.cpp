#include "backends/cuda/backend.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>
#include <mutex>
#include <string>

#include "backends/cuda/driver.h"
#include "backends/cuda/nvrtc.h"
#include "backends/kernel_table.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"

namespace halofuse {
namespace cuda {
namespace {

int capability_of(int device) {
  return 10 * attribute_of(device, Attribute::capability_major) +
         attribute_of(device, Attribute::capability_minor);
}

GpuLimits ask_limits(int device) {
  int shared_bytes = attribute_of(device, Attribute::shared_bytes_per_block);
  if (const char* kilobytes = std::getenv("HALOFUSE_CUDA_SHARED_KB"))  // NOLINT(*-mt-unsafe)
    shared_bytes = std::min(shared_bytes, 1024 * std::stoi(kilobytes));
  return {attribute_of(device, Attribute::multiprocessors), shared_bytes,
          attribute_of(device, Attribute::shared_bytes_per_multiprocessor),
          compiled_capability(capability_of(device))};
}

struct Loaded {
  Handle kernel;
  int shared_bytes;   // that a launch may ask for
  bool starts_early;  // see await_earlier_work
};

Loaded load(const Launch& launch, int device) {
  const std::string code =
      compile(launch.kernel.program(launch.is_portable ? "backends/cuda/portable_entry.cuh"
                                                       : "backends/cuda/tuned_entry.cuh",
                                    launch.parameters.size()),
              capability_of(device));
  const OutsideCapture outside;
  Handle library = nullptr;
  Handle kernel = nullptr;
  check(driver().load_library(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  check(driver().get_kernel(&kernel, library, std::string(launch.kernel.name).c_str()));
  // The limit belongs to the kernel, so one that was set for each launch could be lowered by
  // another thread just before it.
  const GpuLimits limits = limits_of(device);
  if (!launch.is_portable)
    check(driver().set_attribute(kMaxDynamicSharedBytes, limits.shared_bytes, kernel,
                                 device_at(device)));
  constexpr int kFirstDriverToCaptureIt = 12030;
  return {kernel, limits.shared_bytes,
          limits.capability >= 90 && driver().version >= kFirstDriverToCaptureIt};
}

}  // namespace

GpuLimits limits_of(int device) {
  static std::mutex mutex;
  static auto& known = *new std::map<int, GpuLimits>;
  const std::lock_guard lock(mutex);
  const auto found = known.find(device);
  return found != known.end() ? found->second : known[device] = ask_limits(device);
}

void submit(const Context& context, const Launch& launch) {
  static auto& kernels = *new KernelTable<Loaded>;  // outlives any thread that still launches
  const Grid grid = launch.grid;
  if (grid.blocks > std::numeric_limits<int32_t>::max())
    throw BackendError("halofuse: the tensor needs more blocks than a CUDA grid can hold");
  const int device = context.device_index;
  const DeviceScope scope(device);
  const Loaded& loaded = kernels.get(launch.kernel, device, [&] { return load(launch, device); });
  if (static_cast<int>(grid.shared_bytes) > loaded.shared_bytes)
    throw BackendError("halofuse: a kernel needs more shared memory than this GPU has");

  const LaunchAttribute early = {LaunchAttribute::kProgrammaticStreamSerialization, {1}};
  const LaunchConfig config = {{static_cast<unsigned>(grid.blocks), 1, 1},
                               {static_cast<unsigned>(grid.threads), 1, 1},
                               static_cast<unsigned>(grid.shared_bytes),
                               context.stream,
                               &early,
                               loaded.starts_early ? 1U : 0U};
  const void* arguments[] = {launch.parameters.data(), &launch.buffers};
  check(driver().launch(&config, loaded.kernel, arguments, nullptr));
}

void read_back(const Context& context, const void* workspace, void* host, std::size_t bytes) {
  const DeviceScope scope(context.device_index);
  const OutsideCapture outside;
  check(driver().copy_to_host(host, workspace, bytes, context.stream));
  check(driver().synchronize(context.stream));
}

}  // namespace cuda

CudaStatus cuda_status() {
  try {
    cuda::limits_of(0);
    return {true, "", ""};
  } catch (const BackendError& error) {
    return {true, "", error.what()};
  }
}

// The default stream cannot be captured, and asking about it would need a current context.
std::uint64_t cuda_capture(void* stream) {
  if (stream == nullptr) return 0;
  int status = 0;
  std::uint64_t id = 0;
  cuda::check(cuda::driver().get_capture(stream, &status, &id, nullptr, nullptr, nullptr));
  return status == 0 ? 0 : id + 1;
}

}  // namespace halofuse
