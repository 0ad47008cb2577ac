// Stands in for runtime.cpp in a build without CUDA. cmake/Cuda.cmake words the reason.
#include "halofuse/backends.h"

namespace halofuse {

CudaStatus cuda_status() {
  return {false, "",
          "this build of halofuse has no CUDA kernels: when it was made, " HALOFUSE_CUDA_OBSTACLE
          ". After that, reinstall from halofuse's source: pip install --force-reinstall "
          "--no-deps --no-cache-dir ."};
}

std::uint64_t cuda_capture(void* /*stream*/) { return 0; }

}  // namespace halofuse
