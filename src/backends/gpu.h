// Launches a general kernel (see portable/group.h) on whichever GPU the context names, so that an
// operator plans its launches once for CUDA and Metal.
#pragma once

#include <cstring>
#include <string_view>

#include "backends/explain.h"
#include "halofuse/backends.h"
#include "halofuse/context.h"
#include "portable/group.h"

namespace halofuse {

constexpr bool kWithCuda = HALOFUSE_WITH_CUDA;

namespace cuda {

// Defined in cuda/launch.cuh; each operator's kernels.cu instantiates it for its kernels.
template <class Kernel>
void launch_general(const Context& context, std::string_view name, int64_t groups,
                    const typename Kernel::Parameters& parameters, const Buffers& buffers);

int multiprocessor_count(int device);

void read_back(const Context& context, const void* workspace, void* host, std::size_t bytes);

}  // namespace cuda

// The GPU's cores, which NVIDIA calls multiprocessors. Metal does not tell; this is a large Mac's.
inline int core_count(const Context& context) {
  if constexpr (kWithCuda) {
    if (context.device == Device::cuda) return cuda::multiprocessor_count(context.device_index);
  }
  return 40;
}

// Whether the host may wait for the GPU, and fetch what it has computed.
inline bool can_read_back(const Context& context) {
  return context.device == Device::metal ? static_cast<bool>(context.read_back)
                                         : cuda_capture(context.stream) == 0;
}

// Waits for the launches so far, and copies the first bytes of some workspace to the host.
inline void read_back(const Context& context, const void* workspace, void* host,
                      std::size_t bytes) {
  if (context.device == Device::metal) return context.read_back(workspace, host, bytes);
  if constexpr (kWithCuda) cuda::read_back(context, workspace, host, bytes);
}

// `name` is the kernel's entry point in the operator's kernels.cu.
template <class Kernel>
void launch(const Context& context, std::string_view name, int64_t groups,
            const typename Kernel::Parameters& parameters, const Buffers& buffers) {
  static_assert(sizeof(typename Kernel::Shared) <= kSharedBytes);
  static_assert(sizeof(parameters) % 4 == 0 && sizeof(parameters) <= 3072,
                "parameters travel as 32-bit words, in the 4 KB that both APIs pass inline");
  static_assert(kGroupSize == MetalLaunch::kGroupSize && kMaxBuffers == MetalLaunch::kBuffers);
  if (groups == 0) return;
  if (context.device == Device::metal) {
    note_launch(context, name, "Metal", groups, "threadgroup");
    MetalLaunch& planned = context.launches->emplace_back();
    planned.kernel = name;
    planned.groups = groups;
    planned.parameters.resize(sizeof(parameters) / 4);
    std::memcpy(planned.parameters.data(), &parameters, sizeof(parameters));
    for (int slot = 0; slot < kMaxBuffers; ++slot) planned.buffers[slot] = buffers.at[slot];
  } else if constexpr (kWithCuda) {
    cuda::launch_general<Kernel>(context, name, groups, parameters, buffers);
  }
}

}  // namespace halofuse
