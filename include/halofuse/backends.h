// What can run on this machine, and where its GPUs' kernels come from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "halofuse/context.h"

namespace halofuse {

std::string_view version();

/// The instruction sets that both this build and this processor have, narrowest first.
const std::vector<InstructionSet>& instruction_sets();

/// "avx512", "avx2", or what the baseline is here: "sse2", "neon" or "generic".
std::string_view name_of(InstructionSet set);

/// The GPUs of one maker. Their kernels are compiled when they are first wanted.
struct GpuStatus {
  struct Gpu {
    /// Such as "sm_90" or "gfx1100".
    std::string architecture;
    /// Its name, version and file.
    std::string compiler;
    /// Why this GPU cannot run the kernels, and what to do about it. Then the others are empty.
    std::string obstacle;
  };

  /// Empty if any GPU can run the kernels.
  std::string obstacle;
  /// By ordinal.
  std::vector<Gpu> gpus;
};
using CudaStatus = GpuStatus;

/// Neither creates a context on a GPU.
GpuStatus cuda_status();
GpuStatus hip_status();

/// What tells one graph capture from another, if this stream is in one; and otherwise 0.
std::uint64_t cuda_capture(void* stream);
std::uint64_t hip_capture(void* stream);

/// Where to look for NVRTC before any toolkit, such as a folder that ships with the application.
/// It replaces any earlier list, and does not affect a GPU whose compiler has been found.
void search_for_compilers_in(std::vector<std::filesystem::path> folders);

/// Where compiled kernels are kept for later processes.
struct CacheStatus {
  std::filesystem::path folder;
  std::int64_t kernels = 0;
  std::int64_t bytes = 0;
  /// Beyond this, the kernels that were used longest ago are removed.
  std::int64_t most_bytes = 0;
  /// Why no new kernel is kept, and what to do about it; empty if they are.
  std::string obstacle;
};

CacheStatus cache_status();

}  // namespace halofuse
