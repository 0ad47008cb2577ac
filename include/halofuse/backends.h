// What this build holds, and what of it can run on this machine.
#pragma once

#include <cstdint>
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

struct CudaStatus {
  bool built = false;
  /// As CMake names them, between commas: "86-real,90".
  std::string architectures;
  /// Why the kernels cannot run here and what to do about it; empty if they can.
  std::string obstacle;
};

CudaStatus cuda_status();

/// What tells one graph capture from another, if this `cudaStream_t` is in one; and otherwise 0.
std::uint64_t cuda_capture(void* stream);

}  // namespace halofuse
