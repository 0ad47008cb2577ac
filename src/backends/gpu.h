// Launches kernels on whichever GPU the context names, compiling each when it is first wanted.
#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "backends/explain.h"
#include "backends/kernel_spec.h"
#include "halofuse/context.h"
#include "portable/group.h"

namespace halofuse {

// What an operator may plan by.
struct GpuLimits {
  int cores;                  // which NVIDIA calls multiprocessors
  int shared_bytes;           // the most that one block may have
  int shared_bytes_per_core;  // for all of a core's blocks
  int capability;             // that CUDA kernels are compiled for, such as 86; or else 0
};

GpuLimits limits_of(const Context& context);
inline int core_count(const Context& context) { return limits_of(context).cores; }

// Whether the host may wait for the GPU, and fetch what it has computed.
bool can_read_back(const Context& context);

// Waits for the launches so far, and copies the first bytes of some workspace to the host.
void read_back(const Context& context, const void* workspace, void* host, std::size_t bytes);

// Of a kernel that only CUDA runs (see cuda/tuned_entry.cuh).
struct Grid {
  int64_t blocks;
  int threads;
  std::size_t shared_bytes = 0;
};

struct Launch {
  const KernelSpec& kernel;
  bool is_portable;
  Grid grid;
  std::span<const std::byte> parameters;
  const Buffers& buffers;
};

void submit(const Context& context, const Launch& launch);

template <class Parameters>
std::span<const std::byte> words_of(const Parameters& parameters) {
  static_assert(std::is_trivially_copyable_v<Parameters>);
  static_assert(sizeof(parameters) % 4 == 0 && sizeof(parameters) + sizeof(Buffers) <= 4096,
                "parameters travel as 32-bit words, in the 4 KB that every API passes inline");
  return std::as_bytes(std::span(&parameters, 1));
}

// A portable kernel (see portable/group.h), on any GPU.
template <class Parameters>
void launch(const Context& context, const KernelSpec& kernel, int64_t groups,
            const Parameters& parameters, const Buffers& buffers) {
  submit(context, {kernel, true, {groups, kGroupSize}, words_of(parameters), buffers});
}

// A kernel that only CUDA runs.
template <class Parameters>
void launch_tuned(const Context& context, const KernelSpec& kernel, Grid grid,
                  const Parameters& parameters, const Buffers& buffers) {
  submit(context, {kernel, false, grid, words_of(parameters), buffers});
}

}  // namespace halofuse
