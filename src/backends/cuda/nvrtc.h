// NVIDIA's run-time compiler. It needs no GPU.
#pragma once

#include <string>

namespace halofuse::cuda {

// The compute capability that code for this one is compiled for: its own, unless the GPU is newer
// than the compiler.
int compiled_capability(int capability);

// Machine code for a GPU of this compute capability, such as 86; or PTX, if that is newer than the
// compiler. Throws BackendError, with the compiler's log or with what to install.
std::string compile(const std::string& program, int capability);

}  // namespace halofuse::cuda
