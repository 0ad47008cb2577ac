// Finds a copy of NVIDIA's run-time compiler that suits a GPU and its driver.
#pragma once

#include "backends/compiler.h"

namespace halofuse::cuda {

struct Nvrtc {
  Compiler compiler;
  // What it compiles for: the GPU's own, unless the GPU is newer than it. Then its output is PTX.
  int capability;
};

// The first that suits of: one that the process has loaded, the caller's packages', a toolkit's.
// HALOFUSE_NVRTC names one instead. Throws BackendError, with what to install.
Nvrtc find_nvrtc(int capability, int driver_version);

}  // namespace halofuse::cuda
