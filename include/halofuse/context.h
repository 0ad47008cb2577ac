// Where an operator runs, and with what. The caller owns the threads, the stream and the
// workspace. No operator waits for a device, but for a metric's first call: see pixel_units.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace halofuse {

/// `cuda` is NVIDIA's GPUs, `hip` is AMD's, and `metal` is Apple's.
enum class Device : std::int32_t { cpu, cuda, hip, metal };

/// `baseline` is SSE2 on x86-64 and NEON on 64-bit Arm.
enum class InstructionSet : std::int32_t { baseline, avx2, avx512 };

/// Calls `task(first, last, state)` on disjoint ranges that cover [begin, end), from any threads,
/// and returns 0 when all have finished. PyTorch's C function `torch_parallel_for` fits.
using ParallelFor = std::int32_t (*)(std::int64_t begin, std::int64_t end, std::int64_t grain,
                                     void (*task)(std::int64_t, std::int64_t, void*), void* state);

/// One dispatch, for the caller to encode: threadgroups of (kGroupSize, 1) threads in a grid of
/// (1, groups) threadgroups.
struct MetalLaunch {
  static constexpr int kGroupSize = 256;

  /// A shader in the Metal Shading Language; compile it without fast math. It stays at this address
  /// for the life of the process, so the address can be the key to its pipeline.
  std::string_view source;
  /// Its one function.
  std::string_view kernel;
  std::int64_t groups = 0;
  /// Bytes to set at buffer index 0.
  std::vector<std::int32_t> parameters;
  /// Handles to bind from index 1 on. Bind any buffer in place of a null; it is not touched.
  std::vector<const void*> buffers;
};

struct Explanation;

struct Context {
  Device device = Device::cpu;

  /// Lends memory of the device, aligned to 16 bytes, that stays valid until the call's kernels
  /// have run. Required on a GPU; on the CPU the heap serves without it.
  std::function<void*(std::size_t bytes)> allocate;

  /// CPU: the most threads to use; 0 means one for each core.
  int threads = 0;
  /// CPU: the caller's thread pool. Without one, threads are started for the call and joined.
  ParallelFor parallel_for = nullptr;
  /// CPU: overrides the choice of the widest instruction set that the processor has.
  std::optional<InstructionSet> instruction_set;

  /// CUDA and HIP: the device's ordinal, and a `cudaStream_t` or `hipStream_t` on it.
  int device_index = 0;
  void* stream = nullptr;
  /// CUDA: runs the general kernels, which the other GPUs share, even where a tuned one applies.
  bool general_kernels = false;

  /// Metal: receives the launches, to be encoded in order.
  std::vector<MetalLaunch>* launches = nullptr;
  /// Metal: runs the launches received so far, clears them, and copies the first bytes of what
  /// `allocate` lent to the host. Without it, no metric checks its images' values.
  std::function<void(const void* workspace, void* host, std::size_t bytes)> read_back;

  /// Receives an account of the kernels that run; see explain.h.
  Explanation* explanation = nullptr;
};

}  // namespace halofuse
