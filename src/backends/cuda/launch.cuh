// Kernel launches on the context's device and stream.
#pragma once

#include <cstddef>
#include <limits>
#include <type_traits>

#include "backends/cuda/runtime.h"
#include "backends/gpu.h"
#include "halofuse/error.h"

namespace halofuse::cuda {

constexpr int kWarpSize = 32;

struct Grid {
  int64_t blocks;
  int threads;
  std::size_t shared_bytes = 0;
  bool awaits_earlier_work = false;
};

// From Hopper on, a kernel that calls this before it touches memory can be launched while the one
// ahead of it in the stream winds down. That hides about half the time of a tiny kernel.
__device__ __forceinline__ void await_earlier_work() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The block's dynamic shared memory, as one object.
template <class Shared>
__device__ __forceinline__ Shared& dynamic_shared() {
#if defined(__CUDACC__)
  extern __shared__ float4 memory[];
#else
  void* memory = emulated_shared_memory();
#endif
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  // Where there are clusters the address depends on a special register, which the assembler would
  // read again before every predicated access. It cannot see through a reduction.
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(memory));
  const unsigned aligned = __reduce_or_sync(__activemask(), address) & ~15U;
  return *static_cast<Shared*>(__cvta_shared_to_generic(aligned));
#else
  return *reinterpret_cast<Shared*>(memory);
#endif
}

// One of the block's 16 barriers, which opens once `threads` have come. Unlike __syncthreads, it
// may be reached by different code in different warps.
#if defined(__CUDACC__)
__device__ __forceinline__ void wait_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// The same, and whether any of those threads has the condition.
__device__ __forceinline__ bool vote_at(int barrier, int threads, bool condition) {
  int any = 0;
  asm volatile(
      "{ .reg .pred own, any; setp.ne.s32 own, %3, 0; bar.red.or.pred any, %1, %2, own;"
      "selp.s32 %0, 1, 0, any; }"
      : "=r"(any)
      : "r"(barrier), "r"(threads), "r"(static_cast<int>(condition))
      : "memory");
  return any != 0;
}
#else
using emulation::vote_at;
using emulation::wait_at;
#endif

template <class... Arguments>
void launch_kernel(const Context& context, std::string_view name, void (*kernel)(Arguments...),
                   Grid grid, const Arguments&... arguments) {
  constexpr std::size_t kSharedWithoutAsking = std::size_t{48} * 1024;
  if (grid.blocks > std::numeric_limits<int32_t>::max()) {
    throw BackendError("halofuse: the tensor needs more blocks than a CUDA grid can hold");
  }
  note_launch(context, name, "CUDA", grid.blocks, "block");
  const DeviceScope scope(context.device_index);
  if (grid.shared_bytes > kSharedWithoutAsking) {
    if (static_cast<int>(grid.shared_bytes) > most_shared_bytes(context.device_index)) {
      throw BackendError("halofuse: a kernel needs more shared memory than this GPU has");
    }
    allow_all_shared_memory(context.device_index, reinterpret_cast<void*>(kernel));
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(context.stream);
#if defined(__CUDACC__)
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  config.attrs = &early;
  config.numAttrs = grid.awaits_earlier_work &&
                    can_start_early(context.device_index, reinterpret_cast<void*>(kernel));
#endif
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Three blocks a multiprocessor leave each thread 80 registers. A kernel may ask for fewer blocks.
template <class Kernel, class = void>
constexpr int kBlocksPerMultiprocessor = 3;
template <class Kernel>
constexpr int kBlocksPerMultiprocessor<Kernel, std::void_t<decltype(Kernel::kGroupsPerCore)>> =
    Kernel::kGroupsPerCore;

template <class Kernel>
__global__ void __launch_bounds__(kGroupSize, kBlocksPerMultiprocessor<Kernel>)
    general_entry(const __grid_constant__ typename Kernel::Parameters parameters,
                  const __grid_constant__ Buffers buffers) {
  await_earlier_work();
  Kernel::run(parameters, buffers, dynamic_shared<typename Kernel::Shared>(),
              Place{blockIdx.x, static_cast<int>(threadIdx.x)});
}

template <class Kernel>
void launch_general(const Context& context, std::string_view name, int64_t groups,
                    const typename Kernel::Parameters& parameters, const Buffers& buffers) {
  launch_kernel(context, name, general_entry<Kernel>,
                {groups, kGroupSize, sizeof(typename Kernel::Shared), true}, parameters, buffers);
}

}  // namespace halofuse::cuda

// The counterpart of HF_METAL_KERNEL: compiles a general kernel for CUDA.
#define HF_CUDA_KERNEL(...)                                            \
  template void halofuse::cuda::launch_general<halofuse::__VA_ARGS__>( \
      const halofuse::Context&, std::string_view, int64_t,             \
      const halofuse::__VA_ARGS__::Parameters&, const halofuse::Buffers&);
