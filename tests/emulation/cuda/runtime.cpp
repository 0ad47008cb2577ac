#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "cuda_runtime.h"
#include "portable/group.h"

thread_local dim3 blockIdx, blockDim, gridDim;  // NOLINT: the names are CUDA's.

namespace {

constexpr int kWarpSize = 32;
thread_local float4* shared_memory;
thread_local std::array<std::uint32_t, 1024> offered;

// The end of a stretch of memory that is larger than any block's, before pages that fault.
float4* guarded_end() {
  constexpr std::size_t kBytes = std::size_t{256} * 1024;
  thread_local char* const end = [] {
    void* memory = mmap(nullptr, 2 * kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(memory, kBytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    return static_cast<char*>(memory) + kBytes;
  }();
  return reinterpret_cast<float4*>(end);
}

}  // namespace

void halofuse::group_barrier() { emulation::block_barrier(); }

void* emulated_shared_memory() { return shared_memory; }

std::uint32_t emulated_shuffle(std::uint32_t bits, int lane) {
  const int thread_id = emulation::current_thread();
  offered[thread_id] = bits;
  emulation::warp_barrier();
  const std::uint32_t taken = offered[thread_id / kWarpSize * kWarpSize + lane % kWarpSize];
  emulation::warp_barrier();
  return taken;
}

cudaError_t emulated_launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  shared_memory = guarded_end() - halofuse::ceil_div(config.dynamicSmemBytes, sizeof(float4));
  try {
    for (blockIdx = dim3(0, 0, 0); blockIdx.x < gridDim.x; ++blockIdx.x) {
      std::fill(shared_memory, guarded_end(), float4{NAN, NAN, NAN, NAN});
      emulation::run_block(static_cast<int>(blockDim.x), thread);
    }
  } catch (const std::runtime_error&) {
    return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}
