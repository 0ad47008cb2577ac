// A maker of GPUs whose kernels the library compiles and launches itself: NVIDIA, or AMD. This
// class finds each kernel's code once, and a subclass talks to the driver.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "backends/compiler.h"
#include "backends/gpu.h"
#include "backends/memo.h"
#include "halofuse/backends.h"

namespace halofuse {

// Every function throws BackendError, with advice where there is any.
class Vendor {
 protected:
  struct Target;

 public:
  // A kernel that is loaded on one GPU. It lasts as long as the process.
  struct Ready {
    const Vendor* vendor;
    const Target* target;
    void* handle;

    void start(Grid grid, const void* parameters, const Buffers& buffers, void* stream) const {
      const void* arguments[] = {parameters, &buffers};
      vendor->start(*target, handle, grid, arguments, stream);
    }
  };

  Vendor() = default;
  Vendor(const Vendor&) = delete;
  Vendor& operator=(const Vendor&) = delete;
  virtual ~Vendor() = default;

  GpuStatus status();
  GpuLimits limits_of(int device) { return gpu_at(device).target.limits; }
  Ready kernel_of(const Launch& launch, int device);

  virtual void read_back(const Context&, const void* from, void* to, std::size_t bytes) const = 0;
  // Of a stream other than the default one: see `cuda_capture`.
  virtual std::uint64_t capture_of(void* stream) const = 0;

 protected:
  // One of the machine's GPUs, and how to compile for it.
  struct Target {
    int device;
    std::string architecture;
    GpuLimits limits;
    Compiler compiler;
  };

 private:
  virtual int device_count() const = 0;
  virtual Target target_of(int device) const = 0;
  // The header that defines HF_ENTRY.
  virtual std::string_view entry_of(const Launch&) const = 0;
  // The driver's handle to the launch's kernel. The code outlives it.
  virtual void* load(const Target&, const Launch&, const std::string& code) const = 0;
  virtual void start(const Target&, void* kernel, Grid, const void** arguments,
                     void* stream) const = 0;

  struct Kernel {
    std::unique_ptr<const std::string> code;
    void* handle;
  };

  struct Gpu {
    Target target;
    std::unique_ptr<KernelMemo<Kernel>> kernels;
  };

  const Gpu& gpu_at(int device);

  Memo<int, Gpu> gpus_;
};

// Each opens its driver when it is first wanted.
Vendor& nvidia();
Vendor& amd();

}  // namespace halofuse
