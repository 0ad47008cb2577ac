// AMD's GPUs, through hipRTC and the HIP runtime. They run the portable kernels.
#include <limits>

#include "backends/hip/runtime.h"
#include "backends/vendor.h"
#include "halofuse/error.h"

namespace halofuse {
namespace hip {
namespace {

// Makes a device current, and lets the thread make calls that have nothing to do with any graph
// that is being captured. Then it restores both.
class Scope {
 public:
  Scope(const Runtime& runtime, int device) : runtime_(runtime), device_(device) {
    runtime.check(runtime.get_device(&before_));
    if (before_ != device) runtime.check(runtime.set_device(device));
    runtime.exchange_capture_mode(&mode_);
  }
  ~Scope() {
    runtime_.exchange_capture_mode(&mode_);
    if (before_ != device_) runtime_.set_device(before_);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  const Runtime& runtime_;
  int device_;
  int before_ = 0;
  int mode_ = kRelaxedCapture;
};

class Amd final : public Vendor {
 public:
  void read_back(const Context& context, const void* from, void* to,
                 std::size_t bytes) const override {
    const Scope scope(runtime_, context.device_index);
    runtime_.check(runtime_.copy_to_host(to, from, bytes, context.stream));
    runtime_.check(runtime_.synchronize(context.stream));
  }

  std::uint64_t capture_of(void* stream) const override {
    int status = 0;
    std::uint64_t id = 0;
    runtime_.check(runtime_.get_capture(stream, &status, &id));
    return status == 0 ? 0 : id + 1;
  }

 private:
  int device_count() const override {
    int count = 0;
    runtime_.check(runtime_.count_devices(&count));
    return count;
  }

  Target target_of(int device) const override {
    constexpr int kSharedBytesOfCore = 65536;  // or more
    Properties properties = {};
    runtime_.check(runtime_.get_properties(&properties, device));
    return {device,
            properties.architecture,
            {properties.cores, kSharedBytes, kSharedBytesOfCore, 0},
            runtime_.compiler_for(properties.architecture)};
  }

  std::string_view entry_of(const Launch& /*launch*/) const override {
    return "backends/hip/entry.h";
  }

  void* load(const Target& target, const Launch& launch, const std::string& code) const override {
    const Scope scope(runtime_, target.device);
    Handle module = nullptr;
    Handle function = nullptr;
    runtime_.check(runtime_.load_module(&module, code.data()));
    runtime_.check(
        runtime_.get_function(&function, module, std::string(launch.kernel.name).c_str()));
    return function;
  }

  void start(const Target& target, void* kernel, Grid grid, const void** arguments,
             void* stream) const override {
    if (grid.blocks > std::numeric_limits<uint32_t>::max() / kGroupSize)
      throw BackendError("halofuse: the tensor needs more threads than a HIP grid can hold");
    const Scope scope(runtime_, target.device);
    runtime_.check(runtime_.launch(kernel, static_cast<unsigned>(grid.blocks), 1, 1, kGroupSize, 1,
                                   1, 0, stream, arguments, nullptr));
  }

  Runtime runtime_ = Runtime::open();
};

}  // namespace
}  // namespace hip

Vendor& amd() { return process_wide<hip::Amd>(); }

}  // namespace halofuse
